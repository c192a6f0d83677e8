"""Problems that are solved together get what each gets alone. `TILESAT_RANDOM_MODELS=5000` makes this the long run."""

import itertools
import os
import random

import pytest

import tilesat
from tilesat.core.solving import solve_together
from tilesat.solver.engines import together
from tilesat.solver.engines.best import Clock
from tilesat.solver.engines.together import best_together

SEEDS = range(int(os.environ.get("TILESAT_RANDOM_MODELS", "60")))
FORMS = ["({} + {})", "({} - {})", "({} * {})", "min({}, {})", "max({}, {})", "({} // {})", "({} % {})"]


def formula(rng, depth):
    """`N` stands for a number that differs among the problems. A 0 or a 1 changes the tree's form too."""
    if not depth or rng.random() < 0.1:
        return rng.choice(["a", "b", "c", "a", "b", "c", "N", "N", "7"])
    return rng.choice(FORMS).format(formula(rng, depth - 1), formula(rng, depth - 1))


def problem(rng, forms, scale):
    texts = ["".join(f"({rng.randint(-2, 9) * rng.choice([1, scale])})" if c == "N" else c for c in f) for f in forms]
    domains = {"a": range(1, rng.randint(2, 9)), "b": range(-4, rng.randint(0, 12), 2), "c": [1, 2, 5]}
    model = tilesat.Model()
    names = {name: model.choose(name, values) for name, values in domains.items()}
    functions = {"min": tilesat.minimum, "max": tilesat.maximum}
    rule, cost, tie = (eval(text, functions, names) for text in texts)
    model.require("rule", rule)
    model.minimize(cost, ties=[tie])
    ranks = []
    for point in itertools.product(*domains.values()):
        try:
            holds, *objectives = (eval(text, {}, dict(zip(domains, point, strict=True))) for text in texts)
        except ZeroDivisionError:
            continue
        ranks += [(*objectives, *point)] if holds else []
    return model, dict(zip(domains, min(ranks)[2:], strict=True)) if ranks else None


def test_each_problem_gets_the_least_rank_of_nested_loops():
    solved = feasible = 0
    for seed in SEEDS:
        rng = random.Random(seed)
        forms = [f"{formula(rng, 2)} <= {formula(rng, 2)}", formula(rng, 3), formula(rng, 1)]
        scale = rng.choice([1, 1, 2**20, 2**45])
        try:
            models, expected = zip(*(problem(rng, forms, scale) for _ in range(6)), strict=True)
        except ZeroDivisionError:  # of two plain numbers, as the model is built
            continue
        for found, best in zip(best_together(models, "default", Clock()), expected, strict=True):
            assert found in (best, None), seed
            solved += found is not None
            feasible += best is not None
    assert solved > 0.9 * feasible > 0


def sizes(count, seed):
    rng = random.Random(seed)
    return [{name: int(2 ** rng.uniform(0, 13)) for name in "mnk"} for _ in range(count)]


@pytest.mark.parametrize(
    "op, shared",
    [
        ("matmul", {}),
        ("matmul", {"chip": "950", "bias": True}),
        ("matmul", {"dtype": "int8", "out_dtype": "bf16", "scale_a": "token", "scale_b": "channel"}),
        ("catlass-gemm", {"policy": "tla-pingpong"}),
    ],
)
def test_an_operators_results_are_those_of_solve(op, shared):
    spaces = [tilesat.space(op, **own, **shared) for own in sizes(12, 0)]
    results = solve_together(spaces, Clock())
    assert sum(map(bool, results)) >= 4
    for space, result in zip(spaces, results, strict=True):
        if result:
            assert result.model_dump(exclude={"seconds"}) == space.solve().model_dump(exclude={"seconds"})


def test_a_search_that_is_cut_short_claims_nothing_for_the_problems_that_it_left(monkeypatch):
    monkeypatch.setattr(together, "_MOST_BOXES", 3)
    spaces = [tilesat.space("matmul", m=1000 + 16 * i, n=4096, k=4096) for i in range(6)]
    assert solve_together(spaces, Clock()) == [None] * 6


def test_a_batch_mixes_bundles_with_rows_that_are_solved_alone(tmp_path):
    rows = [{"op": "matmul", "problem": own} for own in sizes(20, 1)]
    rows += [{"op": "matmul", "problem": {"m": 64, "n": 64, "k": 64, "kernel": kernel}} for kernel in ("api", "any")]
    rows += [{"op": "elementwise", "problem": {"n": 5000}}]
    batch = tilesat.batch(rows, tmp_path / "out.jsonl", workers=1)
    for row, result in zip(rows, batch, strict=True):
        assert result.verified and result.solutions == tilesat.space(row["op"], **row["problem"]).solve().solutions
    assert tilesat.batch(rows, tmp_path / "out.jsonl", workers=1).summary.reused == len(rows)


def test_a_bundle_that_fails_leaves_its_rows_to_be_solved_alone(tmp_path, monkeypatch):
    def without_memory(*arguments):
        raise MemoryError

    monkeypatch.setattr(together, "Template", without_memory)
    rows = [{"op": "elementwise", "problem": {"n": 1000 + n}} for n in range(16)]
    assert tilesat.batch(rows, tmp_path / "out.jsonl", workers=1).summary.statuses == {"optimal": 16}


def test_what_was_solved_before_changes_no_answer():
    alone = tilesat.space("matmul", m=777, n=999, k=555).solve(top=3).solutions
    for own in sizes(5, 2):
        tilesat.space("matmul", **own).solve()
    assert tilesat.space("matmul", m=777, n=999, k=555).solve(top=3).solutions == alone
