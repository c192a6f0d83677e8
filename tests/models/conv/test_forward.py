"""`conv2d` and `conv3d`: the vendor's tilings, each rule, and the search."""

import random

import pytest

import tilesat
from tests.models.conv.test_forward_replay import SMALL, small_problem
from tests.models.test_one_legal import check_agreement
from tilesat.models.conv import forward_cost

LAYER = {"x_shape": [8, 64, 28, 28], "filter_shape": [128, 64, 3, 3], "pad": 1}


@pytest.fixture(scope="module")
def rows(reference):
    return reference("vendor-tests/conv.jsonl")


def space_of(row):
    return tilesat.space(row["op"], chip=row["chip"], **row["problem"])


def broken(space, tiling):
    return {violation.rule for violation in space.verify(tiling, repair=False).violations}


def test_the_vendors_tilings_are_legal_but_for_three_that_overflow(rows):
    verdicts = [space_of(row).verify(row["tiling"], repair=False) for row in rows]
    faults = {
        row["source"]["test"]: [violation.rule for violation in verdict.violations]
        for row, verdict in zip(rows, verdicts, strict=True)
        if not verdict.legal
    }
    assert faults == {"bank: entry 33": ["l0c"], "bank: entry 37": ["l0a"], "bank: entry 39": ["l0a"]}
    assert sum(verdict.legal is True for verdict in verdicts) == 434


def test_the_optimum_costs_no_more_than_the_vendors_tiling(rows):
    for row in rows[::60]:
        space = space_of(row)
        result = space.solve()
        assert result.status == "optimal"
        assert result.solutions[0].cost.cycles <= space.verify(row["tiling"]).cost.cycles


def through_l1(problem, tiling):
    return tiling["kBL1"] > 0


def flat(problem, tiling):
    return not tiling["hw_mode"]


# The rule, the chip, which of the vendor's tilings to start from, the field, and its new value from the old one.
BREAKS = [
    ("l0a", "910", flat, "mL0", lambda old: 2 * old),
    ("l0b", "910", lambda p, t: t["nL0"] >= 128 and not through_l1(p, t), "nL0", lambda old: 2 * old),
    ("l0c", "910", lambda p, t: not t["pBufferFlag"] & 4, "pBufferFlag", lambda old: old | 4),
    ("l1", "910", lambda p, t: not t["al1FullLoad"], "mAL1", lambda old: 64 * old),
    ("bt", "910", lambda p, t: p["bias"] and not through_l1(p, t), "nL0", lambda old: 272),
    ("cores", "910", flat, "batchDim", lambda old: 25),
    ("align", "910", lambda p, t: t["al1FullLoad"], "mL0", lambda old: old - 1),
    ("align", "950", lambda p, t: t["mL0"] % 16, "mL0", lambda old: old - 1),
    ("limits", "950", flat, "kL0", lambda old: 4096),
    ("limits", "950", flat, "kAL1", lambda old: 65536),
    ("domain", "910", flat, "pBufferFlag", lambda old: 32),
    ("domain", "910", through_l1, "kBL1", lambda old: 0),
    ("k-slices", "910", lambda p, t: p["filter_shape"][-1] == 3, "kAL1", lambda old: old + 16),
    ("k-slices", "910", lambda p, t: t["al1FullLoad"], "kAL1", lambda old: 2 * old),
    ("k-slices", "950", lambda p, t: p["filter_shape"][-1] == 3, "kBL1", lambda old: old - 16),
    ("k-nest", "910", flat, "kL0", lambda old: old + 16),
    ("k-nest", "950", flat, "kL0", lambda old: old + 32),
    ("m-nest", "910", lambda p, t: not t["al1FullLoad"], "mAL1", lambda old: old - 16),
    ("n-nest", "910", lambda p, t: through_l1(p, t) and not t["bl1FullLoad"], "nBL1", lambda old: old - 8),
    ("a-full", "910", lambda p, t: t["pBufferFlag"] & 8, "al1FullLoad", lambda old: 1),
    ("b-full", "910", lambda p, t: t["pBufferFlag"] & 16, "bl1FullLoad", lambda old: 1),
    ("bypass", "910", through_l1, "bl1BypassFlag", lambda old: 1),
    ("bypass", "950", flat, "bl1BypassFlag", lambda old: 1),
    ("modes", "910", lambda p, t: t["hw_mode"], "hoL1", lambda old: 2),
    ("modes", "910", lambda p, t: t["enlarge"] > 1, "enlarge", lambda old: old - 1),
    ("modes", "910", lambda p, t: p["groups"] > 1, "hw_mode", lambda old: 1),
    ("modes", "950", lambda p, t: p["x_shape"][1] > 4, "c04", lambda old: 1),
    ("modes", "950", lambda p, t: t["innerBatch"] > 1, "hw_mode", lambda old: 1),
    ("modes", "950", lambda p, t: t["hoL0"] > 1, "hw_mode", lambda old: 0),
]


@pytest.mark.parametrize(("rule", "chip", "suits", "field", "change"), BREAKS)
def test_one_changed_field_breaks_the_rule(rule, chip, suits, field, change, rows):
    suited = [row for row in rows if chip in row["chip"] and suits(row["problem"], row["tiling"])]
    for row in suited[:20]:
        space, tiling = space_of(row), row["tiling"]
        if rule in broken(space, tiling | {field: change(tiling[field])}) and not broken(space, tiling):
            return
    pytest.fail(f"no change of {field} broke {rule}")


def test_each_rule_of_legality_has_such_a_test():
    rules = tilesat.space("conv2d", **LAYER, bias=True).model.rules("legal")
    assert {rule.name for rule in rules} - {case[0] for case in BREAKS} == {"type", "tile-in-l1", "c04-depth"}


