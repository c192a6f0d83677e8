"""A bound for the kinds whose block has many tiles. It changes no cost, but lets a search drop a tile early.

A cost is the waves times the work of one, and while the block is open, bounds take the fewest waves and the smallest
block at once. Yet the busiest core never does less than an even share of all the work, which depends only on the tile.
"""

from tilesat.models.ascend.costs import Transfer
from tilesat.models.ascend.units import BLOCK_BYTES, FRACTAL
from tilesat.models.matmul import weights
from tilesat.models.matmul.pipeline import Pipeline, Side, Steps, Stretch, Workload
from tilesat.solver.expr.expression import Value, align_up, ceil_div, maximum, select


class ManyTiles(Pipeline):
    """A block has many tiles."""

    def all_waves(self) -> Stretch:
        work, share = self.one_wave(), self.even_share()
        wave, least = self.steps(work).named(self.model), self.steps(share).named(self.model, "share_")

        def total(in_a_wave: Value, in_a_share: Value) -> Value:
            return maximum(self.waves * in_a_wave, in_a_share)

        def transfer(own: Transfer, bound: Transfer) -> Transfer:
            return Transfer(total(own.cycles, bound.cycles), own.is_double_buffered)

        steps = Steps(
            load_a=transfer(wave.load_a, least.load_a),
            load_b=transfer(wave.load_b, least.load_b),
            feed=total(wave.feed, least.feed),
            cube=total(wave.cube, least.cube),
            store=transfer(wave.store, least.store),
        )
        return self.joined(steps, total(work.c_tiles, share.c_tiles))

    def even_share(self) -> Workload:
        """The least that the busiest core does in all its waves."""
        a, b, p, t = self.a, self.b, self.p, self.t
        rows, columns = self._size(a), self._size(b)
        depth = ceil_div(p.k, self.c0)
        c_tiles = self._share(self.passes * self._tiles(a) * self._tiles(b))
        sweeps_a, sweeps_b = (0 if p.keeps(own.name) else self.sweeps(own, other) for own, other in ((a, b), (b, a)))
        loads_a, loads_b = (
            self.passes * self.buffers(side) * self.k_loads(side, t.block_k, t.k_tiles) for side in (a, b)
        )
        return Workload(
            fractals=self._share(rows // FRACTAL * (columns // FRACTAL) * depth),
            instructions=self._share(self._tiles(a) * self._tiles(b) * ceil_div(p.k, t.tile_k)),
            c_tiles=c_tiles,
            written=self._share(self.passes * rows * columns * weights.partial_sums(p)),
            loads=(self._share(sweeps_a * loads_a), self._share(sweeps_b * loads_b)),
            into_l1=(
                self._share(sweeps_a * rows * depth * self.loaded(a)),
                self._share(sweeps_b * columns * depth * self.loaded(b)),
            ),
            into_l0=(
                self._share(self._tiles(b) * rows * depth * BLOCK_BYTES),
                self._share(self._tiles(a) * columns * depth * BLOCK_BYTES),
            ),
        )

    def sweeps(self, own: Side, other: Side) -> Value:
        """How often all cores together load an input into L1: `reads`, for the whole product."""
        stays = self.t.iterateOrder == (1 if own is self.a else 0)
        blocks = self.t.blocks_n if own is self.a else self.t.blocks_m
        kept = select(stays | (own.buffers == 1), blocks, self.buffers(other))
        return select(own.k_step < self.t.k_tiles, self._tiles(other), kept)

    def buffers(self, side: Side) -> Value:
        """The fewest L1 buffers along the whole of M or N."""
        return ceil_div(self._tiles(side), side.step)

    def _size(self, side: Side) -> int:
        return align_up(self.p.terms * self.p.m if side is self.a else self.p.n, FRACTAL)

    def _tiles(self, side: Side) -> Value:
        return ceil_div(self._size(side), side.base)

    def _share(self, work: Value) -> Value:
        return ceil_div(self.p.batch * work, self.cores)
