from itertools import combinations, product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tilesat import LimitError
from tilesat.solver import boxes as module
from tilesat.solver.boxes import Boxes, Intervals, Overlap, PointTable

VALUES = range(-1, 5)
sets = st.frozensets(st.sampled_from(VALUES))
unions = st.integers(1, 3).flatmap(lambda fields: st.lists(st.tuples(*[sets] * fields), min_size=1, max_size=6))


def build(sides):
    return Boxes([Intervals.of(*side) for side in box] for box in sides)


def span(start, stop):
    return Intervals([(start, stop)])


@given(sets, sets, st.integers(-3, 7))
def test_intervals_behave_as_sets(left, right, value):
    a, b = Intervals.of(*left), Intervals.of(*right)
    assert (list(a), a.size, bool(a), value in a) == (sorted(left), len(left), bool(left), value in left)
    assert a & b == Intervals.of(*left & right)
    assert a - b == Intervals.of(*left - right)
    assert a.first_outside(b) == min(left - right, default=None)
    if left:
        assert a.nearest(value) == min(sorted(left), key=lambda member: abs(member - value))


@given(unions)
def test_count_rank_and_membership_agree_with_listing(sides):
    union, points = build(sides), sorted({point for box in sides for point in product(*box)})
    assert union.count() == len(points)
    assert [union.point(rank) for rank in range(len(points))] == points
    assert union.points(reversed(range(0, len(points), 2))) == points[::2]
    for point in product(VALUES[::2], repeat=union.fields):
        assert union.containing(point) == [i for i, box in enumerate(sides) if point in set(product(*box))]
    with pytest.raises(IndexError):
        union.point(len(points))


@given(unions)
def test_overlaps_are_the_pairs_that_share_a_point(sides):
    points = [set(product(*box)) for box in sides]
    shared = {(i, j): points[i] & points[j] for i, j in combinations(range(len(sides)), 2)}
    expected = [Overlap(*pair, min(common), len(common)) for pair, common in shared.items() if common]
    assert sorted(build(sides).overlaps()) == expected


@given(unions, st.tuples(*[st.integers(-2, 6)] * 3))
def test_boxes_come_by_fields_changed_then_by_distance(sides, sought):
    sought = sought[: len(sides[0])]

    def distance(point):
        gaps = [abs(a - b) for a, b in zip(point, sought, strict=True)]
        return sum(map(bool, gaps)), sum(gaps)

    found = list(build(sides).nearest(sought))
    assert [distance(near.point) for near in found] == sorted(min(map(distance, product(*b))) for b in sides if all(b))
    assert all(near.point in set(product(*sides[near.box])) for near in found)


def test_huge_sides_are_never_listed():
    side = 2**60
    union = Boxes([[span(0, side), span(0, side)], [span(side - 1, side + 1), span(5, 7)]])
    assert union.count() == side**2 + 2  # half of the second box's four points lie in the first
    assert list(union.overlaps()) == [Overlap(0, 1, (side - 1, 5), 2)]
    assert union.point(side**2 + 1) == (side, 6)


def test_a_tangled_union_is_refused_at_its_budget(monkeypatch):
    monkeypatch.setattr(module, "MAX_COUNTING_STEPS", 1000)
    union = Boxes([span(0, 1 if field % 12 == box else 2) for field in range(24)] for box in range(12))
    with pytest.raises(LimitError, match="overlap"):
        union.count()


def test_no_boxes_hold_nothing():
    union = Boxes([])
    assert (union.count(), list(union.overlaps()), union.containing((1,)), list(union.nearest((1,)))) == (0, [], [], [])


def test_a_table_finds_equal_and_near_rows():
    table = PointTable([("f16", (128, 64), 2), ("f32", (128, 64), 3), ("f16", (128, 64), 2), ("s8", (64, 64), 3)])
    assert table.find(("f16", (128, 64), 2)) == [0, 2]
    assert table.find(("f64", (128, 64), 2)) == []
    assert table.duplicates() == [[0, 2]]
    assert table.nearest(("f32", (64, 64), 3), 3) == [1, 3, 0]
    assert PointTable([]).find(("f16",)) == PointTable([]).nearest(("f16",)) == []
