"""Input past a limit, and a machine that runs out or is interrupted."""

import os
import tracemalloc
import warnings

import pytest

import tilesat
from tilesat.cli import main
from tilesat.formats.files import MIB, read_bytes
from tilesat.solver.diagram import Diagram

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
    def fail():
        raise failure

    monkeypatch.setattr(main, "build_app", fail)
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
