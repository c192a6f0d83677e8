"""Runs CP-SAT on a program: to rank its points, or to list them."""

import contextlib
import math
import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from tilesat.schemas.errors import LimitError
from tilesat.solver.engines import cpsat_solver
from tilesat.solver.engines.cpsat_model import Lowering
from tilesat.solver.engines.cpsat_solver import POLL_SECONDS, RunawayError, TooLargeError, cp_model, new_solver, run
from tilesat.solver.engines.ranking import Ranking
from tilesat.solver.program import Point, Program

_MAX_TIE_BREAK = 2**48
_SCOUT_SHARE = 0.5  # of the time that is left
_SCOUT_CONFLICTS = 500  # where the proving run finds points as quickly
_FOUND, _ENDED = (cp_model.OPTIMAL, cp_model.FEASIBLE), (cp_model.OPTIMAL, cp_model.INFEASIBLE)


class CpSatSearch:
    """Finds the ranking's points in order. Each call goes on from the last point that was proved.

    For each point, a run with presolve scouts for a good one, and runs without it prove. Where `can_prove` is false,
    or has become so, this search only adds points to the ranking.
    """

    def __init__(self, program: Program, ranking: Ranking) -> None:
        self._program, self._ranking = program, ranking
        self._lowering = Lowering(
            program, cutoff=ranking.threshold[0] if ranking.threshold and program.objectives else None
        )
        objectives, positions = self._lowering.objectives, self._lowering.positions
        self._cost = objectives[0] if objectives else None
        self._keys = [key for key in (*objectives, *positions) if not isinstance(key, int)]
        self._proved = 0
        self._scouts = True
        self.can_prove = self._lowering.magnitude <= cpsat_solver.MAX_PROVED_VALUE
        self.bound = -math.inf

    def run(self, seconds: float) -> bool:
        """Searches on, and says whether the ranking is now proved."""
        deadline, lowering = time.monotonic() + seconds, self._lowering
        while self._proved < self._ranking.top:
            self._scout((deadline - time.monotonic()) * _SCOUT_SHARE)
            try:
                status = self._prove_next(deadline) if self.can_prove else cp_model.UNKNOWN
            except RunawayError:
                status = self._give_up()
            if status != cp_model.OPTIMAL:
                return bool(status == cp_model.INFEASIBLE)
            if not lowering.variables:
                break
            lowering.model.add_forbidden_assignments(lowering.variables, [self._ranking.points[self._proved]])
            self._proved += 1
        return True

    def _scout(self, seconds: float) -> None:
        if not self._scouts:
            return
        solver = new_solver(seconds, presolve=True, search_only=self._lowering.search_only)
        if self.can_prove and self._lowering.search_only:
            solver.parameters.max_number_of_conflicts = _SCOUT_CONFLICTS
        try:
            self._minimize(self._next_model(), self._next_objective(self._keys)[0], solver)
        except (RunawayError, TooLargeError):  # presolve can overflow a model that is valid without it
            self._scouts = False

    def _prove_next(self, deadline: float) -> Any:
        """Minimises the keys of a rank in order, and fixes each at its least value."""
        model, ranking, keys = self._next_model(), self._ranking, self._keys
        while True:
            objective, count = self._next_objective(keys)
            solver = new_solver(deadline - time.monotonic(), search_only=self._lowering.search_only)
            status = self._minimize(model, objective, solver)
            if status is None or (status == cp_model.INFEASIBLE and len(ranking.ranks) > self._proved):
                return self._give_up()
            is_least_cost = objective is self._cost and not self._proved
            if status in _FOUND and is_least_cost and abs(solver.best_objective_bound) < 2**53:
                self.bound = max(self.bound, solver.best_objective_bound)
            if status != cp_model.OPTIMAL:
                return status
            if count == len(keys):
                return status if self._point(solver) == ranking.points[self._proved] else self._give_up()
            for key in keys[:count]:
                model.add(key == solver.value(key))
            following, *rest = keys[count:]  # its least value is no more than at this point, so it needs fewer digits
            keys = [_at_most(model, following, solver.value(following)), *rest]

    def _give_up(self) -> Any:
        """After CP-SAT has run away, or has said what a checked point contradicts."""
        self.can_prove, self.bound = False, -math.inf
        return cp_model.UNKNOWN

    def _next_model(self) -> cp_model.CpModel:
        """The points that are not yet proved, and no worse than the best known of them."""
        model, objectives = self._lowering.model.clone(), self._lowering.objectives
        if objectives and len(self._ranking.ranks) > self._proved:
            model.add(objectives[0] <= self._ranking.ranks[self._proved][0])
        return model

    def _minimize(self, model: cp_model.CpModel, objective: Any, solver: cp_model.CpSolver) -> Any:
        """Offers the ranking what it finds. The status is None if exact evaluation rejects that."""
        model.clear_hints()  # type: ignore[no-untyped-call]
        for point in self._ranking.points[self._proved : self._proved + 1]:
            for variable, value in zip(self._lowering.variables, point, strict=True):
                model.add_hint(variable, value)
        model.minimize(objective)
        status = run(solver, model)
        if status in _FOUND and not self._ranking.offer_one(self._point(solver)):
            return None
        return status

    def _point(self, solver: cp_model.CpSolver) -> Point:
        return tuple(solver.value(variable) for variable in self._lowering.variables)

    def _next_objective(self, keys: list[Any]) -> tuple[Any, int]:
        """The first few keys as the digits of one objective, and their number. Each objective costs a whole search."""
        if keys and keys[0] is self._cost:
            return keys[0], 1
        objective, size = 0, 1
        for count, key in enumerate(keys):
            ends = [0, *key.proto.domain]  # with 0, `size` bounds the objective's values as well as their spread
            base = max(ends) - min(ends) + 1
            if count and size * base > _MAX_TIE_BREAK:
                return objective, count
            objective, size = objective * base + key, size * base
        return objective, len(keys)


