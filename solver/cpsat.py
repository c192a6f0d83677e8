"""Runs CP-SAT on a question: to rank its points, or to list them."""

import contextlib
import math
import queue
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np
from ortools.sat.python import cp_model

from tilesat.solver.cpsat_model import Lowering, TooLargeError
from tilesat.solver.question import Point, Question
from tilesat.solver.ranking import Ranking

_MAX_TIE_BREAK = 2**30
_POLL_SECONDS = 0.05


def new_solver(seconds: float = math.inf) -> cp_model.CpSolver:
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1  # more would not repeat, and would lose rows of an enumeration
    solver.parameters.catch_sigint_signal = False  # CP-SAT's handler swallows Ctrl-C and then breaks Python's
    solver.parameters.max_time_in_seconds = max(seconds, 0)
    return solver


def run(solver: cp_model.CpSolver, model: cp_model.CpModel) -> Any:
    """Solves in a thread, so that Ctrl-C reaches this one at once."""
    with ThreadPoolExecutor(1) as pool:
        solving = pool.submit(solver.solve, model)
        try:
            status = solving.result()
        finally:
            while not solving.done():  # a stop that comes before the search has started is lost
                solver.stop_search()
                wait([solving], _POLL_SECONDS)
    if status == cp_model.MODEL_INVALID:
        raise TooLargeError
    return status


class CpSatSearch:
    """Finds the ranking's points in order. Each call goes on from the last point that was proved."""

    def __init__(self, question: Question, ranking: Ranking) -> None:
        self._question, self._ranking = question, ranking
        self._lowering = Lowering(question)
        self._proved = 0
        self.bound = -math.inf

    def run(self, seconds: float) -> bool:
        """Searches on, and says whether the ranking is now proved."""
        deadline, lowering = time.monotonic() + seconds, self._lowering
        while self._proved < self._ranking.top:
            status = self._prove_next(deadline)
            if status != cp_model.OPTIMAL:
                return bool(status == cp_model.INFEASIBLE)
            if not lowering.variables:
                break
            lowering.model.add_forbidden_assignments(lowering.variables, [self._ranking.points[self._proved]])
            self._proved += 1
        return True

    def _prove_next(self, deadline: float) -> Any:
        lowering, ranking = self._lowering, self._ranking
        model = lowering.model.clone()
        if lowering.keys and ranking.threshold:
            model.add(lowering.keys[0] <= ranking.threshold[0])
        for index, objective in enumerate([*lowering.keys, *self._tie_breaks()]):
            model.clear_hints()  # type: ignore[no-untyped-call]
            for point in ranking.points[self._proved : self._proved + 1]:
                for variable, value in zip(lowering.variables, point, strict=True):
                    model.add_hint(variable, value)
            model.minimize(objective)
            solver = new_solver(deadline - time.monotonic())
            status = run(solver, model)
            if status in (cp_model.OPTIMAL, cp_model.FEASIBLE):
                self._record(tuple(solver.value(variable) for variable in lowering.variables))
                if index == self._proved == 0 and lowering.keys and abs(solver.best_objective_bound) < 2**53:
                    self.bound = max(self.bound, solver.best_objective_bound)
            if status != cp_model.OPTIMAL:
                return status
            model.add(objective == solver.value(objective))
        return cp_model.OPTIMAL

    def _tie_breaks(self) -> list[Any]:
        """Objectives that order the variables as digits, a few to each."""
        objectives: list[Any] = [0]
        size = 1
        for position, domain in zip(self._lowering.positions, self._question.domains.values(), strict=True):
            if size > 1 and size * len(domain) > _MAX_TIE_BREAK:
                objectives, size = [*objectives, 0], 1
            objectives[-1] = objectives[-1] * len(domain) + position
            size *= len(domain)
        return objectives

    def _record(self, point: Point) -> None:
        if not self._ranking.offer([np.array([value]) for value in point], 1):
            raise RuntimeError(f"CP-SAT returned {self._question.codes(point)}, which exact evaluation rejects")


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
                self.points.put(point, timeout=_POLL_SECONDS)
                return


def enumerate_points(question: Question) -> Iterator[Point]:
    """Every point, in the order in which CP-SAT meets them."""
    if question.is_plainly_empty:
        return
    lowering = Lowering(question)
    solver, collector = new_solver(), _Collector(lowering.variables)
    solver.parameters.enumerate_all_solutions = True
    solving = threading.Thread(target=solver.solve, args=(lowering.model, collector), daemon=True)
    solving.start()
    try:
        while solving.is_alive() or not collector.points.empty():
            try:
                yield collector.points.get(timeout=_POLL_SECONDS / 10)
            except queue.Empty:
                continue
    finally:
        collector.closed.set()
        while solving.is_alive():
            solver.stop_search()
            solving.join(_POLL_SECONDS)
    if solver.response_proto.status not in (cp_model.OPTIMAL, cp_model.INFEASIBLE):
        raise TooLargeError
