import json
import tracemalloc

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

import tilesat
from tests.api.toy_operators import cycles, fits, toy
from tilesat.core import verdict_table, verify
from tilesat.core.io import sheets

ROWS = [(tile, 1 + tile % 2) for tile in range(1, 60)]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(sheets, "_CHUNK_ROWS", 4)
    monkeypatch.setattr(verify, "_SHORT_BYTES", 0)
    monkeypatch.setattr("tilesat.cli.commands.verify._ROWS_IN_A_PIECE", 7)
    for module in (sheets, verdict_table, verify):
        monkeypatch.setattr(module, "BLOCK_ROWS", 8)


def check(path, lines):
    verdicts = tilesat.verify_file(toy(), path, rows=500, cols=100)
    expected = [(f"{path}:{n}", fits(100, *row), cycles(500, 100, *row)) for n, row in zip(lines, ROWS, strict=True)]
    assert [(row.place, row.legal, row.cycles) for row in verdicts] == expected
    assert verdicts.explain(-1).tiling == {"tile": 59, "copies": 2}
    summary = verdicts.summary()
    illegal = [place for place, legal, _ in expected if not legal]
    assert (summary.illegal, list(summary.details)) == (len(illegal), illegal[:5])
    verdicts.write(path.with_name("out.parquet"))
    written = pd.read_parquet(path.with_name("out.parquet"))
    assert list(zip(written.place, written.legal, written.cycles, strict=True)) == expected


def test_a_csv_with_empty_lines(tmp_path):
    text = "tile,copies\n" + "".join(f"{tile},{copies}\n" + "\n" * (tile % 20 == 0) for tile, copies in ROWS)
    (tmp_path / "t.csv").write_text(text)
    check(tmp_path / "t.csv", [number for number, line in enumerate(text.splitlines(), 1) if line][1:])


def test_a_parquet_file_whose_index_is_a_field(tmp_path):
    frame = pd.DataFrame({"copies": [copies for _, copies in ROWS]}, pd.RangeIndex(1, 60, name="tile"))
    frame.to_parquet(tmp_path / "t.parquet")
    check(tmp_path / "t.parquet", range(1, 60))


def test_a_late_row_that_needs_care_is_still_read(tmp_path):
    (tmp_path / "t.csv").write_text("tile,copies\n" + "1,1\n" * 30 + "30,\n")
    assert [row.legal for row in tilesat.verify_file(toy(), tmp_path / "t.csv", rows=500, cols=100)] == [True] * 31


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize("shaped", [dict, lambda **tiling: {"tiling": tiling}, lambda **tiling: tiling | {"rows": 500}])
@pytest.mark.parametrize("first_shaped", [0, 21])
def test_json_lines_are_read_once_each_wherever_the_columns_end(tmp_path, shaped, first_shaped):
    rows = [(shaped if n >= first_shaped else dict)(tile=t, copies=c) for n, (t, c) in enumerate(ROWS)]
    (tmp_path / "t.jsonl").write_text("\n" + json_lines(rows) + "\n")
    check(tmp_path / "t.jsonl", range(2, 61))


def test_a_total_below_many_blocks_is_left_out(tmp_path):
    lines = [
        "name,tile,copies",
        *(f"a,{t},{c}" for t, c in ROWS),
        "Total,{},{}".format(*map(sum, zip(*ROWS, strict=True))),
    ]
    (tmp_path / "t.csv").write_text("\n".join(lines))
    check(tmp_path / "t.csv", range(2, 61))


def test_a_long_table_in_memory_keeps_its_row_numbers():
    space = tilesat.space(toy(), rows=500, cols=100)
    tiles, copies = zip(*ROWS, strict=True)
    verdicts = space.verify_table({"tile": tiles, "copies": copies})
    assert [(row.place, row.legal) for row in verdicts] == [(f"row {n}", fits(100, *row)) for n, row in enumerate(ROWS)]
    with pytest.raises(tilesat.InputError, match="row 58: tile must be a whole number"):
        space.verify_table({"tile": [*map(str, tiles[:-1]), "x"], "copies": copies})


def outcome(path, by_columns, op, **problem):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(verify, "_SHORT_BYTES", 0 if by_columns else 2**30)
        try:
            return list(tilesat.verify_file(op, path, **problem).records())
        except tilesat.InputError:
            return "refused"


