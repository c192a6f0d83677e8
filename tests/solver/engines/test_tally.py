"""Counting by joins, against nested loops. `TILESAT_RANDOM_MODELS=20000` makes this the long run."""

import functools
import itertools
import os
import random

import pytest

import tilesat
from benchmarks import problems
from tests.solver.random_models import model_with_shared_formulas, random_model
from tilesat.solver import program
from tilesat.solver.engines import join, tally
from tilesat.solver.engines.diagram import Diagram
from tilesat.solver.queries import listing

SEEDS = range(int(os.environ.get("TILESAT_RANDOM_MODELS", "100")))
FORMS = ["({} + {})", "({} - {})", "({} * {})", "min({}, {})", "max({}, {})", "({} // {})", "ceil_div({}, {})"]


def check_every_rank(space, rows, seed):
    rng = random.Random(seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tally, "PREFERENCES", [rng.choice(tally.PREFERENCES)])
        patch.setattr(join, "_BLOCK_BYTES", rng.choice([2**10, 2**23]))
        patch.setattr(join, "_LEAST_FOLD", 4)
        counted = tally.tally(space.program())
        assert counted.count() == len(rows), seed
        ranked = list(zip(*counted.rows(range(len(rows))), strict=True))
        assert sorted(ranked) == rows, seed
        some = rng.sample(range(len(rows)), min(len(rows), 3))  # a rank's row does not depend on the other ranks
        assert list(zip(*counted.rows(some), strict=True)) == [ranked[rank] for rank in some], seed


def test_each_rank_is_another_point_of_a_random_model():
    for seed in SEEDS:
        rng = random.Random(seed)
        case = random_model(rng, rng.choice([1, 1, 2**29, 2**52 + 1]))
        check_every_rank(tilesat.space(case.build()), case.rows(), seed)


def arithmetic(rng, depth):
    if not depth or rng.random() < 0.15:
        return rng.choice("abcde") if rng.random() < 0.75 else f"({rng.choice([-3, -1, 2, 5, 16, 40])})"
    form = rng.choice(FORMS)
    return form.format(arithmetic(rng, depth - 1), arithmetic(rng, depth - 1))


def holds(code, point):
    try:
        return eval(code, {"ceil_div": lambda a, b: -(-a // b)}, point)
    except ZeroDivisionError:
        return False


def test_inequalities_keep_their_points_when_they_are_restated():
    """Sums, products and quotients under a comparison are what the joins take apart."""
    for seed in SEEDS:
        rng = random.Random(seed)
        values = {}
        for name in "abcde":
            first, step = rng.choice([1, 1, 1, 2, 0, -4]), rng.choice([1, 1, 2, 4])
            values[name] = range(first * step, (first + rng.randint(2, 6)) * step, step)
        model = tilesat.Model()
        for name, domain in values.items():
            model.choose(name, domain)
        texts = [f"{arithmetic(rng, 3)} {rng.choice(['<=', '>'])} {arithmetic(rng, 1)} + 0*a" for _ in range(2)]
        codes = [compile(text, "", "eval") for text in texts]
        points = itertools.product(*values.values())
        rows = [row for row in points if all(holds(code, dict(zip(values, row, strict=True))) for code in codes)]
        try:
            space = tilesat.space(model).where(texts[0]).where(texts[1])
        except tilesat.InputError as error:
            assert "divides by zero" in str(error) and not rows
        else:
            check_every_rank(space, rows, seed)


def test_a_rule_that_the_joined_values_make_false_leaves_no_point():
    model = tilesat.Model()
    a, b, c = model.choose("a", range(1, 1000)), model.choose("b", range(1, 1000)), model.choose("c", range(1, 40))
    model.require("large", a * b % 97 >= 50)
    model.require("small", a * b % 97 == c)
    space = tilesat.space(model)
    assert (space.count(), space.sample(1)) == (0, [])


def test_rules_that_share_a_formula_keep_their_points(monkeypatch):
    """What one rule leaves of the formula's values can decide the other."""
    monkeypatch.setattr(program, "_NARROWING_ROUNDS", 0)  # on domains this short, it would decide them first
    for seed in SEEDS:
        case = model_with_shared_formulas(random.Random(seed))
        space, rows = tilesat.space(case.build()), case.rows()
        check_every_rank(space, rows, seed)
        assert sorted(tuple(tiling.values()) for tiling in space) == rows, seed
        assert [found.cost.cycles for found in space.solve().solutions] == [cost for cost, _ in case.ranked()[:1]], seed


@pytest.mark.parametrize(
    "rule",
    [
        lambda a, b, c, most: functools.reduce(most, [(a * i + b) % (7 + i) * c for i in range(1, 400)]) <= 600,
        lambda a, b, c, most: (b * 10**80 + c) // (a * 10**78) <= (a - 6) * 10**70,
    ],
    ids=["deep", "large"],
)
def test_a_rule_that_cannot_be_restated_is_still_counted(rule, monkeypatch):
    monkeypatch.setattr(listing, "SMALL_LAYER_CELLS", 0)
    monkeypatch.setattr(program, "_NARROWING_ROUNDS", 0)
    model, domains = tilesat.Model(), {"a": range(1, 12), "b": range(1, 12), "c": range(1, 4)}
    model.require("rule", rule(*itertools.starmap(model.choose, domains.items()), tilesat.maximum))
    assert tilesat.space(model).count() == sum(rule(*point, max) for point in itertools.product(*domains.values()))


@pytest.mark.parametrize("case", problems.cases(sizes=["small"]), ids=lambda case: case.name)
def test_joins_and_the_diagram_agree_on_each_operator(case, monkeypatch):
    monkeypatch.setattr(listing, "SMALL_LAYER_CELLS", 0)
    whole = case.space()
    for space in [space for _, space in whole.alternatives[:1]] or [whole]:
        assert space.count() == Diagram(space.program()).count() > 0
        assert all(verdict["legal"] for verdict in space.verify_table(space.sample(20, seed=0)).records())
