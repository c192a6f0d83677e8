import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples" / "cutlass"
TABLE, MISTAKES, KEY = (EXAMPLES / name for name in ("kernels.jsonl", "mistakes.jsonl", "medium.json"))
PROBLEM = ("m=512", "n=512", "k=512", "layout_B=col")


def test_check_passes_a_sound_table(cli):
    outcome = cli("table", "check", TABLE, "--json")
    assert (outcome.status, outcome.json["ok"], outcome.json["count"]) == (0, True, 9)


def test_check_reports_duplicates_and_illegal_kernels(cli):
    outcome = cli("table", "check", MISTAKES, "--json")
    assert outcome.status == 1
    assert [filed["place"] for filed in outcome.json["duplicates"][0]["kernels"]] == [f"{MISTAKES}:1", f"{MISTAKES}:2"]
    assert [fault["kernel"]["name"] for fault in outcome.json["illegal"] + outcome.json["slow"]] == [
        "long_k",
        "wide_warp",
    ]


def test_find_has_a_status_for_one_none_and_several(cli):
    assert cli("table", "find", TABLE, "--key", KEY, "--json").json["match"]["kernel"]["name"] == "medium"
    missed = cli("table", "find", TABLE, "--key", KEY, "stages=4", "--json")
    assert (missed.status, missed.json["nearest"][0]["differences"]) == (1, {"stages": {"wanted": 4, "found": 2}})
    several = cli("table", "find", MISTAKES, "--key", KEY)
    assert several.status == 2 and "2 kernels have this key" in several.err


def test_a_key_may_be_typed(cli):
    fields = json.loads(KEY.read_text())
    typed = [f"{name}={value}".replace(" ", "") for name, value in fields.items()]
    for arguments in (typed, ["--key", ",".join(typed)], ["--key", json.dumps(fields)]):
        assert "(medium)" in cli("table", "find", TABLE, *arguments).out


def test_one_axis_of_a_stored_key_may_be_changed(cli):
    assert "(large)" in cli("table", "find", TABLE, "--key", KEY, "threadblock_shape_n=256").out


def test_find_ranks_for_a_problem(cli):
    outcome = cli("table", "find", TABLE, *PROBLEM, "--top", 2, "--json")
    assert (outcome.status, outcome.json["count"], len(outcome.json["kernels"])) == (0, 6, 2)
    assert cli("table", "find", TABLE, *PROBLEM, "--chip", "V100").status == 1


def test_a_gpus_figures_may_be_changed(cli):
    stock, changed = (
        cli("table", "find", TABLE, *PROBLEM, "--chip", "sm_86", *more, "--json").json["kernels"][0]["cost"]["cycles"]
        for more in ([], ["--chip-set", "sms=2"])
    )
    assert changed > stock
    assert cli("table", "check", TABLE, "--chip", "sm_80", "--chip-set", "sm=75").status == 1


def test_a_kernel_close_to_the_register_file_is_not_just_called_slow(cli, tmp_path):
    tight = {"threadblock_shape": [128, 256, 32], "warp_shape": [32, 64, 32]}
    (tmp_path / "t.json").write_text(json.dumps(json.loads(KEY.read_text()) | tight))
    assert "legal but may not launch" in cli("table", "check", tmp_path / "t.json", "--chip", "A100").out


def test_a_name_cannot_drive_the_terminal(cli, tmp_path):
    (tmp_path / "t.json").write_text(json.dumps(json.loads(KEY.read_text()) | {"name": "a\x1b[2J[bold]"}))
    out = cli("table", "find", tmp_path / "t.json", *PROBLEM).out
    assert "\x1b" not in out and "[bold]" in out


def test_a_name_is_escaped_where_the_output_is_ascii(tmp_path):
    (tmp_path / "t.json").write_text(json.dumps(json.loads(KEY.read_text()) | {"name": "gro\xdf"}))
    command = [
        sys.executable,
        "-c",
        "from tilesat.cli.main import main; main()",
        "table",
        "find",
        "t.json",
        "--key",
        KEY,
    ]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True)
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, rb"Found t.json (gro\xdf)")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["find", TABLE], "either a key"),
        (["find", TABLE, "warp_shape=1,1,1"], "is missing"),
        (["find", TABLE, "stages=2"], "key: element_accumulator is missing"),
        (["find", TABLE, "n=512", "dtype=f16"], "problem of cutlass-gemm: m is missing"),
        (["check", TABLE, "--chip-set", "sms=68"], "give both"),
        (["find", TABLE, "--key", KEY, "--chip", "A100"], "same on every GPU"),
        (["find", TABLE, *PROBLEM, "--top", 0], "at least 1"),
        (["check", TABLE, "--conv-key", "oldest"], "did you mean 'older'"),
        (["check", TABLE, "--chip", "Ascend910B3"], "NVIDIA"),
        (["check", "absent.jsonl"], "cannot read"),
    ],
)
def test_bad_input_exits_2(cli, arguments, message):
    outcome = cli("table", *arguments)
    assert outcome.status == 2 and message in outcome.err
