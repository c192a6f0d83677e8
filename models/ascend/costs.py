"""The cost primitives: the cycles that each step of an Ascend core's pipeline takes.

Data moves from global memory into L1 (`load`) and on into L0 (`feed`). The cube unit works on it (`multiply`), and the
result goes back (`store`). `overlap` joins these steps, `waves` repeats them, and `launch` comes once. Transfers are
priced as if L2 held their data; `Costs.minimize` adds what must come from memory, which all cores share.

Every price is a time, so a device that is twice as slow has every price doubled.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tilesat.models.ascend.prices import family_of
from tilesat.models.ascend.units import LINE_BYTES
from tilesat.schemas.chips import Chip, stock_name
from tilesat.schemas.dtypes import DataType
from tilesat.schemas.problems.cache import Cache
from tilesat.solver.expr.expression import Expr, Value, ceil_div, divides, maximum, minimum, select
from tilesat.solver.model import Model

_SECTOR_BYTES = 128
_PIECES = {512: 1, 256: 2, 128: 4, 64: 8}  # into which a 512-byte line is cut, by the alignment of what is written


class Transfer(NamedTuple):
    """A load or a store, and whether its buffer has a second copy."""

    cycles: Value
    is_double_buffered: Value


class Busy(NamedTuple):
    """The cycles for which a core's two sides are busy. They run beside each other, so the longer sets the time."""

    compute: Value  # the arithmetic, with the transfers that it must wait for
    transfers: Value  # the core's path to L2

    def times(self, count: Value) -> "Busy":
        """The same work, done `count` times in a row."""
        return Busy(count * self.compute, count * self.transfers)


