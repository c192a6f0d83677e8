"""The matmul model against the tilings that the vendor's host tests expect, and the answers of its library."""

import functools
import random
from collections import Counter

import pytest

import tilesat
from tests.models.matmul.vendor_rows import is_quantised, read


@pytest.fixture(scope="module")
def cases(reference):
    rows = [row for row in reference("vendor-tests/tests.jsonl") if "vector-only" not in row["gaps"]]
    return [(row, *read(row)) for row in rows]


@functools.cache
def broken(space, **tiling):
    return [violation.rule for violation in space.verify(tiling, repair=False).violations]


def test_all_are_legal_but_the_three_that_overflow(cases):
    faults = [broken(space, **tiling) for _, space, tiling in cases]
    assert (faults.count([]), list(filter(None, faults))) == (313, [["l1"], ["l0b"], ["l0c"]])


def test_the_result_passes_through_ub_where_the_vendors_does_and_in_as_many_rows(cases):
    compared = 0
    for row, space, tiling in cases:
        if is_quantised(row):
            assert ("ub" in space.model.pools) == ("vector-epilogue" in row["unmodelled"]), row["source"]
        if "ubCalcM" in tiling:
            rest = {name: value for name, value in tiling.items() if name != "ubCalcM"}
            assert space.verify(rest, repair=False).tiling["ubCalcM"] == tiling["ubCalcM"], row["source"]
            compared += 1
    assert compared == 117


def test_the_optimum_of_each_sort_of_problem_costs_no_more_than_the_vendors_tiling(cases):
    sorts = {}
    for _, space, tiling in random.Random(0).sample(cases, len(cases)):
        p = space.instance.problem
        if not broken(space, **tiling):
            sorts[p.kernel, p.resident, p.b_scale in ("mx", "block"), "ub" in space.model.pools] = space, tiling
    for space, tiling in sorts.values():
        result = space.solve(time_limit=60)
        assert result.status == "optimal"
        assert result.solutions[0].cost.cycles <= space.verify(tiling).cost.cycles


# The rule, the sort of problem whose tiling to start from, the field, and its new value from the old one.
BREAKS = [
    ("ub", {"scale_a": "none", "kernel": "plain", "m": 1024, "n": 11264}, "ubCalcM", lambda x: x + 1),
    ("ub", {"epilogue": "tile"}, "ubCalcN", lambda x: 64 * x),
    ("ub-tile", {"scale_a": "token", "kernel": "api"}, "ubCalcN", lambda x: x + 1),
    ("depth-a", {"kernel": "sliding", "resident": "none"}, "depthA1", lambda x: 5 * x),
    ("depth-b", {"kernel": "stream_k"}, "depthB1", lambda x: x // 2),
    ("ring", {"kernel": "stream_k"}, "depthB1", lambda x: 2 * x),
    ("resident-panel", {"resident": "b", "kernel": "plain"}, "baseN", lambda x: 16),
    ("tail-split", {"kernel": "sliding", "m": 10256}, "mTailCnt", lambda x: 64),
    ("stream-tail", {"kernel": "stream_k"}, "singleCoreK", lambda x: x // 2),
    ("stream-slice", {"kernel": "stream_k", "scale_a": "mx"}, "singleCoreK", lambda x: x + 32),
    ("batches", {"kernel": "batched"}, "batchL1", lambda x: 10**4),
    ("batches", {"kernel": "batched", "m": 47}, "baseM", lambda x: 32),
    ("mx-k", {"scale_a": "mx", "dtype": "float8_e4m3fn"}, "baseK", lambda x: 32),
    ("mx-l0", {"scale_a": "mx"}, "baseK", lambda x: 64 * x),
    ("mx-step", {"scale_a": "mx", "resident": "none"}, "scaleKL1", lambda x: 32),
    ("block-tile", {"scale_b": "block"}, "baseK", lambda x: 64),
    ("l1", {"resident": "a", "kernel": "sliding", "m": 403}, "depthB1", lambda x: 4 * x),
    ("l1", {"resident": "b", "kernel": "plain"}, "depthA1", lambda x: 16 * x),
    ("l1", {"scale_a": "mx", "resident": "none"}, "scaleKL1", lambda x: 2**20),
    ("l1", {"kernel": "batched"}, "batchL1", lambda x: 10**4),
    ("l0a", {"kernel": "batched", "m": 47}, "batchL0", lambda x: 64),
    ("ub", {"scale_b": "block"}, "baseM", lambda x: 4 * x),
]


@pytest.mark.parametrize(("rule", "sort", "field", "change"), BREAKS)
def test_one_changed_field_breaks_the_rule(cases, rule, sort, field, change):
    of_sort = (case for case in cases if sort.items() <= dict(case[1].instance.problem).items())
    _, space, tiling = next(case for case in of_sort if field in case[2] and not broken(case[1], **case[2]))
    assert rule in broken(space, **tiling | {field: change(tiling[field])})


# No test of the vendor's holds a weight-only tiling. 512 x 40 is the piece that its host code picks on an A2.
CONVERTED = {"dtype_b": "int8", "scale_b": "group", "group_size": 64, "trans_b": True}, {"vecK": 512, "vecN": 40}
EXPANDED = {"dtype_b": "int8", "scale_b": "group", "group_size": 128, "dequant": "expand"}, {"baseK": 128}
WEIGHT_BREAKS = [
    ("ub", *CONVERTED, {"vecN": 80}),
    ("vec-align", *CONVERTED, {"vecK": 16}),
    ("vec-group", *CONVERTED, {"vecK": 480}),
    ("group-k", *EXPANDED, {"baseK": 256}),
]


@pytest.mark.parametrize(("rule", "types", "pick", "change"), WEIGHT_BREAKS)
def test_one_changed_field_of_a_weight_only_pick_breaks_the_rule(rule, types, pick, change):
    space = tilesat.space("matmul", m=16, n=1024, k=1024, **types)
    verdict = space.verify({"baseM": 16, "baseN": 128, "baseK": 128} | pick)
    assert verdict.legal
    assert rule in broken(space, **verdict.tiling | change)


def test_each_rule_of_a_serving_kind_or_stage_has_such_a_test():
    """No vendor tiling cuts a last wave beside a resident input, so `test_stages.py` breaks `tail-panel`."""
    op = tilesat.operator("matmul")

    def rules(variants):
        spaces = (tilesat.space("matmul", **dict(op.example) | dict(variant)) for variant in variants)
        return {rule.name for space in spaces for rule in space.model.rules("legal")}

    serving = rules([*op.variants[4:], {"chip": "950", "resident": "a", "m": 32}]) - rules(op.variants[:4])
    assert serving - {case[0] for case in (*BREAKS, *WEIGHT_BREAKS)} == {"tail-panel"}


def test_the_librarys_answers_break_only_the_rules_that_the_manual_explains(reference):
    causes = Counter()
    for row in reference("vendor-tests/library.jsonl"):
        space = tilesat.space("matmul", chip=tilesat.chip(row["chip"], cube_cores=row["cores"]), **row["problem"])
        rules = broken(space, **row["tiling"])
        causes[rules[-1] if rules else "legal"] += 1
    assert causes == {"legal": 456, "align-nz": 16, "align-k": 5, "l0b": 1}
