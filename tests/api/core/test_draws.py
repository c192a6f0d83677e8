import itertools
import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet
from scipy import stats

import tilesat
from tilesat.core import draws


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(draws, "BATCH", 1000)
    monkeypatch.setattr(draws, "_MOST_REMEMBERED", 100)


def drawn(count, n, seed=0):
    return [position for batch in draws.positions(count, n, seed) for position in batch.tolist()]


@given(
    st.integers(0, 3000) | st.integers(0, 2**130) | st.sampled_from([2**62 - 1, 2**62, 2**120]), st.integers(0, 2500)
)
def test_positions_differ_and_lie_below_the_count(count, n):
    positions = drawn(count, n)
    assert len(set(positions)) == len(positions) == min(n, count)
    assert all(type(position) is int and 0 <= position < count for position in positions)
    assert positions == drawn(count, n)


@pytest.mark.parametrize("count", [2**17 + 1, 19_393_355, 2**40, 3**50])
def test_positions_and_their_neighbours_are_spread_evenly(count):
    positions = drawn(count, 20_000, seed=count)
    for digit in (lambda position: position * 10 // count, lambda position: position % 10):
        pairs = [10 * digit(one) + digit(other) for one, other in itertools.pairwise(positions)][::2]
        assert stats.chisquare(np.bincount(pairs, minlength=100)).pvalue > 1e-3


def test_each_position_is_as_likely_in_each_place():
    firsts = np.array([drawn(130, 101, seed)[:20] for seed in range(300)])
    assert stats.chisquare(np.bincount(firsts.ravel(), minlength=130)).pvalue > 1e-3
    assert stats.chisquare(np.bincount(firsts[:, 0] // 13)).pvalue > 1e-3


def test_every_form_of_a_long_sample_holds_the_same_tilings(cli, tmp_path):
    space = tilesat.space("matmul", m=64, n=64, k=64)
    tilings = space.sample(2500, seed=1)
    assert len({tuple(tiling.values()) for tiling in tilings}) == 2500
    assert space.verify_table(tilings).summary().legal
    batches = list(space.sample_batches(2500, seed=1))
    assert len(batches) >= math.ceil(2500 / draws.BATCH)
    assert pa.Table.from_batches(batches).to_pylist() == space.sample_batch(2500, seed=1).to_pylist() == tilings
    cli("sample", "matmul", "m=64", "n=64", "k=64", "-n", 2500, "--seed", 1, "-o", tmp_path / "s.parquet")
    assert parquet.read_table(tmp_path / "s.parquet").to_pylist() == tilings


def test_a_seed_may_be_an_integer_of_numpy():
    assert drawn(1000, 5, np.int64(3)) == drawn(1000, 5, 3)
