"""The domains, conventions and bounds that shorten a matmul's search change none of its answers."""

import random

import pytest

import tilesat
from tilesat.models.matmul.even_share import ManyTiles
from tilesat.models.matmul.pipeline import Workload
from tilesat.solver.engines.best import Best, Clock, optimize
from tilesat.solver.fields import Domain
from tilesat.solver.program import Program

CHIP = tilesat.chip("910B3", cube_cores=6, l1="96KiB")
TOKENS = {"dtype": "int8", "out_dtype": "bf16", "scale_a": "token", "scale_b": "channel"}
KINDS = [
    {"kernel": "api", "dtype": "int8", "out_dtype": "int8", "scale_b": "channel"},
    {"kernel": "k_serial"},
    {"kernel": "waves", "batch": 2, "dtype_b": "int8", "scale_b": "group", "dequant": "expand", "trans_a": False},
    {"kernel": "waves", **TOKENS},
    {"kernel": "waves", "resident": "b", **TOKENS},
]


def problem_of(kind):
    rng = random.Random(str(kind))
    flags = {flag: rng.random() < 0.5 for flag in ("trans_a", "trans_b")}
    return {"m": rng.randint(50, 150), "n": rng.randint(100, 300), "k": rng.randint(20, 200)} | flags | kind


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_the_even_share_changes_no_cost(kind, monkeypatch):
    def cycles(tilings):
        return [row.cycles for row in tilesat.space("matmul", chip=CHIP, **problem_of(kind)).verify_table(tilings)]

    space = tilesat.space("matmul", chip=CHIP, **problem_of(kind))
    tilings = space.sample(300, seed=0) + [solution.tiling for solution in space.solve(top=20).solutions]
    with_bound = cycles(tilings)
    monkeypatch.setattr(ManyTiles, "even_share", lambda _: Workload(0, 0, 0, 0, (0, 0), (0, 0), (0, 0)))
    assert cycles(tilings) == with_bound


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_no_other_block_is_cheaper(kind):
    space = tilesat.space("matmul", chip=CHIP, **problem_of(kind))
    every_block = space.model.with_domains(dict.fromkeys(("singleCoreM", "singleCoreN"), Domain(range(1, 301))))
    assert tilesat.space(every_block, rules="legal").solve().lower_bound == space.solve().lower_bound


def test_a_step_along_k_may_have_as_many_tiles_as_l1_holds():
    """All of A's K stays in L1, in 136 tiles."""
    space = tilesat.space("matmul", m=16, n=40960, k=2176, kernel="api", cache="warm")
    deep = space.verify({"singleCoreN": 2048, "baseN": 1024, "baseK": 16, "stepKa": 136, "stepKb": 6})
    assert space.solve().lower_bound <= deep.cost.cycles < space.fix(stepKa=128).solve().lower_bound


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind["kernel"] == "waves"], ids=str)
def test_the_other_rules_imply_the_limit_on_steps(kind):
    model = tilesat.space("matmul", chip=CHIP, **problem_of(kind)).model
    (limit,) = (rule.condition for rule in model.rules() if rule.name == "steps-in-l1")
    assert optimize(Program(model, model.rules("legal"), failing=[limit]), Clock()) == Best([], True, None)
