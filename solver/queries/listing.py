"""Turns columns of variables into what users get: tilings and Arrow batches, with the derived fields."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tilesat.schemas.errors import InputError
from tilesat.schemas.terms import FieldValue, Tiling
from tilesat.solver.engines.diagram import Columns, Diagram
from tilesat.solver.expr.evaluate import Evaluator
from tilesat.solver.fields import Field
from tilesat.solver.model import Model
from tilesat.solver.program import Program

if TYPE_CHECKING:
    import pyarrow as pa

    from tilesat.solver.engines.tally import Tally

SMALL_LAYER_CELLS = 2**18


class Rows:
    def __init__(self, model: Model, program: Program) -> None:
        if not model.variables:
            raise InputError("the model has no variable to list: add one with choose")
        self._fields, self._program = list(model.fields.values()), program
        self._variables = list(model.variables.values())
        self._orders = {field.name: field.order for field in self._variables}
        nodes = [program.graph.inputs.get(name) or program.node(name) for name in model.fields]
        self._evaluate = Evaluator(nodes, program.variables)

    @functools.cached_property
    def diagram(self) -> Diagram:
        return Diagram(self._program, self._orders)

    @functools.cached_property
    def _unordered(self) -> "Tally | Diagram":
        """Joins are quicker than all but a small diagram. The diagram also counts what they lack the memory for."""
        small = Diagram(self._program, self._orders, most_cells=SMALL_LAYER_CELLS)
        if not small.is_cut:
            self.diagram = small
            return small
        from tilesat.solver.engines.tally import tally

        return tally(self._program) or self.diagram

    def count(self) -> int:
        return self._unordered.count()

    def at(self, ranks: Sequence[int] | np.ndarray) -> Columns:
        """The rows of these ranks below the count. The order is fixed, but need not be that of the listing."""
        return self._unordered.rows(ranks)

    def by_cpsat(self, size: int, start: int) -> Iterator[Columns]:
        from tilesat.solver.engines.cpsat import enumerate_points

        points = itertools.islice(enumerate_points(self._program, self.count), start, None)
        while chunk := list(itertools.islice(points, size)):
            yield list(np.array(chunk, np.int64).T)

    def _codes(self, columns: Columns) -> Columns:
        values = self._evaluate(dict(zip(self._program.variables, columns, strict=True)))
        try:
            return [np.ascontiguousarray(np.broadcast_to(value, len(columns[0])), np.int64) for value in values]
        except OverflowError:
            raise InputError("a derived field does not fit 64 bits, so it cannot be listed") from None

    def tilings(self, columns: Columns) -> list[Tiling]:
        names = [field.name for field in self._fields]
        return [dict(zip(names, row, strict=True)) for row in _decoded(self._fields, self._codes(columns))]

    def tuples(self) -> list[tuple[FieldValue, ...]]:
        """Every row's variables. Joining a shared head to a shared tail is far quicker than making each value."""
        rows: list[tuple[FieldValue, ...]] = []
        for part in self.diagram.halves():
            split = len(part.heads)
            heads = np.fromiter(_decoded(self._variables[:split], part.heads), object)
            tails = np.fromiter(_decoded(self._variables[split:], part.tails) if part.tails else [()], object)
            joined = tails.take(part.tail_of)
            rows += np.add(heads.repeat(part.repeats), joined, out=joined).tolist()
        return rows

    @functools.cached_property
    def schema(self) -> "pa.Schema":
        import pyarrow as pa

        return pa.schema({field.name: _array(field, np.zeros(0, np.int64)).type for field in self._fields})

    def batch(self, columns: Columns) -> "pa.RecordBatch":
        import pyarrow as pa

        arrays = [_array(field, codes) for field, codes in zip(self._fields, self._codes(columns), strict=True)]
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema)


def _decoded(fields: list[Field], columns: Columns) -> Iterator[tuple[FieldValue, ...]]:
    values = [
        [field.labels[code] for code in codes.tolist()] if field.labels else codes.tolist()
        for field, codes in zip(fields, columns, strict=True)
    ]
    return zip(*values, strict=True)


def _array(field: Field, codes: np.ndarray) -> Any:
    """Built from buffers, because `pa.array` imports pandas, which takes longer than most listings."""
    import pyarrow as pa

    def from_buffers(kind: Any, length: int, *buffers: Any) -> Any:
        return pa.Array.from_buffers(kind, length, [None, *map(pa.py_buffer, buffers)])

    numbers, kinds = from_buffers(pa.int64(), len(codes), codes), set(map(type, field.labels))
    if not kinds or field.is_flag:
        return numbers.cast(pa.bool_()) if kinds else numbers
    if kinds in ({bool}, {int}, {float}, {int, float}):
        return pa.array(list[Any](field.labels)).take(numbers)
    words = [str(label).encode() for label in field.labels]
    offsets = np.cumsum([0, *map(len, words)], dtype=np.int32)
    return from_buffers(pa.string(), len(words), offsets, b"".join(words)).take(numbers)
