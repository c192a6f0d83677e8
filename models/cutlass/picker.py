"""`KernelPicker`: the best GEMM kernels of a new problem size, in microseconds.

Legality and the time of one K step do not depend on the sizes, except through the alignments that they allow and the
few blocks that share an SM. So the space is listed once, and for each threadblock shape only the variant with the
quickest step is kept. A query then evaluates the outer formula of the model's cost on that short list.
"""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tilesat.core.space import Space
from tilesat.models.cutlass.cost import HIDING_WARPS, memory_cycles
from tilesat.models.cutlass.gemm import OPERATOR, USUAL_SLICES, memory_bits, widest_access
from tilesat.schemas.errors import InputError
from tilesat.schemas.problems.cutlass import SPLIT_K_MODES
from tilesat.schemas.terms import Tiling
from tilesat.solver.expr.expression import Expr, term
from tilesat.solver.expr.graph import Graph
from tilesat.solver.fields import Domain
from tilesat.solver.program import Program
from tilesat.solver.queries.evaluation import evaluate_columns
from tilesat.solver.queries.listing import Rows

MAX_EXTENT = 500_000  # below it, every kernel's grid can launch and every cost is exact as a double
_CACHED_CELLS = 2**15
_BLOCK = [f"threadblock_shape_{axis}" for axis in "mnk"]


class Pick(NamedTuple):
    """A kernel with its modelled cost. `Space.verify` takes its tiling."""

    tiling: Tiling
    cycles: int
    time_us: float


def _size_free_program(space: Space, widest: Sequence[int]) -> Program:
    """The usual shapes under the rules that no size changes, for problems that allow these widths of A, B and C."""
    model = space.model
    if space.rules == "legal":
        kept_rules = [*model.rules("legal"), *(rule for rule in model.rules() if rule.name == "usual-shape")]
    else:
        kept_rules = model.rules("usual")
    rules = [rule for rule in (*kept_rules, *space.narrowing) if rule.name != "grid"]
    given = {f"widest_{name}": width for name, width in zip("ABC", widest, strict=True)}
    return Program(model, rules, given=given, domains={"split_k_slices": Domain([1, 2])})  # 2 means many


