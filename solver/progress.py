"""Lets long work say how far it is, to whoever listens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, float, float | None], None]
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def report(task: str, done: float, total: float | None) -> None:
    if listener := _listener.get():
        listener(task, done, total)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Sends the block's reports to `listener(task, done, total)`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
