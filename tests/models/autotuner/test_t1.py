import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tilesat
from tilesat.models.autotuner.t1_values import read_values

small = st.integers(0, 9)
numbers = st.recursive(
    st.one_of(small.map(str), st.just("i")),
    lambda part: st.builds("({} {} {})".format, part, st.sampled_from(["+", "-", "*", "//", "%", "/", "<"]), part),
    max_leaves=4,
)
ranges = st.builds("range({}, {} + 1, {})".format, small, small, st.integers(1, 3))
lists = st.one_of(
    st.lists(st.one_of(small, st.floats(0, 9), st.sampled_from(["a", "it's"])), max_size=3).map(repr),
    ranges.map("list({})".format),
    st.builds("[{} for i in {} if {}]".format, numbers, ranges, numbers),
    ranges.map("[2**i << j for i in {} for j in (0, 1)]".format),
)


@given(st.lists(lists, min_size=1, max_size=3).map(" + ".join))
def test_values_are_those_that_python_computes(text):
    try:
        expected = eval(text)
    except ZeroDivisionError:
        with pytest.raises(tilesat.InputError, match="zero"):
            read_values(text)
    else:
        assert read_values(text) == expected


@pytest.mark.parametrize(
    "text",
    ["__import__('os')", "[9**9**9]", "[0] * 10**9", "list(range(10**12))", "[x]", "[1,", "(" * 999, "'a' * 9", ""],
)
def test_other_text_is_refused(text):
    with pytest.raises(tilesat.InputError, match="cannot read the values"):
        read_values(text)


def t1_file(folder, parameters, conditions=()):
    space = {
        "TuningParameters": [{"Name": name, "Type": "int", "Values": values} for name, values in parameters],
        "Conditions": [{"Expression": text} for text in conditions],
    }
    path = folder / "space.JSON"
    path.write_text(json.dumps({"ConfigurationSpace": space}), encoding="utf-8-sig")
    return path


def test_misspelt_conditions_are_not_passed_over(tmp_path):
    path = t1_file(tmp_path, [("a", [1, 2])], ["a > 1"])
    path.write_bytes(path.read_bytes().replace(b"Conditions", b"conditions"))
    with pytest.raises(tilesat.InputError, match=r"ConfigurationSpace\.conditions"):
        tilesat.space(path)


def test_the_rows_are_those_of_nested_loops(tmp_path, cli):
    parameters = [("block_size_x", "range(64, 600, 64)"), ("block_size_y", [4, 1, 2]), ("kind", "['a', 'b']")]
    path = t1_file(tmp_path, parameters, ["kind == 'a' or block_size_x / block_size_y > 100"])
    every = itertools.product(range(64, 600, 64), [4, 1, 2], "ab")
    rows = [(x, y, kind) for x, y, kind in every if x * y <= 1024 and (kind == "a" or x / y > 100)]
    assert tilesat.space(path).tuples() == rows
    assert cli("count", path).out.split() == [str(len(rows))]
    assert cli("verify", path, "--tiling", "block_size_x=512,block_size_y=4,kind=a").status == 1
    assert "reads no chip" in cli("count", path, "--chip", "A100").err


@pytest.mark.parametrize(
    ("parameters", "message"),
    [([("a", "[1]"), ("a", "[2]")], "a: the parameter is given twice"), ([("a", None)], "TuningParameters.0.Values")],
)
def test_a_fault_is_named_with_its_place(tmp_path, parameters, message):
    with pytest.raises(tilesat.InputError, match=message):
        tilesat.space(t1_file(tmp_path, parameters))
