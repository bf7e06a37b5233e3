"""How code deep in a job says how far it has come, without knowing who listens or what else the job holds."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Listener = Callable[[float], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def report(share: float) -> None:
    """This much of the innermost `part` is done, from 0 to 1."""
    if listener := _listener.get():
        listener(share)


@contextmanager
def heard_by(listener: Listener | None) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def within(start: float, stop: float) -> AbstractContextManager[None]:
    """What is reported inside takes the whole from one share to the other."""
    outer = _listener.get()
    return heard_by(None if outer is None else lambda share: outer(start + share * (stop - start)))


@contextmanager
def part(start: float, stop: float) -> Iterator[None]:
    """The same, for work that is finished on leaving."""
    with within(start, stop):
        yield
    report(stop)


def nth_part(index: int, count: int) -> AbstractContextManager[None]:
    return part(index / count, (index + 1) / count)
