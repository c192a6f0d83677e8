"""Every engine against `itertools.product`, on random models."""

import itertools
import random

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import tilesat
from tests.solver.random_models import plain, random_model, random_models
from tilesat.solver.engines import diagram, tally

SMALL_AND_HUGE = st.one_of(random_models(), random_models(scale=2**29), random_models(scale=2**52 + 1))


def listed(batches):
    return [tuple(row.values()) for batch in batches for row in batch.to_pylist()]


def ranked(result):
    return [(solution.cost.cycles, tuple(solution.tiling.values())) for solution in result.solutions]


def check_rows(case):
    space, rows = tilesat.space(case.build()), case.rows()
    assert listed(space.batches(7)) == rows
    assert space.count() == len(rows)
    assert listed(space.batches(5, start=3, limit=11)) == rows[3:14]
    assert [tuple(space[i].values()) for i in range(0, len(rows), 37)] == rows[::37]
    drawn = [tuple(tiling.values()) for tiling in space.sample(20, seed=1)]
    assert len(set(drawn)) == min(20, len(rows))
    assert set(drawn) <= set(rows)


@settings(max_examples=300)
@given(SMALL_AND_HUGE)
@example(random_model(random.Random(2713), 2**49))  # a state's key passes 32 bits after a merge
def test_the_diagram_has_the_rows_in_order(case):
    check_rows(case)


@settings(max_examples=60)
@given(random_models(), st.sampled_from([1, 40]))
def test_a_diagram_that_is_cut_for_memory_has_the_same_rows(case, cells):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(diagram, "LAYER_CELLS", cells)
        patch.setattr(tally, "ROOM", 0)
        check_rows(case)


@settings(max_examples=400)
@given(SMALL_AND_HUGE, st.sampled_from([1, 1, 4]))
@example(random_model(random.Random(8370), 2**52 + 1), 1)  # a negative value times a constant that is no exact double
def test_branch_and_bound_finds_the_least_ranks(case, top):
    result, best = tilesat.space(case.build()).solve(top, engine="branch-and-bound"), case.ranked()[:top]
    assert ranked(result) == best
    assert (result.status, result.lower_bound) == (("optimal", best[0][0]) if best else ("infeasible", None))


@settings(max_examples=120)
@given(random_models())
def test_cp_sat_has_the_same_rows_and_ranks(case):
    space = tilesat.space(case.build())
    assert sorted(listed(space.batches(engine="cp-sat"))) == case.rows()
    assert ranked(space.solve(2, engine="cp-sat")) == case.ranked()[:2]


@settings(max_examples=150)
@given(random_models().filter(lambda case: not case.rows()), st.sampled_from(["auto", "auto", "cp-sat"]))
def test_a_conflict_is_minimal(case, engine):
    conflict = [case.rules[int(name[1:])] for name in tilesat.space(case.build()).solve(engine=engine).conflict]
    assert not case.rows(conflict)
    assert all(case.rows(conflict[:i] + conflict[i + 1 :]) for i in range(len(conflict)))


@settings(max_examples=150)
@given(SMALL_AND_HUGE)
def test_verify_judges_any_integers_one_at_a_time_and_as_a_table(case):
    space = tilesat.space(case.build())
    points = list(itertools.product([-5, 0, 3, 18], repeat=len(case.domains)))
    verdicts = space.verify_table(dict(zip(space.fields, zip(*points, strict=True), strict=True)))
    for index, point in enumerate(points):
        broken = [f"r{i}" for i, rule in enumerate(case.rules) if not plain(rule, point)]
        if plain(case.cost, point) is None and all(plain(rule, point) in (None, True) for rule in case.rules):
            broken.append("computable")
        assert (verdicts[index].broken_rules, verdicts[index].cycles) == (broken, plain(case.cost, point))
        if index % 29 == 0:
            verdict = space.verify(dict(zip(space.fields, point, strict=True)), repair=False)
            assert [violation.rule for violation in verdict.violations] == broken
            assert (verdict.cost and verdict.cost.cycles) == plain(case.cost, point)


@settings(max_examples=120)
@given(random_models(), st.data())
def test_completion_and_repair_are_the_best_by_brute_force(case, data):
    space, everything = tilesat.space(case.build()), case.ranked()
    point = [data.draw(st.sampled_from(domain)) for domain in case.domains]

    def distance(row):
        pairs = list(zip(row, point, strict=True))
        return sum(a != b for a, b in pairs), sum(abs(a - b) * 1000 // max(abs(b), 1) for a, b in pairs)

    repaired = space.repair(dict(zip(space.fields, point, strict=True)))
    nearest = min(everything, key=lambda entry: distance(entry[1]), default=None)
    assert (repaired and (repaired.cost.cycles, tuple(repaired.tiling.values()))) == nearest
    completions = [row for _, row in everything if row[0] == point[0]]
    if completions:
        verdict = space.verify({"x0": point[0]})
        assert (verdict.legal, tuple(verdict.tiling.values())) == (True, completions[0])
