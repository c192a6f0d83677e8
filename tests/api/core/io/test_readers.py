"""No row, column or key that changes a verdict is dropped, by any reader of tables."""

import csv
import io
import json
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilesat
from tilesat.core.io.read import read_records, read_rows
from tilesat.core.io.sheets import read_sheets
from tilesat.core.loading import operator
from tilesat.core.rows import RowReader, read_timings

ROPE = Path(__file__).parents[4] / "examples" / "kernels" / "rope.toml"
CUBE = {"m": 4096, "n": 4096, "k": 4096}
READERS = {
    "verify": lambda path: tilesat.verify_file("matmul", path, **CUBE),
    "batch": lambda path: tilesat.batch(path, path.with_name("out.jsonl"), op="matmul", workers=1),
    "calibrate": lambda path: tilesat.calibrate("matmul", path, **CUBE),
    "kernels": tilesat.kernel_table,
}


@pytest.fixture(params=["short", "as if long"])
def saved(tmp_path, request, monkeypatch):
    if request.param == "as if long":  # `verify` then goes by columns
        monkeypatch.setattr("tilesat.core.verify._SHORT_BYTES", 0)

    def save(name, text):
        (tmp_path / name).write_text(text if isinstance(text, str) else json.dumps(text))
        return tmp_path / name

    return save


def legal(verdicts):
    return [row.legal for row in verdicts]


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
@pytest.mark.parametrize("notes", [('"big tile', "x", "y"), ('"', "x", '"'), ('"big', 'tile"', "y"), ('"a', '"b', "c")])
def test_a_stray_quote_never_swallows_rows(saved, reader, notes):
    text = "m,n,k,note\n128,256,64,{}\n256,256,64,{}\n512,512,64,{}\n".format(*notes)
    with pytest.raises(tilesat.InputError, match=r"c\.csv:2: a quotation mark"):
        reader(saved("c.csv", text))


def test_quotes_that_are_meant_are_read(saved):
    text = 'baseM,baseN,note\n"128" , 256,"two\nlines, with ""words"""\n256,256,a 12" wafer\n'
    verdicts = READERS["verify"](saved("c.csv", text))
    assert [(row.place[-1], row.legal) for row in verdicts] == [("2", True), ("4", False)]


@pytest.mark.parametrize("text", ["512,512\nbaseM,baseN\n16,16\n", "a,512\nname,baseM\nb,16\n"])
def test_a_row_above_the_header_is_no_title(saved, text):
    with pytest.raises(tilesat.InputError, match=r"c\.csv:1: this row is above the header"):
        READERS["verify"](saved("c.csv", text))


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("h.jsonl", {"tiling": {"BLOCK_HEAD": 64}, "rope_dim": 256}),
        ("h.jsonl", {"BLOCK_HEAD": 64, "rope_dim": 256}),
        ("h.csv", "BLOCK_HEAD,rope_dim\n64,256\n"),
    ],
)
def test_a_kernel_files_size_is_read_wherever_it_stands(saved, name, row):
    assert tilesat.space(ROPE).verify({"BLOCK_HEAD": 64}).legal
    assert legal(tilesat.verify_file(ROPE, saved(name, row))) == [False]


def test_a_field_beside_the_tiling_is_judged(saved):
    row = {"tiling": {"baseN": 256}, "baseK": 4096, "baseM": 128, "mine": 1}
    verdict = READERS["verify"](saved("t.jsonl", row)).explain(0)
    assert (verdict.legal, verdict.tiling["baseK"]) == (False, 4096)


def test_a_vendors_forms_and_a_variant_beside_the_tiling_are_read(saved):
    row = {"tiling": {"l0_k": 64}, "l1": [512, 512, 256]}
    assert tilesat.verify_file("catlass-gemm", saved("t.jsonl", row), **CUBE).explain(0).tiling["l1_m"] == 512
    rows = [("t:1", {"tiling": {"stages": 3}, "dtype": "int8", "time_us": 1})]
    assert read_timings(operator("cutlass-gemm"), rows)[0].problem == {"dtype": "int8"}
    rows = [("t:1", {"tiling": {"baseM": 16}, "variant": {"kernel": "api"}})]
    assert read_timings(operator("matmul"), rows)[0].problem == {"kernel": "api"}


