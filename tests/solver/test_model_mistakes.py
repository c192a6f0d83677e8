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
