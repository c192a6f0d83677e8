"""`tilesat akg`, and AKG's forms in the core commands."""

import json
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples" / "akg"
CONV = ["conv", "fmap_shape=2,32,14,14", "filter_shape=48,32,3,3", "pad=1"]
MATMUL = ["akg-matmul", "m=16", "k=1024", "n=1024", "adj_y=true"]


def test_check_shows_what_each_number_became(cli):
    outcome = cli("akg", "check", *CONV, "--tiling", "conv_tile=14,48,65536,16,16,bypass=0")
    lines = [" ".join(line.split()) for line in outcome.out.splitlines()]
    assert outcome.status == 0
    assert {"tile_h 16 written as 14", "tile_m 208 written as 65536", "tile_w 16 left out"} <= set(lines)


def test_other_attrs_typed_as_words_are_written_back_as_flags_and_numbers(cli):
    words = "conv_tile=14,48,16,16,16,enable_double_buffer=False,multicore=0,target=cce"
    attrs = cli("akg", "check", *CONV, "--tiling", words, "--tiling", '{"label": "1"}', "--json").json["attrs"]
    kept = [attrs[key] for key in ("enable_double_buffer", "multicore", "target", "label")]
    assert json.dumps(kept) == '[false, 0, "cce", "1"]'


def test_check_says_no_to_a_row_of_akg_that_overflows(cli, tmp_path):
    (tmp_path / "attrs.json").write_text('{"dim": " 0 0 32 1 0 1 16 16 0 2 16 16 0 3 64 1"}')
    outcome = cli("akg", "check", *MATMUL, "--rules", "akg", "--tiling", tmp_path / "attrs.json", "--json")
    assert outcome.status == 1
    assert [outcome.json[key] for key in ("verdict", "rules", "listed_by_akg", "dim")] == [
        "illegal",
        ["l1"],
        True,
        None,
    ]


def test_emitted_attrs_and_repositories_verify(cli, tmp_path):
    attrs = cli("solve", *CONV, "--emit", "attrs").out
    assert cli("verify", *CONV, "--tiling", attrs).status == 0
    (tmp_path / "repository.json").write_text(cli("solve", *MATMUL, "--emit", "repository").out)
    assert cli("verify", "akg-matmul", "--tiling", tmp_path / "repository.json").status == 0


def test_a_table_may_hold_conv_tile_lists(cli, tmp_path):
    (tmp_path / "tiles.csv").write_text(
        'name;conv_tile;bypass\nfits;"[14, 48, 64, 16, 16]";0\nlarge;14,48,208,288,16;1\n'
    )
    rows = cli("verify", *CONV, "--tiling", tmp_path / "tiles.csv", "--json").json["rows"]
    assert [row["broken_rules"] for row in rows] == [[], ["l0a"]]


def test_an_empty_count_says_why(cli):
    outcome = cli("count", "conv-backprop-filter", *CONV[1:], "dilation=2")
    assert (outcome.status, outcome.out) == (1, "0\n")
    assert "no-dilation" in outcome.err


def test_batch_flags_are_given_for_square_products(cli, tmp_path):
    entry = {"metadata": {"attrs": {"dim": "0 0 1 1 0 1 2 2 0 2 2 2 0 3 16 16 0 4 16 16 0 5 2 2", "bypass": 1}}}
    (path := tmp_path / "repository.json").write_text(
        json.dumps({"2.BatchMatMul12.2": {"3_2_2_16_16--": {"float16--": entry}}})
    )
    assert "--batch-adj" in cli("akg", "repository", path).out
    assert cli("akg", "repository", path, "--batch-adj", "0,1").status == 0
    assert "bypass-format" in cli("akg", "repository", path, "--batch-adj", "0,0").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["akg", "repository", EXAMPLES / "tables.json"], "not an AKG repository"),
        (["akg", "repository", EXAMPLES / "repository.json", "--repair"], "-o FILE"),
        (["akg", "repository", EXAMPLES / "repository.json", "--batch-adj", "2"], "--batch-adj takes two flags"),
        (["verify", *CONV, "--tiling", EXAMPLES / "repository.json"], "verify it as akg-matmul"),
        (["solve", *MATMUL, "--emit", "repository", "--top", "2"], "one tiling for each problem"),
        (["solve", *MATMUL, "left_format=zZ", "--emit", "repository"], "only zN"),
        (["solve", *CONV, "--rules", "akg", "--fix", "tile_h=14", "--emit", "attrs"], "breaks no-alias"),
    ],
)
def test_bad_input_is_named(cli, arguments, message):
    outcome = cli(*arguments)
    assert outcome.status == 2
    assert message in outcome.err


def test_check_offers_no_option_that_it_refuses(cli):
    text = cli("akg", "check", "--help").out
    assert ["--fix" in text, "--where" in text, "--chip" in text] == [False, False, True]


@pytest.mark.parametrize("command", [["akg", "check"], ["verify"]])
def test_a_pasted_entry_is_read_as_its_attrs(cli, command):
    attrs = json.loads(cli("solve", *CONV, "--emit", "attrs").out)
    given = (attrs, {"metadata": {"attrs": attrs}}, {"metadata": {}}, {"metadata": {"attrs": 3}})
    plain, pasted, *empty = (cli(*command, *CONV, "--tiling", json.dumps(tiling)) for tiling in given)
    assert (pasted.status, pasted.out) == (0, plain.out)
    assert [(outcome.status, "holds no tiling" in outcome.err) for outcome in empty] == [(2, True)] * 2