class Costs:
    """The primitives on one chip. Each price that is used becomes a constant of the model, for `calibrate` to fit."""

    def __init__(self, model: Model, chip: Chip) -> None:
        self.model, self.chip = model, chip
        self._family = family_of(chip)
        model.shared_constants = frozenset(self._family.prices)
        self.memory_rate = self._family.memory_rate(chip)

    def price(self, name: str) -> Value:
        """One of the chip family's prices."""
        if name not in self.model.constants:
            return self.model.constant(name, self._family.prices[name])
        return Expr.named(name)

    def read_percent(self, run: Value | None) -> Value:
        """The time of a load into L1, in percent of that at the listed rate. Short or ragged runs are expensive.

        `run` is the number of adjacent bytes that are read at a time, or None for an input that is stored in fractals.
        """
        read = self.price("READ")
        if run is None:
            return read
        unused = _by_alignment(run, {256: 0, 128: 128, 64: 192}, 224)  # mean bytes of its lines that a run leaves
        lines = read + read * unused // run
        bursts = 100 * self.price("BURST") // minimum(run, LINE_BYTES)
        ragged = select(divides(_SECTOR_BYTES, run), 0, self.price("RAGGED"))
        return lines + bursts + ragged

    def load(self, size: Value, percent: Value, *, loads: Value, is_double_buffered: Value) -> Transfer:
        """Moves `size` bytes from L2 into L1 in so many `loads`, at the `percent` that `read_percent` gives.

        A load into a second buffer is queued while the last one runs, which hides half of its latency.
        """
        latency = self.price("LATENCY") * select(is_double_buffered, 1, 2) * loads
        return Transfer(latency + ceil_div(size * percent, 100 * self.chip.rate("l2_read")), is_double_buffered)

    def feed(self, a_bytes: Value, b_bytes: Value, instructions: Value) -> Value:
        """The cycles to move the inputs of so many cube instructions from L1 into L0A and L0B."""
        a = ceil_div(a_bytes, self.chip.rate("l1_to_l0_a"))
        b = ceil_div(b_bytes, self.chip.rate("l1_to_l0_b"))
        return ceil_div((a + b) * self.price("FEED"), 100) + self.price("ISSUE") * instructions

    def multiply(self, fractals: Value, instructions: Value, dtype: DataType) -> Value:
        """The cycles of the cube unit for so many products of two fractals."""
        work = ceil_div(fractals * fractal_cycles(dtype) * self.price("CUBE"), 100)
        return work + self.price("RAMP") * instructions

    def write_percent(self, run: Value | None, *, row: int | None = None, adds: bool = False) -> Value:
        """The time of a store from L0C, in percent of that at the listed rate. Parts of lines are expensive.

        `run` is as in `read_percent`. `row` is the bytes from one row of the result to the next: unless they are whole
        lines, even a wide tile starts inside one. A store overwrites what is in memory, or `adds` to it.
        """
        pieces: Value = 1
        if run is not None:
            pieces = _by_alignment(run, _PIECES, 16)
        if run is not None and row is not None:
            pieces = maximum(pieces, _by_alignment(row, _PIECES, 8))
        percent = self.price("WRITE") * pieces
        return percent + self.price("ADD") if adds else percent

    def store(self, bits: Value, percent: Value, *, is_double_buffered: Value) -> Transfer:
        """Writes results from L0C to L2. They are counted in bits, as some types have only 4."""
        return Transfer(ceil_div(bits * percent, 8 * 100 * self.chip.rate("l2_write")), is_double_buffered)

    def memory_bytes(self, cache: Cache, *, activations: int, weights: int, outputs: int) -> int:
        """The bytes that pass between memory and L2, if each is moved once. A KV cache counts as weights."""
        everything = activations + weights + outputs
        if everything > self.chip.l2:
            return everything
        return {"warm": 0, "weights": weights, "cold": activations + weights}[cache]

    def at_memory_rate(self, size: Value, price: str = "MEMORY") -> Value:
        """The cycles in which the whole chip moves `size` bytes to or from memory, at a price in percent."""
        return ceil_div(size * self.price(price), 100 * self.memory_rate)

    def misses(self, size: Value) -> Value:
        """The cycles by which each core's loads grow when so many bytes of the whole chip's are not in L2."""
        return self.at_memory_rate(size, "MISS")

    def launch(self, *, converted_inputs: int = 0, is_library: bool = True) -> Value:
        """The cycles of a kernel that do not depend on its work, with the wait for its first data.

        `converted_inputs` counts the ND inputs of the cube. A kernel from a library has more to set up than one that
        was written for a single problem.
        """
        cycles = self.price("LAUNCH")
        if converted_inputs:
            cycles += self.price("CONVERT") * converted_inputs
        return cycles + self.price("SETUP") if is_library else cycles

    def minimize(
        self,
        busy: Busy,
        *,
        cores: Value,
        memory_bytes: int,
        once: Mapping[str, Value],
        terms: Mapping[str, Value],
        ties: Sequence[Value] = (),
    ) -> None:
        """Sets the model's cost from what its busiest core does in all waves, and `once` before or after them.

        No kernel is faster than memory delivers `memory_bytes`. The `cores` that have work start one after another,
        while memory already serves the first. `terms` are shown beside the cost.

        Of equal costs the one that keeps the core least busy wins: it has the deepest buffers, and suffers least from
        a wrong price. Then `ties` decide.
        """
        hbm = self.at_memory_rate(memory_bytes)
        wake = self.price("WAKE") * cores
        last_core = wake + maximum(busy.compute, busy.transfers + self.misses(memory_bytes))
        self.model.minimize(
            maximum(last_core, hbm) + sum(once.values()),
            terms={**terms, "hbm": hbm, "wake": wake, **once},
            ties=[busy.compute + busy.transfers, *ties],
        )

    def label(self, op: str, regime: str) -> None:
        """Calls the cost calibrated only if timings of this chip family cover the regime, and states their error."""
        is_stock = self.chip.name == stock_name(self.chip)
        self.model.error = self._family.errors.get(op, {}).get(regime) if is_stock else None
        self.model.calibrated = self.model.error is not None


def overlap(compute: Value, transfers: Sequence[Transfer]) -> Busy:
    """A transfer with double buffering runs beside the arithmetic, and any other adds to it. All share one path."""
    exposed = sum(select(transfer.is_double_buffered, 0, transfer.cycles) for transfer in transfers)
    return Busy(compute + exposed, sum(transfer.cycles for transfer in transfers))


def in_step(first: Value, second: Value, *, is_double_buffered: Value) -> Value:
    """The cycles of two units, of which one fills a buffer and the other empties it."""
    return select(is_double_buffered, maximum(first, second), first + second)


def waves(items: Value, cores: Value) -> Value:
    """How many items of work the busiest core takes, when the cores take them in turn."""
    return ceil_div(items, cores)


def fractal_cycles(dtype: DataType) -> int:
    """The cycles in which the cube unit multiplies two fractals."""
    return 2 if dtype == DataType.FLOAT32 else 1


def _by_alignment(run: Value, table: Mapping[int, int], otherwise: int) -> Value:
    """The entry of the largest size in the table that divides a run of bytes."""
    entry: Value = otherwise
    for size in sorted(table):
        entry = select(divides(size, run), table[size], entry)
    return entry
