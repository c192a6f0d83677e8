"""Ways of writing a model that must not give a wrong space in silence."""

import pytest

import tilesat
from tilesat import CONVENTION, InputError, Memory, Model, one_of


@pytest.mark.parametrize("bits", [lambda x: x & (x - 1), lambda x: x & 15, lambda x: 2 | x, lambda x: (x > 1) & x % 2])
def test_and_and_or_refuse_numbers(bits):
    with pytest.raises(InputError, match="not bits"):
        bits(Model().choose("x", range(64)))


def test_and_and_or_take_flags_and_booleans():
    model = Model()
    x, flag = model.choose("x", range(4)), model.choose("flag", [False, True])
    model.require("rule", ((x > 2) & flag & True) | False)
    assert list(tilesat.space(model)) == [{"x": 3, "flag": True}]


def test_two_variables_compare_by_word_not_by_position():
    model = Model()
    a, b = model.choose("a", ["row", "col", "nz"]), model.choose("b", ["col", "row"])
    space = tilesat.space(model)
    same = [{"a": "row", "b": "row"}, {"a": "col", "b": "col"}]
    assert list(space.where(a == b)) == list(space.where("b == a")) == same
    assert list(space.where(a != b)) == [row for row in space if row not in same]


def test_one_of_takes_words():
    model = Model()
    model.require("rule", one_of(model.choose("a", ["row", "col", "nz"]), ["nz", "row"]))
    assert list(tilesat.space(model)) == [{"a": "row"}, {"a": "nz"}]


def test_a_convention_cannot_hide_the_other_rules():
    model = Model()
    with pytest.raises(InputError, match="cannot be a gate"):
        model.require("small", model.choose("x", range(64)) < 10, CONVENTION, gate=True)


def test_a_memory_has_one_capacity():
    model = Model()
    model.memory(Memory("ub", 1000), reserve=100)
    model.buffer(Memory("ub", 1000), "a", 1)
    with pytest.raises(InputError, match="two capacities, 1000 and 10"):
        model.buffer(Memory("ub", 10), "b", 1)


def test_solve_says_when_a_formula_always_divides_by_zero():
    model = Model()
    model.minimize(model.choose("x", range(1, 9)) // 0)
    result = tilesat.space(model).solve()
    assert result.status == "infeasible"
    assert "divides by zero" in result.reasons[0].message


def test_a_message_speaks_of_words_not_of_their_codes():
    model = Model()
    mode, x = model.choose("mode", ["whole", "online"]), model.choose("x", range(9))
    model.require("rule", (mode != "whole") | (x == 0))
    (violation,) = tilesat.space(model).verify({"mode": "whole", "x": 1}).violations
    assert violation.message == 'mode != "whole" or x == 0 fails with mode=whole, x=1'


@pytest.mark.parametrize("name", ["x", "size", "twice", "word"])
def test_and_and_or_refuse_a_bare_name_that_is_not_0_or_1(name):
    model = Model()
    x, bit = model.choose("x", range(4)), model.choose("bit", [0, 1])
    names = {"x": x, "size": model.size("n", 8), "twice": model.define("y", x + 2), "word": model.choose("w", "ab")}
    for join in (lambda value: value & bit, lambda value: bit | value, lambda value: True & value):
        with pytest.raises(InputError, match="not bits"):
            join(names[name])
    model.require("rule", bit & model.define("large", x > 2))
    assert tilesat.space(model).count() == 2


@pytest.mark.parametrize("live", [range(3), range(0, 2), (1,), (2, 1), 3])
def test_live_is_a_first_and_a_last_step(live):
    with pytest.raises(InputError, match="first and last step"):
        Model().buffer(Memory("ub", 64), "x", 8, live=live)


def test_messages_show_words_and_rows_and_not_their_codes():
    model = Model()
    x, y, _ = model.choose("x", range(9)), model.choose("y", range(9)), model.choose("mode", ["a", "b", "c"])
    model.require("listed", tilesat.row_of([x, y], [(1, 8), (5, 2)]))
    verdict = tilesat.space(model).where("mode in [a, c]").verify({"x": 5, "y": 8, "mode": "b"})
    assert [fault.message for fault in verdict.violations + verdict.warnings] == [
        "(x, y) in a table of 2 rows fails with x=5, y=8",
        'mode in ["a", "c"] fails with mode=b',
    ]
    cover = next(rule for rule in tilesat.describe("elementwise").rules if rule["name"] == "cover")
    assert 'split == "even"' in cover["condition"]


@pytest.mark.parametrize(("free", "broken"), [(False, ["derived-steps"]), (True, [])])
def test_a_tiling_cannot_misstate_a_derived_field_unless_it_is_free(free, broken):
    model = Model()
    model.require("few", model.derive("steps", 64 // model.choose("x", [1, 16]), free=free) <= 4)
    space = tilesat.space(model)
    assert [fault.rule for fault in space.verify({"x": 1, "steps": 4}).violations] == broken
    assert list(space) == [{"x": 16, "steps": 4}]
