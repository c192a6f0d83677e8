"""Input past a limit, and a machine that runs out or is interrupted."""

import os
import shlex
import subprocess
import sys
import tracemalloc
import warnings
from pathlib import Path

import pytest

import tilesat
from tilesat.core.io.files import MIB, read_bytes
from tilesat.core.io.journal import locked
from tilesat.models.cutlass.table_file import read_kernels
from tilesat.solver.engines.diagram import Diagram

MATMUL = ("matmul", "m=4096", "n=4096", "k=4096")


def test_reading_takes_no_more_memory_than_is_kept(tmp_path):
    (small := tmp_path / "small").write_bytes(b"abc")
    with (large := tmp_path / "large").open("wb") as file:
        file.truncate(64 * MIB + 1)
    tracemalloc.start()
    try:
        assert read_bytes(small) == b"abc"
        with pytest.raises(tilesat.InputError, match="larger than the limit of 64 MiB"):
            read_bytes(large)
        assert tracemalloc.get_traced_memory()[1] < MIB
    finally:
        tracemalloc.stop()


def test_an_endless_stream_is_refused():
    with pytest.raises(tilesat.InputError, match="larger than the limit of 1 MiB"):
        read_bytes("/dev/zero", MIB)


def test_a_read_only_file_is_not_replaced(cli, tmp_path, monkeypatch):
    (path := tmp_path / "kept.csv").write_text("old")
    path.chmod(0o444)
    if os.geteuid() == 0:  # root may write to any file
        monkeypatch.setattr(os, "access", lambda *_: False)
    outcome = cli("sample", "matmul", "m=64", "n=64", "k=64", "-n", 1, "-o", path)
    assert (outcome.status, path.read_text()) == (2, "old")
    assert "it is read-only" in outcome.err


@pytest.mark.parametrize(("failure", "status", "said"), [(KeyboardInterrupt, 130, ""), (MemoryError, 3, "error")])
def test_ctrl_c_at_start_up_and_full_memory_give_no_traceback(cli, monkeypatch, failure, status, said):
    def fail(first_word):
        raise failure

    monkeypatch.setattr("tilesat.cli.app.build_app", fail)
    outcome = cli("chips")
    assert (outcome.status, outcome.err[:5]) == (status, said)


def test_a_sample_too_long_to_print_is_refused(cli):
    outcome = cli("sample", *MATMUL, "-n", 100_001, "--json")
    assert outcome.status == 2
    assert "give -o FILE" in outcome.err


def test_maximal_refuses_a_large_space_before_listing_it(monkeypatch):
    model = tilesat.Model()
    for number in range(16):
        model.choose(f"block{number}", [1, 2, 4, 8])
    monkeypatch.delattr(Diagram, "batches")
    with pytest.raises(tilesat.InputError, match="among at most 8,388,608"):
        tilesat.space(model).maximal()


def test_python_says_nothing_of_its_own_about_a_condition():
    model = tilesat.Model()
    model.choose("a", range(1, 9))
    with warnings.catch_warnings(record=True, action="always") as said:
        assert tilesat.space(model).where("a > 2and a < 5").count() == 2
    assert said == []


def test_a_truth_value_is_an_exponent_as_in_python():
    assert tilesat.tuning_space({"a": range(1, 9)}, "a ** True <= 3").count() == 3


@pytest.mark.parametrize(("titles", "said"), [(49, ""), (50, "none of the first 50 lines is a header")])
def test_lines_above_a_header(cli, tmp_path, titles, said):
    (path := tmp_path / "titled.csv").write_text("title\n" * titles + "baseM,baseN\n128,128\n")
    outcome = cli("verify", *MATMUL, "--tiling", path)
    assert outcome.status == (2 if said else 0)
    assert said in outcome.err


def test_a_list_that_is_too_long_is_told_its_limit():
    with pytest.raises(tilesat.InputError, match=r"index=.*: it has more than the limit of 64 items"):
        tilesat.space("akg-vector", index=[[0, axis] for axis in range(65)], c1_range=[], c1_mod=[])


def test_control_characters_of_a_bad_value_do_not_reach_the_terminal(cli):
    outcome = cli("count", *MATMUL, "kernel=\x1b[2Japi\nmore")
    assert outcome.status == 2
    assert outcome.err.strip().isprintable()


def test_a_lock_that_cannot_be_made_is_blamed_on_the_output(tmp_path):
    (tmp_path / ".bank.json.lock").mkdir()
    with pytest.raises(tilesat.InputError, match=r"cannot write .*/bank\.json"), locked(tmp_path / "bank.json"):
        pass


def test_a_table_of_kernels_may_hold_remarks(tmp_path):
    line = (Path(__file__).parents[2] / "examples/cutlass/kernels.jsonl").read_text().splitlines()[0]
    (plain := tmp_path / "plain.jsonl").write_text(line)
    (remarked := tmp_path / "remarked.jsonl").write_text(line.replace("{", '{"Remarks": "fast", ', 1))
    assert read_kernels(remarked)[0].kernel == read_kernels(plain)[0].kernel


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(("command", "status"), [("keys count missing.h 2>/dev/full", 2), ("--help >&-", 0)])
def test_a_broken_stream_does_not_change_the_exit_status(command, status):
    line = f"{shlex.quote(sys.executable)} -c 'from tilesat.cli.main import main; main()' {command}"
    assert subprocess.run(["sh", "-c", line], check=False, timeout=60).returncode == status


def test_a_name_with_a_nul_is_bad_input():
    with pytest.raises(tilesat.InputError, match="no file can have this name"):
        tilesat.space("ker\0nel.toml")
