"""Which chips get a tuning bank, and which entries of a bank are judged."""

import json

import pytest

import tilesat

WORDS = ["matmul", "m=512", "n=512", "k=512"]
FOR_950 = "Ascend950PR_9589_32_AiCore_MatMulV3_runtime_kb.json"
CONVOLUTION = {"op": "Conv3DBackpropFilterV2", "info_dict": {"co": 32}, "knowledge": {"baseM": 32}}


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    path = tmp_path_factory.mktemp("bank") / "bank.json"
    tilesat.write_bank(path, tilesat.space("matmul", m=512, n=512, k=512).solve())
    return path


@pytest.mark.parametrize("chip", ["950PR_9579", "350", "310B1"])
@pytest.mark.parametrize("command", [["solve"], ["tune", "--run", "touch ran"]])
def test_no_command_writes_a_bank_that_the_chip_never_reads(cli, tmp_path, monkeypatch, command, chip):
    monkeypatch.chdir(tmp_path)
    outcome = cli(command[0], *WORDS, *command[1:], "--chip", chip, "--bank", ".")
    assert (outcome.status, "reads no MatMulV3 bank" in outcome.err, list(tmp_path.iterdir())) == (2, True, [])


def test_python_neither_writes_nor_copies_one(bank, tmp_path):
    result = tilesat.space("matmul", chip="950", m=512, n=512, k=512).solve()
    for path, source, chip in [
        (tmp_path, result, None),
        (tmp_path / FOR_950, bank, None),
        (tmp_path / "b", bank, "A5"),
    ]:
        with pytest.raises(tilesat.InputError, match="reads no MatMulV3 bank"):
            tilesat.write_bank(path, source, chip=chip)
    assert list(tmp_path.iterdir()) == []


def test_a_familys_bank_is_named_after_the_picked_part(cli, tmp_path):
    assert cli("solve", *WORDS, "--chip", "A3", "--bank", tmp_path).status == 0
    assert (tmp_path / "Ascend910_9392_24_AiCore_MatMulV3_runtime_kb.json").exists()


def test_a_bank_named_for_the_old_910b_is_judged_on_it(cli, bank, tmp_path):
    path = tmp_path / "Ascend910B_30_AiCore_MatMulV3_runtime_kb.json"
    path.write_text(bank.read_text())
    assert cli("verify", "matmul", "--tiling", path, "--json").json["chip"] == "Ascend910B-gen1"


def test_a_convolutions_bank_is_not_judged(cli, tmp_path):
    path = tmp_path / "Ascend910B2_24_AiCore_Conv3DBackpropFilterV2_runtime_kb.json"
    path.write_text(json.dumps(CONVOLUTION) + "\n")
    status, out, _ = cli("verify", "matmul", "--tiling", path)
    assert (status, "Conv3DBackpropFilterV2" in out, "not matmul" in out, "0 of 1" in out) == (3, True, False, False)


def test_a_950s_entry_is_not_judged(cli, bank, tmp_path):
    (tmp_path / FOR_950).write_text(bank.read_text())
    outcome = cli("verify", "matmul", "--tiling", tmp_path / FOR_950, "--json")
    assert (outcome.status, outcome.json["legal"]) == (3, None)


def test_entries_that_are_not_judged_are_counted_apart(cli, bank, tmp_path):
    entry = json.loads(bank.read_text())
    unknown = entry | {"knowledge": entry["knowledge"] | {"tilingEnable": 7, "baseM": 4096}}
    (tmp_path / "mixed.json").write_text("".join(json.dumps(row) + "\n" for row in (entry, unknown, CONVOLUTION)))
    status, out, _ = cli("verify", "matmul", "--tiling", tmp_path / "mixed.json", "--json")
    verdict = json.loads(out)
    assert (status, verdict["legal"], verdict["illegal"], sum(verdict["unsupported"].values())) == (3, None, 0, 2)
