"""The layered decision diagram: counts, lists and indexes a program's points, in lexicographic order.

A path through the layers is a point. Where the layers would outgrow their memory, the diagram is cut, and what lies
below the cut is built a few states at a time and thrown away after use.
"""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tilesat.solver import progress
from tilesat.solver.engines import deadline
from tilesat.solver.engines.layers import Layer, Step, plan
from tilesat.solver.engines.runs import Runs, joined_ranges
from tilesat.solver.engines.states import States
from tilesat.solver.program import Program

Columns = list[np.ndarray]
LAYER_CELLS = 2**21
_LAYERS_PER_SECTION = 8
_GROWTH_ROOM = 4
_SUFFIX_ROWS = 2**16


class _Edges(NamedTuple):
    """A layer's edges that lead to some point, by state and then by value."""

    offsets: np.ndarray
    values: np.ndarray
    child: np.ndarray
    runs: Runs | None  # of each edge


class Halves(NamedTuple):
    """Rows as a head and a tail each. Each head starts `repeats` rows in turn, and `tail_of` gives each row's tail."""

    heads: Columns
    repeats: np.ndarray
    tails: Columns
    tail_of: np.ndarray


class _Section:
    """The layers that fit in memory, from a set of states on. `rest` holds the steps below the cut, if there is one."""

    def __init__(self, steps: list[Step], states: States, depth: int = 0, most_cells: float = math.inf) -> None:
        deadline.check()
        self.layers: list[Layer] = []
        self._depth, budget = depth, min(_budget(depth), most_cells)
        room = budget * _LAYERS_PER_SECTION
        for step in steps:
            cells = states.size * step.cells
            if self.layers and cells > min(room, budget):
                break
            layer, states = step.extend(states)
            self.layers.append(layer)
            room -= cells
        self.rest, self.ends = steps[len(self.layers) :], states

    def _totals(self, at_ends: np.ndarray) -> Columns:
        totals = [at_ends]
        for layer in reversed(self.layers):
            totals.append(layer.total(totals[-1]))
        return totals[::-1]

    @functools.cached_property
    def paths(self) -> Columns:
        """For each level and state, the paths to the end of this section."""
        return self._totals(np.ones(self.ends.size, np.int64))

    @functools.cached_property
    def counts(self) -> Columns:
        """For each level and state, its completions."""
        if not self.rest:
            return self.paths
        ends, parts = np.arange(self.ends.size), []
        for chunk in self._chunks(len(ends)):
            with progress.listening(None):
                parts.append(self._below(ends[chunk])[0].counts[0])
            progress.report("counting", chunk.stop, len(ends))
        return self._totals(np.concatenate(parts))

    def _chunks(self, count: int) -> Iterator[slice]:
        size = max(_budget(self._depth + 1) // (_GROWTH_ROOM * self.rest[0].cells), 1)
        return (slice(start, min(start + size, count)) for start in range(0, count, size))

    def _below(self, ends: np.ndarray) -> tuple["_Section", np.ndarray]:
        """The section under these end states, and the number of each in it."""
        distinct, roots = np.unique(ends, return_inverse=True)
        return _Section(self.rest, self.ends.take(distinct), self._depth + 1), roots

    @functools.cached_property
    def _edges(self) -> list[_Edges]:
        edges = []
        for layer, paths in zip(self.layers, self.paths[1:], strict=True):
            useful = layer.allowed & np.append(paths > 0, False).take(layer.child)
            cells = np.flatnonzero(useful.T)
            state = cells // len(layer.values)
            value = cells - state * len(layer.values)
            child = layer.child.take(state if len(layer.child) == 1 else value * useful.shape[1] + state)
            offsets = np.append(0, np.cumsum(useful.sum(axis=0)))
            values = layer.values.astype(np.int64).take(value)
            runs = Runs(values, layer.runs.lengths.take(value), layer.runs.step) if layer.runs else None
            edges.append(_Edges(offsets, values, child, runs))
        return edges

    @functools.cached_property
    def _suffixes(self) -> tuple[int, np.ndarray, Columns]:
        """The last layers' paths written out, since rows repeat them: their level, each state's start, the columns."""
        depth = len(self.layers)
        level = next((level for level in range(1, depth) if self.paths[level].sum() <= _SUFFIX_ROWS), depth)
        return level, *self._written_out(level)

    def _written_out(self, level: int) -> tuple[np.ndarray, Columns]:
        paths, depth = self.paths[level].astype(np.int64), len(self.layers)
        columns = self._walk(level, depth, np.arange(len(paths)), 0, int(paths.sum()))[0] if paths.any() else []
        return np.cumsum(paths) - paths, columns

    def halves(self, root: np.ndarray) -> Halves:
        """The paths from `root`, split at the first level with as many heads as tails, so that both are few."""
        heads: Columns = []
        states = root
        for edges, tails in zip(self._edges, self.paths[1:], strict=True):
            first = edges.offsets.take(states)
            degrees = edges.offsets.take(states + 1) - first
            taken = joined_ranges(first, degrees)
            heads = [*(np.repeat(head, degrees) for head in heads), edges.values.take(taken)]
            states = edges.child.take(taken)
            if len(states) >= tails.sum():
                break
        (starts, columns), repeats = self._written_out(len(heads)), self.paths[len(heads)].take(states)
        return Halves(heads, repeats, columns, joined_ranges(starts.take(states), repeats))

    def _walk(
        self, start: int, stop: int, states: np.ndarray, skip: int, count: int
    ) -> tuple[Columns, np.ndarray, np.ndarray, int]:
        """Follows `count` paths from `states`, after the first `skip`, through the layers `start` to `stop`.

        Returns those layers' columns, the states reached, how many paths go through each, and what is left of `skip`.
        """
        columns = []
        kept, repeats, skip = _window(self.paths[start].take(states), skip, count)
        states = states[kept]
        for edges, above, paths in zip(
            self._edges[start:stop], self.paths[start:], self.paths[start + 1 :], strict=False
        ):
            first = edges.offsets.take(states)
            taken = joined_ranges(first, edges.offsets.take(states + 1) - first)
            states = edges.child.take(taken)
            kept, repeats, skip = _window(paths.take(states).astype(above.dtype, copy=False), skip, count)
            states = states[kept]
            columns.append(np.repeat(edges.values.take(taken[kept]), repeats))
        return columns, states, repeats, skip

    def window(self, roots: np.ndarray, skip: int, count: int) -> tuple[Columns, np.ndarray]:
        """The columns of a run of paths from `roots`, and their end states if the section is cut."""
        if self.rest:
            return self._walk(0, len(self.layers), roots, skip, count)[:2]
        level, starts, suffixes = self._suffixes
        columns, states, repeats, skip = self._walk(0, level, roots, skip, count)
        first = starts.take(states)
        first[0] += skip
        rows = joined_ranges(first, repeats)
        return columns + [suffix.take(rows) for suffix in suffixes], states

    def batches(self, roots: np.ndarray, prefixes: Columns, size: int) -> Iterator[Columns]:
        """All points under `roots`, each after its root's entry of `prefixes`."""
        paths = self.paths[0].take(roots).astype(object if self.paths[0].sum() >= 2**62 // len(roots) else np.int64)
        total = int(paths.sum())
        for skip in range(0, total, size):
            count = min(size, total - skip)
            kept, repeats, inside = _window(paths, skip, count)
            columns, ends = self.window(roots[kept], inside, count)
            columns = [np.repeat(prefix[kept], repeats) for prefix in prefixes] + columns
            if not self.rest:
                yield columns
                continue
            for chunk in self._chunks(count):
                below, under = self._below(ends[chunk])
                yield from below.batches(under, [column[chunk] for column in columns], size)

    def unrank(self, states: np.ndarray, ranks: np.ndarray) -> Columns:
        """For each state, its completion of that rank."""
        columns = []
        for edges, counts, above in zip(self._edges, self.counts[1:], self.counts, strict=False):
            below = counts.astype(above.dtype).take(edges.child)
            before = np.append(0, np.cumsum(below * edges.runs.lengths.astype(above.dtype) if edges.runs else below))
            ranks = before.take(edges.offsets.take(states)) + ranks.astype(above.dtype)
            taken = np.searchsorted(before, ranks, "right") - 1
            states, ranks = edges.child.take(taken), ranks - before.take(taken)
            columns.append(edges.values.take(taken))
            if edges.runs:
                columns[-1] += (ranks // below.take(taken)).astype(np.int64) * edges.runs.step
                ranks %= below.take(taken)
        if not self.rest:
            return columns
        parts = []
        for chunk in self._chunks(len(states)):
            section, under = self._below(states[chunk])
            parts.append(section.unrank(under, ranks[chunk]))
        return columns + [np.concatenate(part) for part in zip(*parts, strict=True)]


def _budget(depth: int) -> int:
    """The cells of a layer below `depth` cuts. The sections above stay in memory, so the shares must sum to little."""
    return LAYER_CELLS // min(2**depth, 12 + depth)


def _window(paths: np.ndarray, skip: int, count: int) -> tuple[slice, np.ndarray, int]:
    """Of groups of paths laid end to end, those in a run: which, how many of each, and the run's start in the first."""
    ends = np.cumsum(paths)
    first, last = int(np.searchsorted(ends, skip, "right")), int(np.searchsorted(ends, skip + count))
    repeats = paths[first : last + 1].copy()
    inside = skip - int(ends[first] - paths[first])
    repeats[0] -= inside
    repeats[-1] -= int(ends[last]) - skip - count
    return slice(first, last + 1), repeats.astype(np.int64, copy=False), inside


class Diagram:
    """A program's points as rows. A column holds one variable, whose values ascend unless it has one of `orders`."""

    def __init__(
        self, program: Program, orders: Mapping[str, Sequence[int]] | None = None, *, most_cells: float = math.inf
    ) -> None:
        """It is cut before a layer of more than `most_cells`, if memory has not cut it sooner."""
        self._width = len(program.variables)
        self._root = np.zeros(1, np.int64)
        is_empty = program.is_plainly_empty
        steps = [] if is_empty else plan(program, orders or {})
        self._has_runs = any(step.runs for step in steps)
        self._top = None if is_empty else _Section(steps, States({}, 1), most_cells=most_cells)

    def count(self) -> int:
        return int(self._top.counts[0][0]) if self._top else 0

    @property
    def is_cut(self) -> bool:
        return bool(self._top and self._top.rest)

    @property
    def is_whole(self) -> bool:
        """Whether the diagram holds every value and fits in memory, so that counting costs nothing more."""
        return not (self._has_runs or self.is_cut)

    def batches(self, size: int, start: int = 0) -> Iterator[Columns]:
        """The rows from `start` on, at most `size` at a time."""
        if self._top and not start and not self._has_runs:
            yield from self._top.batches(self._root, [], size)
            return
        for skip in range(start, self.count(), size):
            count = min(size, self.count() - skip)
            yield (
                self._top.window(self._root, skip, count)[0]
                if self._top and self.is_whole
                else self.rows(range(skip, skip + count))
            )

    def halves(self) -> Iterator[Halves]:
        """All the rows. Those of a cut diagram come in batches, and have empty tails."""
        if not self.is_whole:
            for columns in self.batches(_SUFFIX_ROWS):
                ones = np.ones(len(columns[0]), np.int64)
                yield Halves(columns, ones, [], ones - 1)
        elif self._top and self.count():
            yield self._top.halves(self._root)

    def rows(self, ranks: Sequence[int] | np.ndarray) -> Columns:
        """The rows at these positions, each within the count."""
        if not self._top or not len(ranks):
            return [np.zeros(0, np.int64)] * self._width
        return self._top.unrank(self._root.repeat(len(ranks)), np.array(ranks, self._top.counts[0].dtype))
