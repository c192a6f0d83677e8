"""Tuning banks of the convolutions."""

import json

import pytest

import tilesat

INFO = {"aDtype": 1, "bDtype": 1, "aShapeN": 2, "aShapeH": 16, "aShapeW": 32, "bShapeN": 64, "bShapeC": 32}
INFO |= {"bShapeH": 3, "bShapeW": 1, "groups": 1, "strideH": 2, "strideW": 1, "dilationH": 1, "dilationW": 1}
INFO |= {"padTop": 1, "padBottom": 0, "padLeft": 0, "padRight": 0, "biasFlag": True}
DEPTH = {"aShapeD": 4, "bShapeD": 1, "strideD": 1, "dilationD": 1, "padHead": 0, "padTail": 0}
SHARED = {"batchDim": 2, "nDim": 1, "groupDim": 1, "kL0": 48, "nL0": 64, "kAL1": 96, "kBL1": 96, "nBL1": 64}
SHARED |= {"pBufferFlag": 3, "iterateMNOrder": 0, "biasFullLoadFlag": 1}
FLAT = SHARED | {"mMode": 1, "hoDim": 2, "woDim": 1, "hoL0": 64, "hoL1": 128, "woL0": 0, "woL1": 0}
ROWS = SHARED | {"mMode": 0, "hoDim": 4, "woDim": 2, "hoL0": 1, "hoL1": 2, "woL0": 16, "woL1": 16}
A2 = SHARED | {"doDim": 4, "mDim": 2, "mL0": 64, "mAL1": 128}


def judged(tmp_path, operator, op, info, knowledge, chip="Ascend950PR_9589_32"):
    path = tmp_path / f"{chip}_AiCore_{op}_runtime_kb.json"
    path.write_text("\ufeff" + json.dumps({"id": 1, "info_dict": info, "knowledge": knowledge, "op": op}) + "\r\n")
    return tilesat.verify_file(operator, path)


@pytest.mark.parametrize(
    ("knowledge", "fields"),
    [
        (FLAT, {"hw_mode": 0, "mDim": 2, "wDim": 1, "mL0": 64, "mAL1": 128, "hoL0": 1, "hoL1": 1}),
        (ROWS, {"hw_mode": 1, "mDim": 4, "wDim": 2, "mL0": 16, "mAL1": 16, "hoL0": 1, "hoL1": 2}),
    ],
)
def test_an_entry_of_the_950(tmp_path, knowledge, fields):
    verdict = judged(tmp_path, "conv2d", "Conv2DV2", INFO, knowledge).explain(0)
    assert verdict.legal and verdict.chip == "Ascend950PR_9589"
    assert (fields | SHARED).items() <= verdict.tiling.items()
    assert [verdict.problem[name] for name in ("x_shape", "filter_shape", "stride", "pad")] == [
        *([2, 32, 16, 32], [64, 32, 3, 1], [2, 1], [1, 0, 0, 0])
    ]


def test_an_entry_of_a2_has_the_cores_of_its_files_name(tmp_path):
    assert judged(tmp_path, "conv3d", "Conv3D", INFO | DEPTH, A2, "Ascend910B3_20")[0].legal
    assert judged(tmp_path, "conv3d", "Conv3D", INFO | DEPTH, A2, "Ascend910B3_10")[0].broken_rules == ["cores"]


@pytest.mark.parametrize(
    ("operator", "op", "info", "knowledge", "why"),
    [
        ("conv2d", "Conv2DV2", INFO, SHARED, "has no mMode"),
        ("conv2d", "Conv2DV2", INFO | {"bDtype": 2}, FLAT, "data types"),
        ("conv2d", "Conv2DV2", INFO, FLAT | {"khL1": 1}, "khL1"),
        ("conv2d", "Conv2DV2", INFO | {"strideH": 100}, FLAT, "outside the model"),
    ],
)
def test_what_is_not_judged(tmp_path, operator, op, info, knowledge, why):
    (row,) = judged(tmp_path, operator, op, info, knowledge)
    assert row.legal is None and why in row.unsupported


@pytest.mark.parametrize(
    ("operator", "op", "why"),
    [
        ("conv2d", "Conv3DV2", "the operator conv3d"),
        ("conv2d", "MatMulV3", "not read for conv2d"),
        ("conv3d-backprop-filter", "Conv3DBackpropFilterV2", "not read: .* 950's own gradient kernel"),
    ],
)
def test_a_bank_that_the_operator_does_not_read_is_refused(tmp_path, operator, op, why):
    with pytest.raises(tilesat.InputError, match=why):
        judged(tmp_path, operator, op, {}, {})


def test_another_operators_entry_among_its_own_is_not_judged(tmp_path):
    entries = [{"info_dict": INFO, "knowledge": FLAT, "op": op} for op in ("Conv3DBackpropInputV2", "Conv2DV2")]
    path = tmp_path / "Ascend950PR_9589_32_AiCore_Conv2DV2_runtime_kb.json"
    path.write_text("\n".join(map(json.dumps, entries)))
    assert [row.legal for row in tilesat.verify_file("conv2d", path)] == [None, True]


def test_a_value_that_is_no_number(tmp_path):
    with pytest.raises(tilesat.InputError, match=r"knowledge\.kL0"):
        judged(tmp_path, "conv2d", "Conv2DV2", INFO, FLAT | {"kL0": "big"})
