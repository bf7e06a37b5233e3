"""Single-threaded worker processes on this machine."""

from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from functools import cached_property, partial
from queue import SimpleQueue
from typing import Any

import loky
import psutil

from npopt.core.errors import NpoptError
from npopt.execution.news import News
from npopt.execution.pool import Pool
from npopt.execution.workers import DESCRIBE, PRELOAD, RUN, Hardware, Workers

WORKER_BYTES = 600_000_000
# Measuring is partly CPU work, so several processes share a GPU, as many as leave each this much of it.
GPU_WORKER_BYTES = 4_000_000_000
MOST_GPU_WORKERS = 8


class LocalWorkers(Workers):
    def __init__(self, device: str, count: int | None, most_useful: int, trains: bool, needs_kernel: bool) -> None:
        self._preparation = PRELOAD, trains, needs_kernel
        self._device, self._asked = device, count
        affordable = max(psutil.virtual_memory().available // WORKER_BYTES, 1)
        self._count: int = count or min(loky.cpu_count(), affordable, most_useful)
        self._pool: Pool | None = None

    @property
    def count(self) -> int:
        return self._count

    @cached_property
    def hardware(self) -> Hardware:
        hardware: Hardware = dict(self._each(DESCRIBE, [None], self._device))[0]
        sharing = max(min(hardware.memory_bytes // GPU_WORKER_BYTES, MOST_GPU_WORKERS), 1)
        if hardware.device != "cpu" and self._asked is None and sharing < self._count:
            self.close()
            self._count = sharing
        return hardware._replace(memory_bytes=hardware.memory_bytes // self._count)

    def start(self) -> None:
        self._pool = self._pool or Pool(self._count, self._preparation)

    def each(self, function: str, jobs: Sequence[Any], news: News | None = None) -> Iterator[tuple[int, Any]]:
        return self._each(function, jobs, self.hardware.device, news)

    def _each(
        self, function: str, jobs: Sequence[Any], device: str, news: News | None = None
    ) -> Iterator[tuple[int, Any]]:
        self.start()
        assert self._pool
        events: SimpleQueue[tuple[int, float | Future[Any]]] = SimpleQueue()

        def post(at: int, event: float | Future[Any]) -> None:
            events.put((at, event))

        for at, job in enumerate(jobs):
            self._pool.submit(RUN, function, job, device, listener=partial(post, at)).add_done_callback(
                partial(post, at)
            )
        try:
            unfinished = len(jobs)
            while unfinished:
                at, event = events.get()
                if news:
                    news.hear(at, 1.0 if isinstance(event, Future) else event)
                if isinstance(event, Future):
                    unfinished -= 1
                    yield at, event.result()
        except BrokenExecutor:
            raise NpoptError(
                "A worker process was killed, perhaps for lack of memory. Finished trials are saved: "
                "run the same command to resume, with a lower --workers if it happens again."
            ) from None

    def close(self) -> None:
        if self._pool:
            self._pool.close()
            self._pool = None
