"""A model whose states never merge is counted in pieces, in memory that does not grow with the space."""

import random
import tracemalloc

import numpy as np
import pytest

import tilesat
from tilesat.solver.engines import diagram, tally


@pytest.fixture(autouse=True)
def little_room_for_joins(monkeypatch):
    monkeypatch.setattr(tally, "ROOM", 2**16)
    monkeypatch.setattr(tally, "_MOST_CHOOSING", 10**8)


def count_and_peak(model):
    space = tilesat.space(model)
    tracemalloc.start()
    try:
        return space.count(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_union_of_boxes_is_counted_within_the_budget(monkeypatch):
    monkeypatch.setattr(diagram, "LAYER_CELLS", 2**16)
    generator, model, points = random.Random(0), tilesat.Model(), np.arange(2**20)
    flags = [model.choose(f"x{bit}", [False, True]) for bit in range(20)]
    boxes = [{bit: generator.randrange(2) for bit in generator.sample(range(20), 7)} for _ in range(60)]
    model.require("union", tilesat.any_of(tilesat.all_of(flags[b] == v for b, v in box.items()) for box in boxes))
    inside = [points & sum(1 << b for b in box) == sum(v << b for b, v in box.items()) for box in boxes]
    count, peak = count_and_peak(model)
    assert count == np.any(inside, axis=0).sum()
    assert peak < 200 * diagram.LAYER_CELLS


def test_wide_numbers_count_against_the_budget(monkeypatch):
    monkeypatch.setattr(diagram, "LAYER_CELLS", 2**14)
    generator, model = random.Random(0), tilesat.Model()
    digits = [model.choose(f"x{place}", range(4)) for place in range(7)]
    for rule in range(11):  # an odd number is a multiple of no even one, so every point passes
        model.require(f"r{rule}", (sum(x * 2 * generator.randrange(2**70) for x in digits) + 1) % 2**30 != 0)
    count, peak = count_and_peak(model)
    assert count == 4**7
    assert peak < 200 * diagram.LAYER_CELLS
