"""Guesses which blocks fit from a compiler's errors alone, with no list of the kernel's buffers."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

from tilesat.core.catalogue import ASCEND
from tilesat.models.ascend.units import FRACTAL
from tilesat.models.blocks.blocks import PLANNED_PERCENT
from tilesat.models.blocks.configs import STAGES, is_block
from tilesat.models.blocks.error_formats import BISHENGIR, TRITON
from tilesat.models.blocks.fit import Line
from tilesat.schemas.kernel_results import Guess, Overflow, OverflowAdvice
from tilesat.schemas.names import fold
from tilesat.schemas.problems.blocks import DOUBLING, SHARED

Failure = tuple[Overflow, dict[str, int]]  # an error, and the blocks at which it came
_DOT_AXIS = re.compile(r"(?:b|blk|block|tile|base)?(?:size)?([mnk])(?:block|tile)?(?:size)?")
_AXES_HELD = {"l0a": (0, 2), "l0b": (1, 2), "l0c": (0, 1), "ub": (0, 1)}  # of M, N and K; others hold both operands
_ACCUMULATOR_BYTES = 4  # of an element in L0C
_MOST_UB_BYTES = 64  # for each element of a matmul's result: eight doubled fp32 tensors
_NARROW = 8  # fewer fp32 elements than this do not fill a row of 32 bytes
_AMD_SHARED = 65536
_A2 = "Ascend910B3"


def guessed(errors: list[Overflow], failures: Sequence[Failure], notes: list[str]) -> OverflowAdvice:
    """A block is offered only if shrinking it alone may cure every memory that overflowed."""
    by_memory: dict[str, list[Failure]] = {}
    for failure in failures:
        by_memory.setdefault(failure[0].memory, []).append(failure)
    guesses: dict[str, Guess] = {}
    for guess in [guess for own in by_memory.values() for guess in _guesses(own, notes)]:
        guesses[guess.block] = min(guess, guesses.get(guess.block, guess), key=lambda known: known.value)
    useful = [guess for guess in guesses.values() if guess.value >= 1]
    on_gpu = any(error.memory == SHARED for error in errors)
    can_fit = bool(useful) or len(guesses) != 1 or on_gpu  # where fewer stages may be all that is missing
    if not guesses:
        notes.append(_without_blocks(errors, on_gpu))
    elif not can_fit:
        is_off = not any(
            e.tool == BISHENGIR and not e.without_doubling and at.get(DOUBLING, True) for e, at in failures
        )
        first = "Split" if is_off else "Turn multibuffer off, split"
        notes.append(f"No block can work: even the smallest is too large. {first} the kernel, or shrink the rest.")
    elif not useful:
        notes.append("No one block can shed that much: shrink several at once.")
    elif len(guesses) > 1 and not all(_dot_axes(at) and error.memory != "ub" for error, at in failures):
        notes.append("A guess holds only for a block that is in every buffer of the memory that is full.")
    if useful and by_memory.keys() <= {"ub", "l0c"}:
        useful = [_with_operands(guess, failures[-1][1]) for guess in useful]
    notes += _cautions(errors, useful)
    notes.append(_next_command(errors, can_fit))
    return OverflowAdvice(errors=errors, can_fit=can_fit, guesses=useful, reported=[], solved=None, notes=notes)


def _without_blocks(errors: Sequence[Overflow], on_gpu: bool) -> str:
    share = min(Fraction(max(_with_margin(e) - e.reserved, 0), max(e.needed - e.reserved, 1)) for e in errors)
    what = f"{STAGES} or a block" if on_gpu else "a block that is in every buffer of that memory"
    return (
        f"First guess: multiply {what} by {int(share * 1000) / 1000:.3g}, and round down. "
        "Add --tiling BLOCK=VALUE, with the blocks that failed, to get the number."
    )


def _cautions(errors: Sequence[Overflow], guesses: Sequence[Guess]) -> Iterator[str]:
    if any(guess.also for guess in guesses):
        yield "K shrinks too because L1 would overflow next: with 16-bit operands it holds 2 x (M + N) x K bytes."
    if any(error.memory == "ub" for error in errors) and any(g.value < _NARROW <= g.failed for g in guesses):
        yield f"A row is padded to 32 bytes, so a value under {_NARROW} helps only if that block is not the last axis."
    if guesses and any(error.without_doubling for error in errors):
        yield "These guesses are without doubling too. To keep it, take half as much."
    if any(error.memory == SHARED and error.available == _AMD_SHARED for error in errors):
        yield "AMD's GPUs, such as the MI300, have this capacity too. tilesat does not compile for them."
    if any(error.buffer for error in errors):
        yield "Later buffers are not counted, so a guess may overflow again. TL_ASCEND_MEMORY_PLANNING shares space."
    if any(error.reserved for error in errors):
        yield "The reserved bytes are taken to stay. If they are the cross-core ring, a lower slot_num frees some."


def _next_command(errors: Sequence[Overflow], can_fit: bool) -> str:
    lead, describe = "This is an estimate. " if can_fit else "", "describe the kernel: `tilesat init kernel.toml`."
    if not any(error.tool in (BISHENGIR, TRITON) for error in errors):
        return f"{lead}For more than a guess, {describe}"
    chip = f" --chip {errors[0].families[0]}" if errors[0].memory == SHARED and errors[0].families else ""
    return (
        f"{lead}For a Triton kernel, let its compiler confirm the blocks, with no device: "
        f"`tilesat solve FILE.py::KERNEL{chip}`. For any other, {describe}"
    )


def _with_operands(guess: Guess, at: Mapping[str, int]) -> Guess:
    """An error names one memory, though a matmul's operands may not fit either."""
    if not (axes := _dot_axes(at)) or guess.block == axes[2]:
        return guess
    m, n, k = ({**at, guess.block: guess.value}[name] for name in axes)
    most = ASCEND[_A2].l1 // (2 * (m + n))
    return guess if k <= most or not most else guess.model_copy(update={"also": {axes[2]: _power_of_two(most)}})


