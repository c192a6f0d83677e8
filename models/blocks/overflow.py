"""From a compiler's overflow error to blocks that fit."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tilesat.core import chips
from tilesat.core.catalogue import ASCEND
from tilesat.core.chips import ChipChoice, find_chip
from tilesat.core.loading import OperatorChoice, instantiate
from tilesat.core.operator import Instance
from tilesat.core.request import Request
from tilesat.core.space import Space
from tilesat.models.ascend.units import MAX_GRID, is_950
from tilesat.models.blocks.blocks import RETRIED
from tilesat.models.blocks.compiler_log import Log, chips_with, is_simt, log_text, read_overflows
from tilesat.models.blocks.compiler_rules import does_retry, doubles_l0c
from tilesat.models.blocks.configs import Config, is_block, read_config
from tilesat.models.blocks.error_formats import GRID
from tilesat.models.blocks.file import add_reports
from tilesat.models.blocks.fit import fit_reports
from tilesat.models.blocks.grid_errors import grid_advice, within_grid
from tilesat.models.blocks.guesses import Failure, guessed
from tilesat.schemas.chips import Chip
from tilesat.schemas.errors import InputError
from tilesat.schemas.kernel_results import Overflow, OverflowAdvice
from tilesat.schemas.names import fold, resolve_keys
from tilesat.schemas.problems.blocks import DOUBLING, BlocksProblem, Reported
from tilesat.schemas.results import SolveResult
from tilesat.schemas.terms import Status
from tilesat.solver import DEFAULT_SECONDS
from tilesat.solver.expr.expression import Expr

_COMPILED_FOR = ("Ascend910B3", "Ascend950PR_9579")  # a part for each set of capacities that the compiler knows


def overflow(
    log: Log | Sequence[Log],
    tiling: Config | Sequence[Config] = (),
    kernel: OperatorChoice | Request | None = None,
    *,
    chip: ChipChoice | None = None,
    top: int = 3,
    save: bool = False,
    time_limit: float = DEFAULT_SECONDS,
    **problem: Any,
) -> OverflowAdvice:
    """Reads the overflow errors in a compiler's log, and says which blocks to try.

    Parameters
    ----------
    log
        The text of the errors, a `Path`, or a file that is open for reading bytes; or a list of those.
    tiling
        The blocks that failed: one tiling, or one for each different error, in the log's order. Each is a
        mapping, a `triton.Config`, or the text that Triton or Inductor prints for one.
    kernel
        A kernel file. Its estimate is fitted to the errors, and `solved` then holds blocks that fit.
    save
        Adds the errors to the kernel file, so that every command uses them.
    problem
        Changes to the kernel's sizes or other fields.
    """
    request = None if kernel is None else Request.of(kernel, problem, chip=chip)
    path = request.op if request and isinstance(request.op, str | os.PathLike) else None
    if save and not (path and Path(path).suffix.lower() == ".toml"):
        raise InputError("give one kernel file for --save to add the errors to")
    given = tiling if isinstance(tiling, Sequence) and not isinstance(tiling, str) else [tiling]
    tilings = [read_config(config) for config in given]
    every = read_overflows(log_text(log))
    errors = list({id(error): error for error in every}.values())
    is_each_given = len(tilings) == len(every) and len({frozenset(tiling) for tiling in tilings}) == 1
    failures, notes = _paired(every if is_each_given else errors, tilings)
    if any(error.without_doubling for error in errors):
        notes.append("The compiler has already tried without multibuffer, and its figure is from that attempt.")
    if request is None:
        if problem or chip:
            raise InputError(f"{next(iter(problem), 'chip')} needs a kernel file; give the failed blocks with --tiling")
        return _guessed(errors, failures, notes)
    if any(error.memory == GRID for error in errors):  # so this compiler does not fold this kernel's grid
        request = Request.of(request, {"atomics": True, "auto_blockify": False})
        notes.append(
            f"The grid is kept within {MAX_GRID} programs, so give the sizes of the launch that failed. "
            "For that limit in every command, set atomics = true."
        )
    advice = _fitted_advice(request, errors, failures, top, time_limit, notes)
    if save and path and advice.reported:
        add_reports(path, advice.reported)
    return advice


def _guessed(errors: list[Overflow], failures: Sequence[Failure], notes: list[str]) -> OverflowAdvice:
    """A full memory bounds a block from above, and a large grid from below."""
    of_memory = [error for error in errors if error.memory != GRID]
    if not of_memory:
        return grid_advice(errors, failures, notes)
    advice = guessed(of_memory, [failure for failure in failures if failure[0].memory != GRID], notes)
    if len(of_memory) == len(errors):
        return advice
    advice = within_grid(advice, [failure for failure in failures if failure[0].memory == GRID])
    return advice.model_copy(update={"errors": errors})


def _fitted_advice(
    request: Request, errors: list[Overflow], failures: list[Failure], top: int, time_limit: float, notes: list[str]
) -> OverflowAdvice:
    """Fits a kernel file's estimate to the errors, and solves it."""
    of_memory = [error for error in errors if error.memory != GRID]
    if of_memory and not failures:
        raise InputError("to fit a kernel to an error, give the blocks that failed, as in --tiling BLOCK=48000")
    op, problem = request.operator, request.problem
    if op.problem is not BlocksProblem:
        raise InputError(f"errors are fitted to a kernel file, and {op.name} is not one; `tilesat init` writes one")
    as_filed = instantiate(op, problem)
    _check_described(errors, as_filed)
    device = find_chip(request.chip, None) if request.chip else _chip(of_memory, as_filed, notes)
    plain = instantiate(op, problem, device)
    known = [*plain.model.variables, *plain.model.sizes]
    failures = [(error, _named(blocks, known)) for error, blocks in failures if error.memory != GRID]
    new = [_report(failure, plain, [as_filed]) for failure in failures]
    saved = [*plain.problem.reported, *(old.model_copy(update={"capacity": None}) for old in plain.problem.reported)]
    new = [report for report in new if report not in saved]
    fitted = instantiate(op, {**problem, "reported": [*plain.problem.reported, *new]}, device)
    solved = _offers(fitted, failures, top, time_limit, notes)
    notes += _comparisons(Space(fitted))
    can_fit = solved.status is not Status.INFEASIBLE
    return OverflowAdvice(errors=errors, can_fit=can_fit, guesses=[], reported=new, solved=solved, notes=notes)