@pytest.mark.parametrize(
    ("beside", "cause"),
    [
        ({"basK": 4096}, "did you mean 'baseK'"),
        ({"dtyp": "fp32"}, "did you mean 'dtype'"),
        ({"chipp": "310P3"}, "did you mean 'chip'"),
        ({"baseN": 512}, "baseN is given twice, as 256 and as 512"),
        ({"problem": {"dtype": "fp32"}, "dtype": "int8"}, "dtype is given twice"),
        ({"chip": "910B1", "Chip": "310P3"}, "chip is given twice"),
        ({"solutions": [{"tiling": {"baseN": 16}}]}, "either a tiling, or solutions"),
    ],
)
def test_a_doubtful_key_beside_the_tiling_is_refused(saved, beside, cause):
    with pytest.raises(tilesat.InputError, match=f"t.jsonl:1: .*{cause}"):
        READERS["verify"](saved("t.jsonl", {"tiling": {"baseN": 256}, **beside}))


def test_a_batch_reads_the_keys_beside_a_problem(saved):
    rows = [{"problem": {}, "rope_dim": 256, "mine": 1}, {"problem": {}, "rope_dims": 256}]
    path = saved("b.json", rows)
    sized, misspelt = tilesat.batch(path, path.with_name("out.jsonl"), op=ROPE, workers=1)
    assert sized.problem["sizes"]["rope_dim"] == 256
    assert "did you mean 'rope_dim'" in misspelt.error


def test_a_misspelt_size_or_time_is_refused(saved):
    with pytest.raises(tilesat.InputError, match="did you mean 'rope_dim'"):
        tilesat.verify_file(ROPE, saved("h.jsonl", {"tiling": {"BLOCK_HEAD": 64}, "rope_dims": 256}))
    with pytest.raises(tilesat.InputError, match="did you mean 'time_us'"):
        read_timings(operator("matmul"), [("t:1", {"tiling": {"baseM": 16}, "tme_us": 3})])


def test_our_own_keys_are_not_taken_for_a_problems(cli, saved):
    first = saved("t.csv", "tile_rows\n1\n")
    printed = cli("verify", "reduce", "rows=64", "cols=64", "--tiling", first, "--json").out  # has a list of `rows`
    assert legal(tilesat.verify_file("reduce", saved("v.json", printed))) == [True]


def test_a_field_that_is_named_like_a_remark_is_judged():
    model = tilesat.Model()
    model.require("small", model.choose("id", range(9)) + model.choose("x", range(9)) < 5)
    assert legal(tilesat.space(model).verify_table({"id": [1, 8], "x": [1, 1], "note": ["a", "b"]})) == [True, False]


def test_a_kernels_own_names_come_before_ours(saved):
    kernel = 'frontend = "plain"\nsizes = { id = 1 }\nblocks = { LOOPS = [1, 9] }\nrequire = ["LOOPS + id < 5"]\n'
    path = saved("k.toml", kernel)
    for text in ("LOOPS,id\n1,1\n1,9\n", "LOOPS,id\n1,\n9,\n"):
        assert legal(tilesat.verify_file(path, saved("t.csv", text))) == [True, False]


@pytest.mark.parametrize("op", tilesat.operators())
def test_every_operator_reads_a_field_beside_the_tiling_and_passes_over_a_remark(op):
    reader = RowReader(operator(op))
    first, last = reader.fields[0], reader.fields[-1]
    (case,) = reader.rows("t:1", {"tiling": {first: 1}, last: 1, "measured_by": "me", "id": 3})
    assert (case.tiling, case.problem) == ({first: 1, last: 1}, {})


@pytest.mark.parametrize("index", [pd.RangeIndex(128, 384, 128, name="baseM"), pd.Index([128, 256], name="baseM")])
def test_a_data_frames_named_index_is_a_column(tmp_path, index):
    frame = pd.DataFrame({"baseN": [256, 256], "baseK": [64, 64]}, index)
    frame.to_parquet(path := tmp_path / "t.parquet")
    assert legal(READERS["verify"](path)) == legal(tilesat.space("matmul", **CUBE).verify_table(frame)) == [True, False]
    assert [layer.cells["baseM"] for layer in read_records(path, [])] == [128, 256]


def test_a_data_frame_is_read_as_its_file_would_be():
    frame = pd.DataFrame({"id": [1, 2], "baseM": [128, 256], "baseN": [256, 256], "baseK": [None, 64]}, [7, 3])
    assert legal(tilesat.space("matmul", **CUBE).verify_table(frame)) == [True, False]