VALUES = ["1", "2", "48", '"16"', "true", "16.0", "1.5", "1e1", "null", "NaN", '"2020-01-01"', "[1]", str(2**53 + 1)]
VALUES += [str(2**63 - 1), str(2**64), "016", '""', "-0"]
FORMS = ['{"tile": %s, "copies": 1}', ' {"copies": 2, "tile": %s}', '{"tile": 8, "copies": 1, "note": %s}']
FORMS += ['{"tile": 8, "copies": 1, "tile": %s}', '{"tile": %s,\n"copies": 1}', '{"tile": %s, "copies": 1}{"tile": 1}']
FORMS += ['{"tile": %s, "Tile": 1, "copies": 1}', '{"tile": %s, "copies": 1},', '{"tile": %s, "copies": 1} 7']


@settings(max_examples=150)
@given(st.lists(st.tuples(st.sampled_from(FORMS[:1] * 9 + FORMS), st.sampled_from(VALUES)), min_size=1, max_size=3))
def test_columns_and_rows_read_json_lines_alike(tmp_path_factory, lines):
    path = tmp_path_factory.getbasetemp() / "any.jsonl"
    path.write_text("\n".join(form % value for form, value in lines))
    assert outcome(path, True, toy(), rows=500) == outcome(path, False, toy(), rows=500)


@pytest.mark.parametrize("name", tilesat.operators())
def test_columns_and_rows_judge_every_operator_alike(tmp_path, monkeypatch, name):
    monkeypatch.setattr(sheets, "_CHUNK_ROWS", 64)
    problem = tilesat.operator(name).example
    best = tilesat.space(name, **problem).solve().solutions[0].tiling
    doubled = [best | {field: 2 * value} for field, value in best.items() if type(value) is int]
    (path := tmp_path / "t.jsonl").write_text(json_lines([best, *doubled]))
    by_columns = outcome(path, True, name, **problem)
    assert by_columns == outcome(path, False, name, **problem)
    assert by_columns[0]["legal"]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_the_command_gives_what_the_whole_table_would(cli, tmp_path, suffix):
    rows = [{"cores": 8, "per_core": 4096 * (n % 5), "tile": 64 * n, "buffers": 1} for n in range(1, 30)]
    table = pa.Table.from_pylist(rows)
    tilesat.io.write_table(path := tmp_path / f"t{suffix}", table.schema, table.to_batches())
    whole = tilesat.verify_file("elementwise", path, n=65536)
    command = ("verify", "elementwise", "n=65536", "--tiling", path, "--json")
    summary = whole.summary().model_dump(mode="json")
    assert 5 < summary["illegal"] < 29
    assert cli(*command, "-o", tmp_path / "out.parquet").json == summary
    assert parquet.read_table(tmp_path / "out.parquet") == whole.to_arrow()
    assert cli(*command).json == summary | {"rows": json.loads(json.dumps(list(whole.records())))}


def test_a_late_bad_row_leaves_the_old_output(cli, tmp_path):
    (path := tmp_path / "t.csv").write_text("cores,per_core,tile,buffers\n" + "8,8192,64,1\n" * 40 + "8,x,64,1\n")
    (output := tmp_path / "out.csv").write_text("old")
    outcome = cli("verify", "elementwise", "n=65536", "--tiling", path, "-o", output)
    assert (outcome.status, outcome.out, output.read_text()) == (2, "", "old")
    assert "t.csv:42" in outcome.err


def test_json_rows_of_a_matmul_are_not_read_whole_to_look_for_a_dump(tmp_path):
    best = tilesat.space("matmul", m=64, n=64, k=64).solve().solutions[0].tiling
    (path := tmp_path / "t.jsonl").write_text(json_lines([best]) * 50_000)
    request = tilesat.Request("matmul", {"m": 64, "n": 64, "k": 64})
    next(tilesat.verify_blocks(request, path))  # so that no import is counted
    tracemalloc.start()
    try:
        assert len(next(tilesat.verify_blocks(request, path))) == 8
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()


def test_a_cost_past_64_bits_in_one_block_stays_exact():
    model = tilesat.Model()
    model.minimize(model.choose("x", range(1, 5)) ** 3)
    values = [1] * 10 + [2**30] + [2] * 10
    verdicts = tilesat.space(model).verify_table({"x": values})
    assert [row.cycles for row in verdicts] == [x**3 for x in values]
    assert verdicts.to_arrow()["cycles"].to_pylist() == [1] * 10 + [None] + [8] * 10