def _at_most(model: cp_model.CpModel, variable: Any, most: int) -> Any:
    """A copy of the variable that is declared with this upper bound."""
    copy = model.new_int_var(min(variable.proto.domain), most, "")
    model.add(copy == variable)
    return copy


class _Collector(cp_model.CpSolverSolutionCallback):
    """Hands each solution to the reading thread, and waits while that one is behind."""

    def __init__(self, variables: list[Any]) -> None:
        super().__init__()
        self.variables = variables
        self.points: queue.Queue[Point] = queue.Queue(maxsize=2**12)
        self.closed = threading.Event()

    def on_solution_callback(self) -> None:
        point = tuple(map(self.value, self.variables))
        while not self.closed.is_set():
            with contextlib.suppress(queue.Full):
                self.points.put(point, timeout=POLL_SECONDS)
                return


def enumerate_points(program: Program, count: Callable[[], int]) -> Iterator[Point]:
    """Every point, in the order in which CP-SAT meets them. Where its proofs do not hold, `count` checks the end."""
    if program.is_plainly_empty:
        return
    lowering, listed = Lowering(program), 0
    solver, collector = new_solver(), _Collector(lowering.variables)
    solver.parameters.enumerate_all_solutions = True
    solver.parameters.search_branching = cp_model.FIXED_SEARCH  # left to itself, it may walk along a huge product
    lowering.model.add_decision_strategy(lowering.positions, cp_model.CHOOSE_FIRST, cp_model.SELECT_LOWER_HALF)
    with cpsat_solver.solving(solver, lowering.model, collector) as status:
        try:
            idle_from = None  # the reader's memory is not CP-SAT's, so growth counts only while no point comes
            while not status.done() or not collector.points.empty():
                try:
                    point = collector.points.get(timeout=POLL_SECONDS / 10)
                except queue.Empty:
                    idle_from = idle_from or cpsat_solver.resident_bytes()
                    cpsat_solver.check_growth(idle_from)
                else:
                    idle_from, listed = None, listed + 1
                    yield point
        finally:
            collector.closed.set()
    if status.result() == cp_model.MODEL_INVALID:
        raise TooLargeError
    if status.result() not in _ENDED:
        raise LimitError(f"CP-SAT stopped after {listed} tilings, and there may be more; use the diagram")
    if lowering.magnitude > cpsat_solver.MAX_PROVED_VALUE and listed != count():
        raise LimitError(f"CP-SAT listed {listed} of {count()} tilings, as the values are too large; use the diagram")