class _Shortlist:
    """The best variant of each threadblock shape, for each way to split K and each number of blocks on an SM."""

    def __init__(self, space: Space, widest: Sequence[int]) -> None:
        model = space.model
        self._sms = space.instance.chip.sms
        program = _size_free_program(space, widest)
        rows = Rows(model, program)
        listed = list(map(np.concatenate, zip(*rows.diagram.batches(2**18), strict=True)))
        self.size = 0
        if not listed:
            return
        columns = dict(zip(program.domains, listed, strict=True))
        queues = {"blocks_per_sm": np.arange(1, HIDING_WARPS + 1)[:, None]}
        wanted = [Expr.named("step"), Expr.named("store"), *model.ties[1:]]
        step, store, *ties = evaluate_columns(model, wanted, columns | queues)
        count = len(listed[0])
        by_tie = np.lexsort([np.arange(count), *(np.broadcast_to(tie, count) for tie in reversed(ties))])
        shapes, shape_of = np.unique(np.stack([columns[name] for name in _BLOCK]), axis=1, return_inverse=True)
        # A way to split K is twice the mode's code, plus 1 if there are several slices.
        ways, way_of = np.unique(columns["split_k_mode"] * 2 + (columns["split_k_slices"] > 1), return_inverse=True)

        # A variant's place among the ties is the fraction of its step, so that one minimum settles both.
        scale = 2 ** (count.bit_length() + 1)
        objective = np.broadcast_to(step, (HIDING_WARPS, count)) + np.argsort(by_tie) / scale
        least = np.full((len(ways), shapes.shape[1], HIDING_WARPS), np.inf)
        np.minimum.at(least, (way_of, shape_of), objective.T)
        stores = np.full(least.shape[:2], np.inf)
        stores[way_of, shape_of] = store
        fractions, steps = np.modf(least)
        places, variant_of = np.unique(fractions, return_inverse=True)
        kept = by_tie[(places * scale).astype(np.intp)]
        self.tilings = rows.tilings([column[kept] for column in listed])
        self._lay_out(shapes, ways, steps, stores, variant_of.reshape(least.shape))

    def _lay_out(
        self, shapes: np.ndarray, ways: np.ndarray, steps: np.ndarray, stores: np.ndarray, variants: np.ndarray
    ) -> None:
        """One row for each number of slices of each way that is ever best, and one column for each shape."""

        def is_beaten(way: int) -> bool:
            rivals = [earlier for earlier in range(way) if ways[earlier] % 2 == ways[way] % 2]
            return any((steps[rival] <= steps[way]).all() and (stores[rival] <= stores[way]).all() for rival in rivals)

        splits = [
            (way, count)
            for way in range(len(ways))
            if not is_beaten(way)
            for count in (USUAL_SLICES[1:] if ways[way] % 2 else USUAL_SLICES[:1])
        ]
        way_of = [way for way, _ in splits]
        self.slices = [count for _, count in splits]
        self._extents = shapes[:2].astype(float)
        self._slices = np.array(self.slices, float)[:, None]
        self._depths = self._slices * shapes[2]
        # The rows of parallel split-K come last, and its last slice takes the steps that the others leave.
        self._first_parallel = sum(SPLIT_K_MODES[ways[way] // 2] != "parallel" for way in way_of)
        self._block_depths = shapes[2].astype(float)
        self._steps, self._stores = steps[way_of].ravel(), stores[way_of]
        self._variants = variants[way_of].ravel()
        self._ties = self._variants / 2 ** (len(self.tilings).bit_length() + 1)  # below a half, so never rounded up
        self._starts = np.arange(self._depths.size).reshape(self._depths.shape) * float(HIDING_WARPS) - 1
        self.size = self._depths.size

    def best(self, sizes: np.ndarray, top: int) -> Iterable[tuple[list[float], list[int], list[int]]]:
        """For each row of `sizes`, the cycles on the SMs, the variants and the splits of its best shapes."""
        # The arrays have the axes problem, split and shape, and are updated in place for speed.
        tiles = np.ceil(sizes[:, :2, None] / self._extents)
        queue = (tiles[:, :1] * tiles[:, 1:]) * self._slices
        queue /= self._sms
        np.ceil(queue, out=queue)
        cells = (np.minimum(queue, HIDING_WARPS) + self._starts).astype(np.intp)
        cycles = np.ceil(sizes[:, 2:, None] / self._depths)
        first = self._first_parallel
        if first < len(self.slices):
            others = (self._slices[first:] - 1) * np.floor(sizes[:, 2:, None] / self._depths[first:])
            cycles[:, first:] = np.ceil(sizes[:, 2:, None] / self._block_depths) - others
        # So far `cycles` counts steps along K. It now becomes queue * ((steps + 1) * step + store), as in cost.py.
        cycles += 1
        cycles *= self._steps.take(cells)
        cycles += self._stores
        cycles *= queue
        cycles += self._ties.take(cells)
        problems = np.arange(len(sizes))[:, None]
        shapes = cycles.min(axis=1).argsort(axis=1)[:, :top]
        splits = cycles[problems, :, shapes].argmin(axis=2)
        chosen = problems, splits, shapes
        return zip(cycles[chosen].tolist(), self._variants.take(cells[chosen]).tolist(), splits.tolist(), strict=True)


class KernelPicker:
    """Picks kernels for any m, n and k, with the types, layouts, GPU, rules and cost of a `cutlass-gemm` space.

    Each pick has a different threadblock shape, with the warps, stages, alignments and slices that suit it best. The
    picks keep to the usual shapes, so the first is what `solve` gives with `rules="usual"`. The first problem to allow
    a new set of alignments takes longer, to list the space.
    """

    def __init__(self, space: Space) -> None:
        if space.operator.name != OPERATOR.name:
            raise InputError(f"kernels are picked from a space of {OPERATOR.name}, not of {space.operator.name}")
        p = self._problem = space.instance.problem
        if p.lda or p.ldb or p.ldc:
            raise InputError("kernels are picked for packed matrices: leave out lda, ldb and ldc, or use solve")
        _refuse_sized_conditions(space)
        self._space, self._gpu = space, space.instance.chip
        self._shortlists: dict[tuple[int, ...], _Shortlist] = {}
        roomy = p.model_copy(update=dict.fromkeys("mnk", 2**10))
        self._widest = [
            min(widest_access(roomy, name), space.model.variables[f"alignment_{name}"].domain.values[-1])
            for name in "ABC"
        ]
        # With each size replaced by its position, `storage` says which of m, n and k is contiguous.
        numbered = p.model_copy(update={"m": 0, "n": 1, "k": 2})
        self._contiguous = operator.itemgetter(*(numbered.storage(name)[0] for name in "ABC"))

    def pick(self, m: int, n: int, k: int, top: int = 8) -> list[Pick]:
        """The `top` cheapest kernels of different threadblock shapes; none if no kernel is legal."""
        return self.pick_many([(m, n, k)], top)[0]

    def pick_many(self, sizes: Iterable[Sequence[int]], top: int = 8) -> list[list[Pick]]:
        """The picks of each `(m, n, k)`."""
        if not isinstance(top, int) or top < 1:
            raise InputError(f"top must be a whole number of at least 1, not {top!r}")
        problems = list(map(_read_sizes, sizes))
        by_alignments: dict[tuple[int, ...], list[int]] = {}
        for number, problem in enumerate(problems):
            by_alignments.setdefault(tuple(map(math.gcd, self._contiguous(problem), self._widest)), []).append(number)
        picks: list[list[Pick]] = [[] for _ in problems]
        for widest, numbers in by_alignments.items():
            if widest not in self._shortlists:
                self._shortlists[widest] = _Shortlist(self._space, widest)
            shortlist = self._shortlists[widest]
            if not shortlist.size:
                continue
            at_once = max(_CACHED_CELLS // shortlist.size, 1)
            for start in range(0, len(numbers), at_once):
                part = numbers[start : start + at_once]
                for number, found in zip(part, self._picks(shortlist, [problems[i] for i in part], top), strict=True):
                    picks[number] = found
        return picks

    def _picks(self, shortlist: _Shortlist, problems: list[tuple[int, int, int]], top: int) -> Iterable[list[Pick]]:
        sizes = np.array(problems, float)
        best = shortlist.best(sizes if self._problem.layout_C == "row" else sizes[:, [1, 0, 2]], top)
        tilings, slices, mhz = shortlist.tilings, shortlist.slices, self._gpu.freq_mhz
        for problem, found in zip(problems, best, strict=True):
            floor = memory_cycles(self._gpu, memory_bits(self._problem, *problem))
            picks = []
            for busy, variant, split in zip(*found, strict=True):
                tiling = tilings[variant].copy()
                cycles = int(busy) if busy > floor else floor
                tiling["split_k_slices"] = slices[split]
                picks.append(Pick(tiling, cycles, cycles / mhz))
            yield picks


def _read_sizes(sizes: Sequence[int]) -> tuple[int, int, int]:
    try:
        m, n, k = map(operator.index, sizes)
    except (TypeError, ValueError):
        raise InputError(f"a problem is three whole numbers, m, n and k, not {str(sizes)[:60]}") from None
    if not (0 < m <= MAX_EXTENT and 0 < n <= MAX_EXTENT and 0 < k <= MAX_EXTENT):
        raise InputError(f"m, n and k must be in 1..{MAX_EXTENT} to pick kernels; solve takes larger ones")
    return m, n, k


def _refuse_sized_conditions(space: Space) -> None:
    graph = Graph(space.model.formulas)
    varying = ("m", "n", "k", "split_k_slices", "widest_A", "widest_B", "widest_C")
    for name in dict.fromkeys((*varying, *space.model.variables)):
        graph.add_input(name, 0, 2**31)
    for rule in space.narrowing:
        # `inputs` has one bit for each input, and the varying ones were added first.
        if graph.holds(term(rule.condition)).inputs % 2 ** len(varying):
            raise InputError(
                f"{rule.name!r} depends on the sizes or the slices, which differ from pick to pick; "
                'to do without split-K, use fix(split_k_mode="none")'
            )
