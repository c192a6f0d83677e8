import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilesat
from tilesat.solver.engines import diagram, layers, runs, tally
from tilesat.solver.engines.diagram import Diagram

CONDITIONS = [
    "a * x <= {0}",
    "(a - 1) * x < {0} or b == 2",
    "x // (a + {1}) >= b",
    "x % {1} != a",
    "min(x, {0}) + b * {1} > 40 * a",
    "x * x > {0} * b",
    "a != b",
]
conditions = st.builds(str.format, st.sampled_from(CONDITIONS), st.integers(0, 900), st.integers(1, 60))


@settings(max_examples=80)
@given(st.lists(conditions, max_size=3), st.permutations("abx"), st.integers(1, 4), st.sampled_from([256, 2**21]))
def test_grouped_values_give_the_rows_of_nested_loops(texts, order, step, cells):
    values = {"a": range(1, 5), "b": [1, 2, 7], "x": range(-20, 400, step)}
    model = tilesat.Model()
    for name in order:
        model.choose(name, values[name])
    space = tilesat.space(model)
    for text in texts:
        space = space.where(text)
    holds = compile(" and ".join(f"({text})" for text in texts) or "True", "", "eval")
    every = itertools.product(*(values[name] for name in order))
    rows = [row for row in every if eval(holds, dict(zip(order, row, strict=True)))]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runs, "_LEAST_GAIN", 0)
        patch.setattr(diagram, "LAYER_CELLS", cells)
        patch.setattr(layers, "MAX_LISTED", 8)
        patch.setattr(tally, "_LONG_DOMAIN", 8)
        grouped, joined = Diagram(space.program()), tally.tally(space.program())
        assert grouped.count() == joined.count() == len(rows)
        assert sorted(zip(*joined.rows(range(len(rows))), strict=True)) == rows
        assert [row for batch in grouped.batches(1000) for row in zip(*batch, strict=True)] == rows


def test_a_range_too_long_to_list_is_counted_sampled_and_listed():
    model = tilesat.Model()
    cores, share = model.choose("cores", range(1, 9)), model.choose("share", range(1, 2**49))
    model.require("cover", cores * share >= 10**14)
    space = tilesat.space(model)
    assert space.count() == sum(2**49 - -(-(10**14) // cores) for cores in range(1, 9))
    assert all(row["cores"] * row["share"] >= 10**14 for row in space.sample(50, seed=0))
    assert next(iter(space)) == {"cores": 1, "share": 10**14}
    assert space[-1] == {"cores": 8, "share": 2**49 - 1}


@pytest.mark.parametrize("command", [["count"], ["sample", "-n", "3"]])
def test_counting_stops_at_its_time_limit(cli, command):
    outcome = cli(*command, "matmul", "m=512", "n=512", "k=512", "--time-limit", "0.000001")
    assert outcome.status == 3 and "raise --time-limit" in outcome.err
