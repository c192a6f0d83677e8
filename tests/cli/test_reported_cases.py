"""Errors and files in the forms that public reports take, each with what its answer must hold."""

import re
import shutil

import pytest

CASES = 39


@pytest.mark.parametrize("number", range(1, CASES + 1))
def test_a_reported_case_gets_its_answer(number, cli, data, reference, tmp_path, monkeypatch):
    cases = reference("reports/cases.jsonl")
    assert len(cases) == CASES
    monkeypatch.chdir(shutil.copytree(data / "reports", tmp_path / "reports"))
    tmp_path.joinpath("reports").chmod(0o700)  # the copy of a read-only folder is read-only, and batch writes a file
    outcome, expected = cli(*cases[number - 1]["argv"]), cases[number - 1]["expect"]
    assert outcome.status in expected["exit"], outcome
    for pattern in expected.get("stdout_has", []):
        assert re.search(pattern, outcome.out), outcome
    for pattern in expected.get("output_has", []):
        assert re.search(pattern, outcome.out + outcome.err), outcome
