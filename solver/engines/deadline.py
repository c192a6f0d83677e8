"""The time limit of a count or a sample, which the engines check between their steps."""

import contextlib
import math
import time
from collections.abc import Iterator
from contextvars import ContextVar

from tilesat.schemas.errors import LimitError

_limit = ContextVar("the seconds allowed, and when they end", default=(math.inf, math.inf))


@contextlib.contextmanager
def within(seconds: float) -> Iterator[None]:
    """Makes counting in the block raise `LimitError` once this time has passed."""
    token = _limit.set((seconds, time.monotonic() + seconds))
    try:
        yield
    finally:
        _limit.reset(token)


def allowed() -> float:
    """The seconds of the limit that is in force."""
    return _limit.get()[0]


def check() -> None:
    """Raises `LimitError` if the time has passed."""
    seconds, end = _limit.get()
    if time.monotonic() > end:
        raise LimitError(f"counting did not end within {seconds:g} s; raise --time-limit, or narrow it with --fix")
