"""Bits that are packed into one field and unpacked again."""

from hypothesis import given
from hypothesis import strategies as st

from tilesat.solver.expr.expression import Expr, term
from tilesat.solver.expr.graph import Graph

BITS = [Expr.named(name) for name in "abc"]


def test_a_bit_of_a_packed_field_is_the_variable_that_was_packed():
    graph = Graph({})
    inputs = [graph.add_input(name, 0, 1) for name in "abc"]
    packed = sum(2**place * bit for place, bit in enumerate(BITS))
    assert [graph.value(term(packed // 2**place % 2)) for place in range(3)] == inputs


@given(
    st.lists(st.tuples(st.integers(-8, 8), st.integers(-2, 2)), min_size=3, max_size=3),
    st.integers(-8, 8),
    st.integers(-4, 8).filter(bool),
)
def test_a_divided_sum_keeps_its_value(terms, constant, unit):
    graph = Graph({})
    inputs = [graph.add_input(name, low, low + 1) for name, (_, low) in zip("abc", terms, strict=True)]
    total = sum(scale * bit for bit, (scale, _) in zip(BITS, terms, strict=True)) + constant
    for corner in range(8):
        values = [low + (corner >> place & 1) for place, (_, low) in enumerate(terms)]
        results = [graph.value(term(total // unit)), graph.value(term(total % unit))]
        for variable, value in zip(inputs, values, strict=True):
            results = [graph.substituted([node], {variable: graph.constant(value)})[0] for node in results]
        exact = sum(scale * value for value, (scale, _) in zip(values, terms, strict=True)) + constant
        assert tuple(node.value for node in results) == divmod(exact, unit)
