"""Starts a search from the answers to the latest problems with the same variables, which are often near its own."""

import functools
from collections.abc import Iterable

from tilesat.solver.engines.best import Best, Clock, Engine, optimize
from tilesat.solver.program import Point, Program

_REMEMBERED = 48


@functools.lru_cache(maxsize=64)
def _latest(variables: tuple[str, ...]) -> list[Point]:
    return []


def latest_answers(variables: Iterable[str]) -> tuple[Point, ...]:
    """The latest first."""
    return tuple(_latest(tuple(variables)))


def remember(variables: Iterable[str], points: Iterable[Point]) -> None:
    """Puts these answers before the earlier ones."""
    latest = _latest(tuple(variables))
    latest[:] = list(dict.fromkeys([*points, *latest]))[:_REMEMBERED]


def optimize_from_neighbours(program: Program, clock: Clock, top: int, engine: Engine) -> Best:
    """As `optimize`. No two points have the same rank, so a proved answer does not depend on what was solved before."""
    program.hints = latest_answers(program.domains)
    best = optimize(program, clock, top, engine)
    remember(program.domains, best.points[:1])
    return best
