"""Starts a search from the answers to the latest problems with the same variables, which are often near its own."""

import functools

from tilesat.solver.engines.best import Best, Clock, Engine, optimize
from tilesat.solver.program import Point, Program

_REMEMBERED = 48


@functools.lru_cache(maxsize=64)
def _latest(variables: tuple[str, ...]) -> list[Point]:
    return []


def optimize_from_neighbours(program: Program, clock: Clock, top: int, engine: Engine) -> Best:
    """As `optimize`. No two points have the same rank, so a proved answer does not depend on what was solved before."""
    latest = _latest(tuple(program.domains))
    program.hints = tuple(latest)
    best = optimize(program, clock, top, engine)
    latest[:] = list(dict.fromkeys([*best.points[:1], *program.hints]))[:_REMEMBERED]
    return best