def test_the_vendors_conventions_only_warn():
    space = tilesat.space("conv2d", rules="vendor", **LAYER)
    for change, rule in ({"nDim": 3}, "even-n"), ({"batchDim": 9}, "no-idle-core"):
        verdict = space.verify(change)
        assert verdict.legal and rule in [warning.rule for warning in verdict.warnings]


@pytest.mark.parametrize(
    ("op", "problem", "fields", "gap"),
    [
        ("conv2d", LAYER, {"hw_mode": 1, "mDim": 1, "hoL0": 4, "hoL1": 2, "al1FullLoad": 0}, "tile-in-l1"),
        ("conv3d", {"x_shape": [1, 3, 8, 8, 8], "filter_shape": [16, 3, 3, 3, 3]}, {"c04": 1}, "c04-depth"),
    ],
)
def test_what_the_source_leaves_open_is_not_judged(op, problem, fields, gap):
    verdict = tilesat.space(op, chip="950PR", **problem).verify(fields)
    assert (verdict.legal, [found.rule for found in verdict.uncovered]) == (None, [gap])


@pytest.mark.parametrize("chip", ["Ascend910B3", "Ascend950PR_9589"])
@pytest.mark.parametrize("seed", range(4))
def test_the_default_rules_keep_the_optimum(chip, seed):
    op, problem = small_problem(random.Random(seed), "950" in chip)
    spaces = [
        tilesat.space(op, chip=tilesat.chip(chip, **SMALL), rules=rules, **problem) for rules in ("default", "legal")
    ]
    default, legal = (space.solve() for space in spaces)
    assert (default.status, default.solutions[0].cost.cycles) == (legal.status, legal.solutions[0].cost.cycles)


@pytest.mark.parametrize("seed", range(3))
def test_every_question_agrees_with_verify_on_the_950(seed):
    rng = random.Random(seed)
    op, problem = small_problem(rng, True)
    assert check_agreement(tilesat.space(op, chip=tilesat.chip("950PR", **SMALL), **problem), rng)


@pytest.mark.parametrize("chip", ["Ascend910B3", "Ascend950PR_9589"])
@pytest.mark.parametrize("layer", [LAYER, LAYER | {"filter_shape": [96, 4, 3, 3], "groups": 16, "stride": 2}])
def test_the_even_share_changes_no_cost(chip, layer, monkeypatch):
    def cycles(tilings):
        return [row.cycles for row in tilesat.space("conv2d", chip=chip, **layer).verify_table(tilings)]

    space = tilesat.space("conv2d", chip=chip, **layer)
    tilings = space.sample(300, seed=0) + [solution.tiling for solution in space.solve(top=20).solutions]
    with_bound = cycles(tilings)
    monkeypatch.setattr(forward_cost, "even_share", lambda *_: 0)
    assert cycles(tilings) == with_bound


def test_conv2d_is_conv3d_with_one_plane():
    planar = tilesat.space("conv2d", **LAYER).solve()
    solid = tilesat.space("conv3d", x_shape=[8, 64, 1, 28, 28], filter_shape=[128, 64, 1, 3, 3], pad=[0, 1, 1]).solve()
    assert planar.solutions == solid.solutions
    assert any("Conv3DV2 at a depth of 1" in note for note in planar.notes)


@pytest.mark.parametrize("op", ["conv3d", "conv3d-backprop-input", "conv3d-backprop-filter"])
def test_hf32_speeds_up_float32_and_is_noted_as_unused_for_other_types(op):
    def solved(**more):
        return tilesat.space(op, x_shape=[8, 64, 4, 16, 16], filter_shape=[64, 64, 3, 3, 3], **more).solve()

    def is_noted(result):
        return any("hf32 changes nothing" in note for note in result.notes)

    narrow, wide = solved(dtype="bf16", hf32=True), solved(dtype="fp32", hf32=True)
    assert (is_noted(narrow), is_noted(wide)) == (True, False)
    assert narrow.solutions == solved(dtype="bf16").solutions
    assert wide.lower_bound < solved(dtype="fp32").lower_bound


def test_the_cache_changes_the_cost_and_not_the_count():
    spaces = [tilesat.space("conv2d", **LAYER, cache=cache) for cache in ("warm", "weights", "cold")]
    warm, weights, cold = (space.solve().solutions[0].cost.terms["hbm"] for space in spaces)
    assert warm == 0 < weights < cold and len({space.count() for space in spaces}) == 1


def test_a_tiling_is_proved_for_all_batches_and_heights_at_once(cli):
    tiling = tilesat.space("conv2d", **LAYER).fix(al1FullLoad=0, mL0=64, mAL1=64, hw_mode=0).solve().solutions[0].tiling
    rule = ",".join(f"{name}={value}" for name, value in tiling.items())
    problem = "x_shape=1..1000000,64,3..100000,28", "filter_shape=128,64,3,3", "pad=1"
    assert cli("prove", "conv2d", *problem, "--tiling", rule, "--json").json["status"] == "proved"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"stride": 64}, "the stride along H is 64"),
        ({"pad": [0, 256]}, "the pad along W is 256"),
        ({"dilation": 256}, "the dilation along H is 256"),
        ({"x_shape": [1, 64, 99, 99], "filter_shape": [8, 64, 64, 64]}, "Kh x Kw is 65536"),
        ({"groups": 2}, "x_shape is N, Ci, H, W"),
        ({"x_shape": [8, 64, 1, 28, 28]}, "4 numbers"),
        ({"dtype": "int8"}, "only on the 950"),
    ],
)
def test_a_problem_past_a_limit_is_refused(change, message):
    with pytest.raises(tilesat.InputError, match=message):
        tilesat.space("conv2d", **(LAYER | change))
