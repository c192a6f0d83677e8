"""Loads and runs CP-SAT: in the settings under which its answers hold, within a memory bound, and open to Ctrl-C."""

import contextlib
import math
import mmap
import threading
from collections.abc import Iterator
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

from tilesat.schemas.errors import InputError, LimitError

try:
    from ortools.sat.python import cp_model as cp_model
except (ImportError, OSError, SystemError) as error:  # each is seen when a memory limit stops a library from loading
    raise LimitError(f"CP-SAT could not be loaded, as happens when memory is short: {error}") from None

MAX_VALUE = 2**61
MAX_PROVED_VALUE = 2**53  # parts of CP-SAT compute in doubles; docs/proofs.md has the evidence
MAX_GROWTH = 2**29  # bytes that one search may take
POLL_SECONDS = 0.05


class TooLargeError(InputError):
    def __init__(self) -> None:
        super().__init__("this model's values can pass the 62 bits that CP-SAT computes in; use another engine")


class RunawayError(LimitError):
    def __init__(self) -> None:
        super().__init__("CP-SAT needs too much memory for this model; use another engine")


def new_solver(seconds: float = math.inf, *, presolve: bool = False, search_only: bool = False) -> cp_model.CpSolver:
    """With `presolve` it finds good points sooner, but its "optimal", "infeasible" and bounds can be false.

    `search_only` leaves out the linear relaxation, and the work on clauses before and during the search.
    """
    solver = cp_model.CpSolver()
    solver.parameters.cp_model_presolve = presolve
    solver.parameters.absolute_gap_limit = 0  # the gap is taken in doubles, in which large costs look equal
    solver.parameters.num_workers = 1  # more would not repeat, and would lose rows of an enumeration
    solver.parameters.catch_sigint_signal = False  # CP-SAT's handler swallows Ctrl-C and then breaks Python's
    solver.parameters.new_linear_propagation = False  # it can loop past every limit and stop, until memory runs out
    solver.parameters.max_time_in_seconds = max(seconds, 0)
    if search_only:
        solver.parameters.linearization_level = 0
        solver.parameters.cp_model_probing_level = 0
        solver.parameters.symmetry_level = 0
        solver.parameters.use_sat_inprocessing = False
    return solver


def resident_bytes() -> int:
    """The memory that this process holds, or 0 where the system is not Linux."""
    with contextlib.suppress(OSError):
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    return 0


def check_growth(start: int) -> None:
    """CP-SAT can move a bound by one unit at a time and keep every step. Its own memory limit does not cover that."""
    if resident_bytes() - start > MAX_GROWTH:
        raise RunawayError


@contextlib.contextmanager
def solving(solver: cp_model.CpSolver, model: cp_model.CpModel, callback: Any = None) -> Iterator[Future[Any]]:
    """Solves in a thread, so that Ctrl-C reaches this one at once. The search stops when the block ends."""
    status: Future[Any] = Future()

    def solve() -> None:
        try:
            status.set_result(solver.solve(model, callback))
        except Exception as error:
            status.set_exception(error)

    thread = threading.Thread(target=solve, daemon=True)  # a listing that is left unfinished must not block the exit
    try:
        try:
            thread.start()
        except RuntimeError as error:
            raise LimitError(f"CP-SAT could not be started, as happens when memory is short: {error}") from None
        yield status
    finally:
        while thread.is_alive():  # a stop that comes before the search has started is lost
            solver.stop_search()
            thread.join(POLL_SECONDS)


def run(solver: cp_model.CpSolver, model: cp_model.CpModel) -> Any:
    """Solves, and returns the status."""
    start = resident_bytes()
    with solving(solver, model) as status:
        while not wait([status], POLL_SECONDS).done:
            check_growth(start)
    if status.result() == cp_model.MODEL_INVALID:
        raise TooLargeError
    return status.result()