@pytest.mark.parametrize(
    "text",
    [
        "name,baseM,baseN\na,128,256\nb,256,256\nTotal,384,512\n",
        ",baseM,baseN,time_us\n0,128,256,1.25\n1,256,256,2.11\nTOTAL:,,,3.4\n",
        "baseM;baseN\n128;256\n256;256\nTotal;512\n",
        "id,baseM,baseN,baseK\n1,128,256\n2,256,256,64\n",
        "baseM,baseN\n1.28E+02,2.56E+02\n2.560e2,256\n",
    ],
)
def test_totals_ids_short_rows_and_exact_exponents(saved, text):
    assert legal(READERS["verify"](saved("t.csv", text))) == [True, False]


def test_a_total_row_under_whole_tilings_and_under_layers(saved):
    frame = tilesat.space("matmul", m=32, n=32, k=32).sample_batch(3, seed=0).to_pandas()
    frame.loc["Total"] = frame.sum()
    assert legal(tilesat.verify_file("matmul", saved("t.csv", frame.to_csv()), m=32, n=32, k=32)) == [True] * 3
    done = READERS["batch"](saved("b.csv", "name,m,n,k,count\na,4.096E+03,16,16,2\nb,16,16,16,3\nTotal,,,,5\n"))
    assert [(row.name, row.problem["m"]) for row in done] == [("a", 4096), ("b", 16)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,baseM,baseN\na,128,256\ntotal,512,512\n", "t.csv:3: the row is headed 'total' but is not the sum"),
        ("singleCoreK\n4.10E+03\n", "t.csv:2: singleCoreK must be a whole number"),
        ("singleCoreK\n1.2345E+03\n", "t.csv:2: singleCoreK must be a whole number"),
        ("baseM,baseN,baseK", "holds no tilings"),
    ],
)
def test_what_is_in_doubt_is_refused(saved, text, cause):
    with pytest.raises(tilesat.InputError, match=cause):
        READERS["verify"](saved("t.csv", text))


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_may_be_named_jsonl(saved, indent):
    text = json.dumps([{"m": 16, "n": 16, "k": 16}, {"m": 32, "n": 16, "k": 16}], indent=indent)
    assert [layer.cells["m"] for layer in read_records(saved("b.jsonl", text), [])] == [16, 32]


def test_rows_that_are_not_judged_make_a_table_neither_legal_nor_illegal(saved):
    other = {"op": "reduce", "tile_rows": 1}
    rows = {None: [{"baseM": 128}, other], False: [{"baseM": 8}, other], True: [{"baseM": 128}]}
    assert {key: READERS["verify"](saved("t.json", own)).summary().legal for key, own in rows.items()} == {
        key: key for key in rows
    }


def test_an_assumed_value_gives_way_in_a_table_as_in_one_tiling():
    space, tiling = tilesat.space("elementwise", n=272), {"cores": 16, "per_core": 32, "tile": 32, "buffers": 1}
    assert space.verify(tiling).legal
    assert legal(space.verify_table([tiling, tiling | {"per_core": 16, "cores": 1}])) == [True, False]


def test_plain_and_quoted_stretches_of_a_long_table_keep_their_lines(saved):
    path = saved("t.csv", "a,b\n" + "1,2\n" * 5000 + ',\n3,"x\ny"\n4\n' + "5,6\n" * 5000)
    (sheet,) = read_sheets(path, ["a"])
    assert sheet.table["a"].to_pylist() == ["1"] * 5000 + ["3", "4"] + ["5"] * 5000
    assert list(sheet.lines) == [*range(2, 5002), 5003, *range(5005, 10006)]


CELLS = st.sampled_from(["", "16", " 32 ", "a b", "x,y", 'say "so"', "é", "one\ntwo"])


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.lists(CELLS, max_size=3), max_size=6), st.sampled_from(",;\t|"))
def test_rows_and_columns_hold_every_cell_that_was_written(tmp_path_factory, rows, separator):
    names, text = ["a", "b", "c"], io.StringIO()
    csv.writer(text, delimiter=separator).writerows([names, *rows])
    (path := tmp_path_factory.getbasetemp() / "any.csv").write_text(text.getvalue(), newline="")
    written = [{name: cell.strip() for name, cell in zip(names, row, strict=False) if cell} for row in rows if any(row)]
    read = list(read_rows(path, names))
    assert [cells for _, cells in read] == written
    if written:
        (sheet,) = read_sheets(path, names)
        columns = [{name: cell for name, cell in row.items() if cell} for row in sheet.table.to_pylist()]
        assert [(sheet.place(row), cells) for row, cells in enumerate(columns)] == read
