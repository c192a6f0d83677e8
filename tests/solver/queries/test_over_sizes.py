"""Each way of searching sizes, against Python's own integers."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tilesat.solver.engines.best import Clock, optimize
from tilesat.solver.expr.parse import parse
from tilesat.solver.model import Model
from tilesat.solver.program import Program
from tilesat.solver.queries.over_sizes import least_sizes, linearized, sweep

FUNCTIONS = {"ceil_div": lambda a, b: -(-a // b)}
FORMS = [
    "({} + {})",
    "({} - {})",
    "({} * {})",
    "({} // {})",
    "({} % {})",
    "ceil_div({}, {})",
    "min({}, {})",
    "max({}, {})",
]
numbers = st.integers(-3, 40).map("({})".format)
terms = st.recursive(
    st.sampled_from(["m", "m", "(m - 20)"]),
    lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner | numbers),
    max_leaves=4,
)
conditions = st.builds("{} {} {}".format, terms, st.sampled_from(["<=", "<", ">=", ">", "!="]), numbers | terms)
rounded = st.builds(str.format, st.sampled_from(FORMS[-3:]), terms, terms | numbers)
conditions |= st.builds("{} {} {} * {}".format, terms, st.sampled_from(["<=", ">"]), rounded, numbers)


def holds(text, m):
    try:
        return eval(text, FUNCTIONS | {"m": m})
    except ZeroDivisionError:
        return False


def failing(text, values):
    model = Model()
    m = model.choose("m", values)
    return Program(model, [], [m], failing=[parse(text, model.names, "test")])


@settings(max_examples=200)
@given(conditions, st.sampled_from([range(1, 200), range(0, 400, 7), range(30, 90)]))
def test_each_search_finds_the_first_size_at_which_a_condition_fails(text, values):
    expected = [(m,) for m in values if not holds(text, m)][:1]
    model = Model()
    m, spare = model.choose("m", values), model.choose("spare", range(2**16))
    # A second variable keeps the constraint from being settled before any engine sees it.
    condition = parse(text, {"m": m + spare // 2**15 * values.step}, "test")
    program = Program(model, [], [m + spare], failing=[condition | (spare >= 2**15)])
    assert [point[:1] for point in optimize(linearized(program), Clock(), engine="cp-sat").points] == expected
    assert sweep(failing(text, values), Clock()).points == expected


@pytest.mark.parametrize("bad", [1, 2**14, 2**14 + 1, 2**24, 2**24 + 1, 30_000_000, 30_000_001])
def test_a_sweep_misses_no_size_at_the_edge_of_a_block(bad):
    found = sweep(failing(f"m % {bad} != 0 or m > {bad}", range(1, 30_000_001)), Clock())
    assert found.proved and found.points == [(bad,)] * (bad <= 30_000_000)


@pytest.mark.parametrize("bad", [99_999_989, 100_000_001])
def test_a_range_whose_values_outgrow_cp_sat_is_still_settled(bad):
    found = least_sizes(failing(f"m * (m + 1) % 2 == 0 and m != {bad}", range(90_000_000, 100_000_001)), Clock())
    assert found.proved and found.points == [(bad,)] * (bad <= 100_000_000)
