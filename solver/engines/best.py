"""Finds a program's best points, with the two exact engines taking turns.

Branch and bound proves most tilings in less time than importing CP-SAT takes, so it goes first. CP-SAT learns from
conflicts, which wins where rules are tightly coupled. Each starts from the best points that the other has found.
"""

import contextlib
import functools
import math
import time
from typing import Literal, NamedTuple

from tilesat.schemas.errors import InputError, LimitError
from tilesat.solver import DEFAULT_SECONDS, progress
from tilesat.solver.engines.branch import Search
from tilesat.solver.engines.ranking import Ranking
from tilesat.solver.program import Point, Program

Engine = Literal["auto", "branch-and-bound", "cp-sat"]
_FIRST_TURN, _CPSAT_SHARE = 4.0, 0.25
CPSAT_FAILURES = (InputError, LimitError, MemoryError)  # the values pass its 62 bits, or it lacks memory


class Best(NamedTuple):
    """The best points found, in order. When `proved`, no other point is better, and none at all means infeasible."""

    points: list[Point]
    proved: bool
    bound: int | None  # no point has a smaller first objective


class Clock:
    """A time limit in seconds of wall time, shared by all the searches of one answer."""

    def __init__(self, seconds: float = DEFAULT_SECONDS) -> None:
        self.seconds, self._start = seconds, time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @property
    def left(self) -> float:
        progress.report("solving", self.elapsed, self.seconds if self.seconds < math.inf else None)
        return self.seconds - self.elapsed


def optimize(program: Program, clock: Clock, top: int = 1, engine: Engine = "auto", *, any_point: bool = False) -> Best:
    """The `top` best points. With `any_point` the search may stop at the first point that it meets."""
    if program.is_plainly_empty:
        return Best([], True, None)
    ranking = Ranking(program, top)
    if engine == "cp-sat":
        proved, bound = _run_cpsat(program, ranking, clock, any_point)
    else:
        proved, bound = _take_turns(program, ranking, clock, engine == "auto", any_point)
    if not program.objectives or (proved and not ranking.ranks):
        return Best(ranking.points, proved, None)
    found = [rank[0] for rank in ranking.ranks[:1]]
    unexplored = [] if proved else [math.floor(max(bound, program.objectives[0].low))]
    return Best(ranking.points, proved, min(found + unexplored))


def _run_cpsat(program: Program, ranking: Ranking, clock: Clock, any_point: bool) -> tuple[bool, float]:
    """Where CP-SAT's word is no proof, branch and bound proves, starting from CP-SAT's points."""
    from tilesat.solver.engines.cpsat import CpSatSearch
    from tilesat.solver.engines.cpsat_solver import TooLargeError

    search = None
    with contextlib.suppress(TooLargeError):
        search = CpSatSearch(program, ranking)
    if search is None or not search.can_prove:  # a low cost rules out the expensive points, whose values are largest
        pause = time.thread_time() + _FIRST_TURN * _CPSAT_SHARE
        Search(program, ranking).run(lambda: _is_over(ranking, clock, any_point) or time.thread_time() > pause)
        search = CpSatSearch(program, ranking)
    proved = search.run(clock.left if search.can_prove else min(clock.left, _FIRST_TURN) * _CPSAT_SHARE)
    return (proved, search.bound) if search.can_prove else _take_turns(program, ranking, clock, False, any_point)


def _is_over(ranking: Ranking, clock: Clock, any_point: bool) -> bool:
    return clock.left <= 0 or (any_point and bool(ranking.ranks))


def _take_turns(program: Program, ranking: Ranking, clock: Clock, shares: bool, any_point: bool) -> tuple[bool, float]:
    is_over = functools.partial(_is_over, ranking, clock, any_point)
    search, turn = Search(program, ranking), _FIRST_TURN
    partner = None
    while True:
        pause = time.thread_time() + turn
        proved = search.run(lambda: is_over() or time.thread_time() > pause)  # noqa: B023
        if shares and not proved and not is_over():
            try:
                from tilesat.solver.engines.cpsat import CpSatSearch

                partner = partner or CpSatSearch(program, ranking)
                proved = partner.run(min(turn * _CPSAT_SHARE, clock.left))
            except CPSAT_FAILURES:  # branch and bound has no such limits, and goes on alone
                shares = False
        if proved or is_over():
            return proved, max(search.bound, partner.bound if partner else -math.inf)
        turn *= 2
