"""The interface that local and Ray workers share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from npopt.execution.news import News

PRELOAD = "npopt.execution.in_worker:preload"
RUN = "npopt.execution.in_worker:run"
DESCRIBE = "npopt.execution.in_worker:describe"


class Hardware(NamedTuple):
    device: str
    memory_bytes: int
    environment: dict[str, str]


class Workers(ABC):
    """Nothing starts until the first use, so a finished study pays nothing for them."""

    @property
    @abstractmethod
    def count(self) -> int: ...

    @property
    @abstractmethod
    def hardware(self) -> Hardware:
        """One worker's device, and its share of that device's memory."""

    @abstractmethod
    def each(self, function: str, jobs: Sequence[Any], news: News | None = None) -> Iterator[tuple[int, Any]]:
        """Call "module:name"(job, device) for every job. Yield (position, result) as each one ends.

        `news` hears, in the caller's thread, what the jobs report through `core.shares`, and of their ends.
        """

    @abstractmethod
    def close(self) -> None:
        """Stop at once, whatever is running."""

    def start(self) -> None:  # noqa: B027
        """A hint that work is coming, so that the workers can get ready beside the driver. It does not wait."""

    def map(self, function: str, jobs: Sequence[Any], news: News | None = None) -> list[Any]:
        results = dict(self.each(function, jobs, news))
        return [results[position] for position in range(len(jobs))]