def _guesses(failures: Sequence[Failure], notes: list[str]) -> list[Guess]:
    """A guess for each block, from one memory's errors. Its value is 0 where that block alone cannot help."""
    nearest, at = min(failures, key=lambda failure: failure[0].needed)
    blocks, on_gpu = blocks_of(at), nearest.memory == SHARED
    if axes := _matmul_axes(nearest, at):
        m, n, k = axes
        held = " x ".join(axes[axis] for axis in _AXES_HELD.get(nearest.memory, ())) or f"({m} + {n}) x {k}"
        notes.append(f"By these names the kernel is taken for a matmul, whose {nearest.memory.upper()} holds {held}.")
    guesses = []
    for name, failed in (({STAGES: at[STAGES]} if on_gpu and STAGES in at else {}) | blocks).items():
        lines = _lines(name, at, failures, notes) or [_line(name, nearest, at)]
        is_tiled = nearest.memory != "ub" or len(blocks) > 1  # a tl.dot needs far more at other row counts
        unit = FRACTAL if is_tiled and failed % FRACTAL == 0 else 1
        least = FRACTAL if (axes or on_gpu) and unit > 1 else 1
        limit, value = (
            _rounded(min(line.largest_within(room) for line in lines), unit, least)
            for room in (nearest.available, _with_margin(nearest))
        )
        if on_gpu and name != STAGES:  # Triton has no other sizes there
            limit = value = _power_of_two(limit)
        # Kernels often fill UB exactly at a power of two, and the margin would then halve the block.
        value = max(value or limit, _power_of_two(limit))
        power_of_two = value if name == STAGES else _power_of_two(value)
        guesses.append(Guess(block=name, failed=failed, value=value, power_of_two=power_of_two, limit=limit))
    return guesses


def _power_of_two(most: int) -> int:
    return 1 << (most.bit_length() - 1) if most else 0


