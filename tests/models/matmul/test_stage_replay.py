"""Each kind of scale, the epilogues and weight-only quantisation, against a replay on numbers."""

import random

import pytest

import tilesat
from tests.models.matmul.replay_stages import Product, replay
from tests.models.test_one_legal import check_agreement

SMALL = {"cube_cores": 4, "l1": "64KiB", "l0a": "8KiB", "l0b": "8KiB", "l0c": "16KiB", "ub": "24KiB"}
INT8 = {"dtype": "int8", "out_dtype": "bfloat16", "scale_b": "channel"}
TOKENS = INT8 | {"scale_a": "token", "epilogue": "rows"}
FLOAT_BIAS = {"bias": True, "bias_dtype": "bfloat16"}
GROUPS = {"scale_b": "group", "group_size": 64}
CONVERT, EXPAND = ({"dtype": "float16", "dequant": way, "scale_b": "channel"} for way in ("convert", "expand"))
FP8 = {"dtype": "float8_e4m3fn", "out_dtype": "bfloat16"}
# The chip, the problem, and the stage's own rules, each of which some edit must break with a wrong C or an overflow.
STAGES = {
    "A16W8": ("910B3", CONVERT | {"dtype_b": "int8"}, {"ub", "vec-align"}),
    "A16W4 in groups": ("910B3", CONVERT | GROUPS | {"dtype_b": "int4", "dtype": "bfloat16"}, {"ub", "vec-group"}),
    "A16W8 in groups on the 950": ("950", CONVERT | GROUPS | {"dtype_b": "int8"}, {"ub", "vec-align", "vec-group"}),
    "A16W8 expanded": ("910B3", EXPAND | GROUPS | {"dtype_b": "int8", "group_size": 32}, {"group-k"}),
    "A16W4 expanded": ("910B3", EXPAND | {"dtype_b": "int4"}, set()),
    "A8W4 expanded": ("910B3", EXPAND | INT8 | GROUPS | {"dtype_b": "int4"}, {"group-k"}),
    "fixpipe": ("910B3", INT8, set()),
    "short scales": ("910B3", INT8 | {"scale_dtype": "float32", "epilogue": "rows"}, {"ub"}),
    "float bias": ("910B3", INT8 | FLOAT_BIAS | {"scale_dtype": "float32", "epilogue": "rows"}, {"ub"}),
    "tokens": ("910B3", TOKENS, {"ub"}),
    "tokens and a float bias": ("910B3", TOKENS | FLOAT_BIAS, {"ub"}),
    "a whole tile": ("910B3", TOKENS | FLOAT_BIAS | {"epilogue": "tile"}, {"ub"}),
    "tokens on the 950": ("950", TOKENS, {"ub"}),
    "MX": ("950", FP8 | {"scale_a": "mx", "scale_b": "mx"}, {"mx-k", "mx-step"}),
    "blocks": ("950", FP8 | {"scale_a": "group", "scale_b": "block"}, {"block-tile"}),
}
STAGE_FIELDS = ("baseK", "vecK", "vecN", "ubCalcM", "ubCalcN", "scaleKL1", "stepKa")


def small_space(stage, trans_b, rng, kernel="waves"):
    name, types, _ = STAGES[stage]
    sizes = {"m": rng.randint(17, 40), "n": 2 * rng.randint(33, 60), "k": 2 * rng.randint(130, 200)}
    problem = {"bias": False, "trans_a": False, "trans_b": trans_b} | sizes | types
    return problem, tilesat.space("matmul", chip=tilesat.chip(name, **SMALL), kernel=kernel, **problem)


def edits(tiling, rng):
    """Each field of the stage with several other values, and some other field with one."""
    for field in [*(name for name in STAGE_FIELDS if name in tiling), rng.choice(list(tiling))]:
        old = tiling[field]
        for new in {old // 2 or 1, old + 16, 3 * old, 16 * old} if field in STAGE_FIELDS else {2 * old}:
            yield tiling | {field: new}


@pytest.mark.parametrize("stage", STAGES)
def test_a_legal_tiling_gives_the_true_product_in_the_modelled_bytes(stage):
    rng, (name, _, rules), caught = random.Random(stage), STAGES[stage], set()
    for trans_b in (False, True):
        problem, space = small_space(stage, trans_b, rng)
        product = Product(problem, seed=0)
        legal = space.fix(singleCoreM=32, singleCoreN=64).sample(2, seed=0)
        for tiling in legal:
            usage = space.verify(tiling).usage
            assert replay(product, tiling, name == "950")[1] == {memory: use.bytes for memory, use in usage.items()}
        tilings = [*legal, *edits(legal[0], rng), *edits(legal[1], rng)]
        for tiling, verdict in zip(tilings, space.verify_table(tilings), strict=True):
            c, held = replay(product, tiling, name == "950")
            is_sound = all(size <= usage[memory].capacity for memory, size in held.items()) and (c == product.c).all()
            assert is_sound or not verdict.legal, (problem, tiling)
            caught.update(() if is_sound else verdict.broken_rules)
    assert rules <= caught


@pytest.mark.parametrize("stage", ["A16W8 in groups on the 950", "A8W4 expanded", "a whole tile", "tokens on the 950"])
def test_every_question_agrees_with_verify(stage):
    """The other stages are among the operator's variants, which the test of all operators goes through."""
    rng = random.Random(stage)
    assert check_agreement(small_space(stage, rng.random() < 0.5, rng, "plain")[1], rng)