def _check_described(errors: Sequence[Overflow], kernel: Instance) -> None:
    for error in errors:
        if error.memory == GRID and not isinstance(kernel.chip, Chip):
            raise InputError(f"the error is of an Ascend chip's grid, and the kernel file is for {kernel.chip.name}")
        if error.memory == GRID and not kernel.problem.grid:
            raise InputError('the error is of the grid, and the kernel has none; add one, as in grid = ["N // BLOCK"]')
        if error.memory != GRID and error.memory not in kernel.model.pools:
            raise InputError(f"the compiler reports on {error.memory.upper()}, but the kernel lists no buffer there")


def _paired(errors: Sequence[Overflow], numbers: Sequence[dict[str, int]]) -> tuple[list[Failure], list[str]]:
    """One compilation can overflow several memories, and one memory twice: with doubling, and again without."""
    if not numbers:
        logged = [(error, error.tiling) for error in errors if error.tiling]
        return logged, ["The blocks that failed are read from the log."] if logged else []
    if len(numbers) == len(errors):
        return list(zip(errors, numbers, strict=True)), []
    merged = {name: value for blocks in numbers for name, value in blocks.items()}
    if len(merged) == sum(map(len, numbers)):  # the parts of one tiling, as `verify` takes them
        numbers = [merged]
    memories = [error.memory for error in errors]
    if len(numbers) > 1 or max(map(memories.count, memories)) > 2:
        raise InputError(f"the log has {len(errors)} different errors and {len(numbers)} tilings; give one for each")
    largest = {error.memory: error for error in sorted(errors, key=lambda error: error.needed)}
    retried = ["Of two figures for one memory the larger is used; give a --tiling for each if their blocks differ."]
    return [(error, numbers[0]) for error in largest.values()], retried if len(largest) < len(errors) else []


def _named(tiling: Mapping[str, int], known: Sequence[str]) -> dict[str, int]:
    """The blocks as the kernel spells them, without the options of a config that it does not read."""
    spellings = set(map(fold, known))
    own = {name: value for name, value in tiling.items() if is_block(name) or fold(name) in spellings}
    return resolve_keys("block or size", own, known)