def _lines(name: str, at: Mapping[str, int], failures: Sequence[Failure], notes: list[str]) -> list[Line]:
    """Errors that differ in this block alone show the fixed part. Any error at smaller other blocks binds it too."""
    alike, smaller = [], []
    for error, other in failures:
        if other.keys() == at.keys():
            if {**other, name: at[name]} == at:
                alike.append((other[name], error.needed))
            if all(other[block] <= at[block] for block in at if block != name):
                smaller.append((error, other))
    if len({value for value, _ in alike}) < 2:
        return [_line(name, *failure) for failure in smaller]
    line = Line.through(alike)
    notes.append(
        f"{failures[0][0].memory.upper()} needs about {float(line.slope):,.6g} x {name} + {line.fixed:,} bytes."
        if min(alike)[1] <= max(alike)[1]
        else f"The smaller {name} needed more. If the tilings are in the errors' order, try a larger one too."
    )
    return [line, *(_line(name, *failure) for failure in smaller)]


def _line(name: str, error: Overflow, at: Mapping[str, int]) -> Line:
    """The bytes as one block changes, by one error."""
    growing = (error.needed - error.reserved) * _share(name, error, at)
    return Line(growing / at[name], error.needed - int(growing))


def _share(name: str, error: Overflow, at: Mapping[str, int]) -> Fraction:
    """The part of the bytes that grows with a block: all, unless the names or the figure show otherwise."""
    if name != STAGES and (axes := _matmul_axes(error, at)):
        m, n, k = axes
        if held := _AXES_HELD.get(error.memory):
            return Fraction(name in [axes[axis] for axis in held] or (error.memory == "ub" and name != k))
        return Fraction(at[name], at[m] + at[n]) if name in (m, n) else Fraction(name == k)
    if error.memory == "l0c":
        pairs = list(itertools.combinations_with_replacement(blocks_of(at), 2))
        may_be_doubled = error.tool != BISHENGIR or error.available > ASCEND[_A2].l0c
        sizes = [error.needed, error.needed / 2] if may_be_doubled else [error.needed]
        exact = [(a, b) for a, b in pairs if at[a] * at[b] * _ACCUMULATOR_BYTES in sizes]
        return Fraction(not exact or any(name in pair for pair in exact))
    return Fraction(1)


def blocks_of(tiling: Mapping[str, int]) -> dict[str, int]:
    """Beside a block such as BLOCK_K, a bare M, N or K is a size."""
    has_named_block = any(len(name) > 1 and _DOT_AXIS.fullmatch(fold(name)) for name in tiling)
    sizes = ("m", "n", "k") if has_named_block else ()
    return {name: value for name, value in tiling.items() if fold(name) not in sizes and is_block(name)}


def _dot_axes(tiling: Mapping[str, int]) -> list[str]:
    """The blocks along M, N and K, if the tiling names one of each in a usual way."""
    named = [(found[1], name) for name in blocks_of(tiling) if (found := _DOT_AXIS.fullmatch(fold(name)))]
    return [dict(named)[axis] for axis in "mnk"] if sorted(axis for axis, _ in named) == sorted("mnk") else []


def _matmul_axes(error: Overflow, at: Mapping[str, int]) -> list[str]:
    """The same, unless UB holds far more than a matmul's result could fill, as in a kernel with no `tl.dot`."""
    axes = _dot_axes(at)
    is_other = axes and error.memory == "ub" and error.needed > _MOST_UB_BYTES * at[axes[0]] * at[axes[1]]
    return [] if is_other else axes


def _rounded(value: int, unit: int, least: int) -> int:
    """Down to a multiple of `unit`. A value under one unit stays, unless it is under `least` too."""
    if value >= unit:
        return value // unit * unit
    return value if value >= least else 0


def _with_margin(error: Overflow) -> int:
    """The bytes that a guess may fill, which leave the margin that `solve` leaves over a fitted estimate."""
    return error.available * 100 // PLANNED_PERCENT if error.memory == "ub" else error.available
