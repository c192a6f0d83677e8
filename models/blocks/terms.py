"""Reads a kernel's expressions into a model's terms."""

import math
from dataclasses import dataclass

from tilesat.models.ascend.units import BLOCK_BYTES, FRACTAL, FRACTAL_BYTES, byte_count, per_block
from tilesat.models.blocks.compiler_rules import PLANNED
from tilesat.schemas.errors import InputError
from tilesat.schemas.problems.blocks import DOUBLING, SHARED, BlocksProblem, BlockValues, KernelBuffer
from tilesat.solver.expr.expression import Expr, Value, align_up, term
from tilesat.solver.expr.graph import Graph
from tilesat.solver.expr.parse import parse
from tilesat.solver.model import Model

_SHARED_ALIGNMENT = 16


class FormulaError(InputError):
    """An expression that cannot be used. `text` lets the reader of a file find its line."""

    def __init__(self, message: str, text: str) -> None:
        super().__init__(message)
        self.text = text


@dataclass(frozen=True, eq=False)
class Tile:
    """A buffer with its expressions read. `size` is one copy, with its axes padded."""

    buffer: KernelBuffer
    shape: list[Value]
    size: Value
    pad: int
    copies: Value


@dataclass(frozen=True, eq=False)
class Terms:
    """A kernel's blocks as variables, and its expressions over them."""

    blocks: dict[str, Expr]
    doubling: Value  # 0 on a GPU
    tiles: list[Tile]
    grid: list[Value]
    require: list[Value]
    loops: Value


def read_terms(model: Model, p: BlocksProblem, *, can_double: bool = True) -> Terms:
    """Adds the kernel's sizes and fields to the model, and reads its expressions."""
    for name, value in p.sizes.items():
        model.size(name, value, symbolic=True)
    blocks = {name: model.choose(name, block.listed(), "a block of the kernel") for name, block in p.blocks.items()}
    if unstated := [name for name, block in p.blocks.items() if block == BlockValues()]:
        model.completions |= dict.fromkeys(unstated, range(1, 2**31))
        model.notes.append(
            f"The search takes {', '.join(unstated)} from the powers of two up to 65536, so the best is the best of "
            "those. Another value may be legal and cheaper: give a range, as in { multiple_of = 16 }."
        )
    doubling = model.choose(DOUBLING, [False, True], "each multi_buffered buffer is held twice") if can_double else 0
    read = _Reader(model)
    return Terms(
        blocks,
        doubling,
        [_tile(p, buffer, read) for buffer in p.buffers],
        [read(axis, "grid") for axis in p.grid],
        [read(condition, "require") for condition in p.require],
        read(p.loops, "loops"),
    )


def free_name(model: Model, name: str) -> str:
    """A name for one of our formulas, which gives way if the kernel's author has taken it."""
    while name in model.formulas or name in model.variables:
        name += "_"
    return name


class _Reader:
    """Bounds each expression as it is read, so that one that is too large is refused by name."""

    def __init__(self, model: Model) -> None:
        self._names, self._graph = model.names, Graph(model.formulas)
        for name, variable in model.variables.items():
            self._graph.add_input(name, variable.domain.values[0], variable.domain.values[-1])

    def __call__(self, formula: int | str, place: str) -> Value:
        if isinstance(formula, int):
            return formula
        try:
            value = parse(formula, self._names, place)
        except InputError as error:
            raise FormulaError(str(error), formula) from None
        try:
            self._graph.value(term(value))  # bounds it
            if self._graph.defined(term(value)) is self._graph.false:
                raise InputError("it divides by zero")
        except InputError as error:
            raise FormulaError(f"{place}: cannot use {formula[:80]!r}: {error}", formula) from None
        return value


def _tile(p: BlocksProblem, buffer: KernelBuffer, read: _Reader) -> Tile:
    shape = [read(axis, f"shape of buffer {buffer.name}") for axis in buffer.shape]
    padded = list(shape)
    if len(shape) > 1 and buffer.memory not in ("ub", SHARED):
        padded[-2:] = align_up(shape[-2], FRACTAL), align_up(shape[-1], max(FRACTAL, per_block(buffer.dtype)))
    elif len(shape) > 1 and buffer.memory == "ub" and p.frontend in PLANNED:
        padded[-1] = align_up(shape[-1], per_block(buffer.dtype))
    unit = _SHARED_ALIGNMENT if buffer.memory == SHARED else BLOCK_BYTES
    pad = math.lcm(buffer.pad or 1, FRACTAL_BYTES if buffer.memory.startswith("l0") else unit)
    copies = read(buffer.copies, f"copies of buffer {buffer.name}")
    return Tile(buffer, shape, byte_count(product(padded), buffer.dtype), pad, copies)


def product(values: list[Value]) -> Value:
    """The product of numbers or expressions, which is 1 for none."""
    result: Value = 1
    for value in values:
        result = result * value
    return result