def _chip(errors: Sequence[Overflow], plain: Instance, notes: list[str]) -> Chip:
    """The chip that the compiler had in mind. The kernel's own stays if the errors may be from it."""
    device: Chip = plain.chip
    usable = {memory: pool.capacity for memory, pool in plain.model.pools.items()}
    capacities = {error.memory: error.available for error in errors}
    if all(
        capacity in (getattr(device, memory), usable.get(memory)) or (is_simt(memory, capacity) and is_950(device))
        for memory, capacity in capacities.items()
    ):
        return device
    alike = set.intersection(*(set(chips_with(memory, capacity)) for memory, capacity in capacities.items()))
    for part in _COMPILED_FOR:
        found: Chip = ASCEND[part]
        if found.name in alike:
            break
    else:  # less memory than the chip has is kept in the report
        found = chips.chip(device, **{name: size for name, size in capacities.items() if size > getattr(device, name)})
    if found.name != device.name:
        notes.append(
            f"The errors are not from {device.name}, so {found.name} is used. Name your chip in the kernel file."
        )
    return found


def _report(failure: Failure, plain: Instance, others: Sequence[Instance]) -> Reported:
    """It keeps the compiler's capacity if a chip in question has more, on which the blocks that failed could pass."""
    error, blocks = failure
    at = {**plain.model.sizes, **blocks}
    if error.without_doubling or does_retry(plain.problem, plain.chip):
        at[DOUBLING] = False
    pools = [instance.model.pools.get(error.memory) for instance in (plain, *others)]
    capacity = error.available if any(pool and pool.capacity > error.available for pool in pools) else None
    report = {"at": at, "bytes": error.needed, "memory": error.memory, "capacity": capacity}
    is_all_doubled = error.memory == "l0c" and doubles_l0c(plain.problem, plain.chip)
    return Reported.parse(report | {"all_doubled": is_all_doubled}, "the error")


def _offers(
    fitted: Instance, failures: Sequence[Failure], top: int, time_limit: float, notes: list[str]
) -> SolveResult:
    """The cheapest blocks that leave the margin, or else those that only just fit."""
    tight = Space(fitted, "legal")
    for rule in fitted.model.rules():
        if rule.name.endswith(RETRIED) and isinstance(rule.condition, Expr):
            tight = tight.where(rule.condition)
    space = Space(fitted)
    solved = space.solve(top, time_limit)
    if solved.status is Status.INFEASIBLE and (filling := tight.solve(top, time_limit)).solutions:
        space, solved = tight, filling
        notes.append("No blocks leave the margin, so these only just fit.")
    for name, value in _blameless(fitted, failures).items():
        if any(int(solution.tiling[name]) < value for solution in solved.solutions):
            narrowed = space.where(Expr.named(name) >= value)
            kept = narrowed.solve(top, time_limit)
            if kept.solutions and all(_leaves_margins(space, solution.tiling) for solution in kept.solutions):
                space, solved = narrowed, kept
                notes.append(f"{name} is kept at {value} or more: the memory that is full does not depend on it.")
        elif solved.solutions:
            space = space.where(Expr.named(name) >= value)
    return solved


def _leaves_margins(space: Space, tiling: Mapping[str, Any]) -> bool:
    """A margin gives way to a condition that nothing else meets, and an offer must keep it."""
    margins = {rule.name for rule in space.model.rules(space.rules) if rule.margin}
    return margins.isdisjoint(warning.rule for warning in space.verify(tiling, repair=False).warnings)


def _blameless(fitted: Instance, failures: Sequence[Failure]) -> dict[str, int]:
    """The blocks that no full memory depends on, each with the least value at which it was tried."""
    model = fitted.model
    read = model.variables_read([model.pools[error.memory].peak() for error, _ in failures], ())
    values = {
        name: [at[name] for _, at in failures if name in at] for name in fitted.problem.blocks if name not in read
    }
    return {name: min(own) for name, own in values.items() if own}


def _comparisons(space: Space) -> list[str]:
    reports, lines = space.instance.problem.reported, []
    for memory, fit in fit_reports(space.model, reports).items():
        own = [report for report in reports if report.memory == memory]
        for report, modelled, doubled in zip(own, fit.modelled, fit.doubled, strict=True):
            setting = f" with multibuffer {'on' if doubled else 'off'}" if DOUBLING in space.model.variables else ""
            lines.append(
                f"The listed buffers sum to {modelled:,} bytes of {memory.upper()}{setting}, "
                f"where the compiler needed {report.bytes:,}."
            )
    return lines
