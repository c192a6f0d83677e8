"""From a compiler's overflow error to blocks that fit."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

from tilesat import chips
from tilesat.chips import ChipChoice, find_chip
from tilesat.formats.compiler_log import read_overflows
from tilesat.loading import OperatorChoice, instantiate, operator
from tilesat.models.chips import ASCEND
from tilesat.models.operator import Instance
from tilesat.models.vector._blocks_fit import Line, fit_reports
from tilesat.models.vector.blocks import PLANNED_PERCENT
from tilesat.schemas.blocks import DOUBLING, BlocksProblem, Reported
from tilesat.schemas.chips import Chip
from tilesat.schemas.errors import InputError
from tilesat.schemas.kernel_results import Guess, Overflow, OverflowAdvice
from tilesat.schemas.results import Status
from tilesat.solver import DEFAULT_SECONDS
from tilesat.solver.fields import Field
from tilesat.spaces import Space

Failure = tuple[Overflow, dict[str, int]]  # an error, and the blocks at which it came
_NOT_BLOCKS = (DOUBLING, "num_warps", "num_stages")  # the rest of a triton.Config, which sizes no buffer here


def overflow(
    log: str,
    tiling: Mapping[str, Any] | Sequence[Mapping[str, Any]] = (),
    kernel: OperatorChoice | None = None,
    *,
    chip: ChipChoice | None = None,
    top: int = 3,
    time_limit: float = DEFAULT_SECONDS,
    **problem: Any,
) -> OverflowAdvice:
    """Reads the overflow errors in a compiler's log, and says which blocks to try.

    Parameters
    ----------
    tiling
        The blocks that failed: one tiling, or one for each different error, in the log's order.
    kernel
        A kernel file. Its estimate is fitted to the errors, and `solved` then holds blocks that fit.
    problem
        Changes to the kernel's sizes or other fields.
    """
    return advise(log, [tiling] if isinstance(tiling, Mapping) else tiling, kernel, problem, chip, top, time_limit)


def advise(
    log: str,
    tilings: Sequence[Mapping[str, Any]],
    kernel: OperatorChoice | None,
    problem: Mapping[str, Any],
    chip: ChipChoice | None,
    top: int,
    time_limit: float,
    *,
    will_save: bool = False,
) -> OverflowAdvice:
    every = read_overflows(log)
    errors = list({(error.memory, error.needed, error.available): error for error in every}.values())
    is_each_given = len(tilings) == len(every) and len({frozenset(tiling) for tiling in tilings}) == 1
    failures, notes = _paired(every if is_each_given else errors, tilings)
    if kernel is None:
        if problem or chip:
            raise InputError(f"{next(iter(problem), 'chip')} needs a kernel file; give the failed blocks with --tiling")
        return _guessed(errors, failures, notes)
    if not failures:
        raise InputError("to fit a kernel to an error, give the blocks that failed, as in --tiling BLOCK=48000")
    op = operator(kernel)
    if op.problem is not BlocksProblem:
        raise InputError(f"errors are fitted to a kernel file, and {op.name} is not one; `tilesat init` writes one")
    plain = instantiate(op, problem, find_chip(chip or op.default_chip, ASCEND))
    device = _chip(errors, plain, chip is not None, notes)
    if will_save and not chip and device is not plain.chip:
        _check_savable(errors, plain)
    new = [_report(error, blocks, plain.model.sizes) for error, blocks in failures]
    new = [report for report in new if report not in plain.problem.reported]
    fitted = instantiate(op, {**problem, "reported": [*plain.problem.reported, *new]}, device)
    solved = Space(fitted).solve(top, time_limit)
    if solved.status is Status.INFEASIBLE and (tight := Space(fitted, "legal").solve(top, time_limit)).solutions:
        solved = tight
        notes.append("No blocks leave the margin, so these only just fit.")
    notes += _comparisons(Space(fitted))
    can_fit = solved.status is not Status.INFEASIBLE
    return OverflowAdvice(errors=errors, can_fit=can_fit, guesses=[], reported=new, solved=solved, notes=notes)


def _paired(errors: Sequence[Overflow], tilings: Sequence[Mapping[str, Any]]) -> tuple[list[Failure], list[str]]:
    """One compilation can overflow several memories, and one memory twice: with doubling, and again without."""
    numbers = [_numbers(tiling) for tiling in tilings]
    if len(numbers) in (0, len(errors)):
        return list(zip(errors, numbers, strict=False)), []
    merged = {name: value for blocks in numbers for name, value in blocks.items()}
    if len(merged) == sum(map(len, numbers)):  # the parts of one tiling, as `verify` takes them
        numbers = [merged]
    memories = [error.memory for error in errors]
    if len(numbers) > 1 or max(map(memories.count, memories)) > 2:
        raise InputError(f"the log has {len(errors)} different errors and {len(numbers)} tilings; give one for each")
    largest = {error.memory: error for error in sorted(errors, key=lambda error: error.needed)}
    retried = ["Of two figures for one memory the larger is used; give a --tiling for each if their blocks differ."]
    return [(error, numbers[0]) for error in largest.values()], retried if len(largest) < len(errors) else []


def _numbers(tiling: Mapping[str, Any]) -> dict[str, int]:
    if not isinstance(tiling, Mapping):
        raise InputError("a tiling maps blocks to values, as in {'BLOCK': 48000}")
    numbers = {}
    for name, value in tiling.items():
        is_flag = name.lower() == DOUBLING
        code = Field.chosen(name, [False, True] if is_flag else [1], "").encode(value)
        if code < 1 and not is_flag:
            raise InputError(f"{name} must be at least 1, not {code}")
        numbers[DOUBLING if is_flag else name] = bool(code) if is_flag else code
    return numbers


def _guessed(errors: list[Overflow], failures: Sequence[Failure], notes: list[str]) -> OverflowAdvice:
    """With no list of buffers, the bytes are taken to grow in step with each block."""
    guesses: dict[str, Guess] = {}
    for memory in dict.fromkeys(error.memory for error, _ in failures):
        for guess in _guesses([failure for failure in failures if failure[0].memory == memory], notes):
            guesses[guess.block] = min(guess, guesses.get(guess.block, guess), key=lambda known: known.value)
    useful = [guess for guess in guesses.values() if guess.value >= 1]
    can_fit = bool(useful) or not guesses
    if not failures:
        share = min(Fraction(_with_margin(error), error.needed) for error in errors)
        notes.append(
            f"First guess: multiply one block by {int(share * 1000) / 1000:.3g}, and round down. "
            "Add --tiling BLOCK=VALUE, with the blocks that failed, to get the number."
        )
    elif len(guesses) > 1 and not useful:
        can_fit = True
        notes.append("No one block can shed that much: shrink several at once.")
    elif not useful and guesses:
        notes.append(
            "No block can work: even 1 is too large. Turn multibuffer off, split the kernel, or shrink the rest."
        )
    if can_fit:
        notes.append("This is an estimate. For more than a guess, describe the kernel: `tilesat init kernel.toml`.")
    return OverflowAdvice(errors=errors, can_fit=can_fit, guesses=useful, reported=[], solved=None, notes=notes)


def _guesses(failures: Sequence[Failure], notes: list[str]) -> list[Guess]:
    """Errors that differ in one block alone show the fixed part. Otherwise the nearest miss is scaled."""
    nearest, at = min(failures, key=lambda failure: failure[0].needed)
    varied = {name for _, blocks in failures for name in blocks.keys() | at.keys() if blocks.get(name) != at.get(name)}
    guesses = []
    for name in [name for name in at if name not in _NOT_BLOCKS]:
        line = Line(Fraction(nearest.needed, at[name]), 0)
        if varied == {name} and all(name in blocks for _, blocks in failures):
            points = sorted((blocks[name], error.needed) for error, blocks in failures)
            line = Line.through(points)
            notes.append(
                f"{nearest.memory.upper()} needs about {float(line.slope):,.6g} x {name} + {line.fixed:,} bytes."
                if points[0][1] <= points[-1][1]
                else f"The smaller {name} needed more. If the tilings are in the errors' order, try a larger one too."
            )
        limit = line.largest_within(nearest.available)
        value = line.largest_within(_with_margin(nearest)) or limit
        power_of_two = 1 << value.bit_length() >> 1
        guesses.append(Guess(block=name, failed=at[name], value=value, power_of_two=power_of_two, limit=limit))
    return guesses


def _with_margin(error: Overflow) -> int:
    """The bytes that a guess may fill, which leave the margin that `solve` leaves over a fitted estimate."""
    return error.available * 100 // PLANNED_PERCENT if error.memory == "ub" else error.available


def _check_savable(errors: Sequence[Overflow], plain: Instance) -> None:
    """A saved report holds no capacity, so on a larger memory the blocks that failed could pass."""
    for error in errors:
        pool, name = plain.model.pools.get(error.memory), error.memory.upper()
        if pool and error.available < pool.capacity:
            kept = getattr(plain.chip, error.memory) - error.available
            raise InputError(
                f"nothing was saved: the compiler has {error.available:,} bytes of {name}, and the kernel file "
                f"{pool.capacity:,}; name your chip in it, or set reserve = {{ {name} = {kept} }}"
            )


def _chip(errors: Sequence[Overflow], plain: Instance, is_chosen: bool, notes: list[str]) -> Chip:
    """The chip that the compiler had in mind, unless the user names another."""
    device: Chip = plain.chip
    usable = {memory: pool.capacity for memory, pool in plain.model.pools.items()}
    capacities = {error.memory: error.available for error in errors}
    if all(capacity in (getattr(device, memory), usable.get(memory)) for memory, capacity in capacities.items()):
        return device
    if is_chosen:
        notes.append(f"The errors are from a chip with other capacities than {device.name}, which these blocks fit.")
        return device
    alike = [
        name for name, chip in ASCEND.figures.items() if capacities.items() <= chip.items() and chip["split_cores"]
    ]
    found: Chip = ASCEND[alike[0]] if alike else chips.chip(device, **capacities)
    notes.append(f"The errors are not from {device.name}, so {found.name} is used. Name your chip in the kernel file.")
    return found


def _report(error: Overflow, blocks: Mapping[str, int], sizes: Mapping[str, int]) -> Reported:
    return Reported.parse({"at": {**sizes, **blocks}, "bytes": error.needed, "memory": error.memory}, "the error")


def _comparisons(space: Space) -> list[str]:
    reports, lines = space.instance.problem.reported, []
    for memory, fit in fit_reports(space.model, reports).items():
        own = [report for report in reports if report.memory == memory]
        for report, modelled, doubled in zip(own, fit.modelled, fit.doubled, strict=True):
            lines.append(
                f"The listed buffers sum to {modelled:,} bytes of {memory.upper()} with multibuffer "
                f"{'on' if doubled else 'off'}, where the compiler needed {report.bytes:,}."
            )
    return lines
