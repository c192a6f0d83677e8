import csv
import itertools
import random

import numpy as np
import pytest

import tilesat
from tilesat.core.io.read import Record
from tilesat.tools.batch.profile import read_profile

SUMMARY_NAMES = {"Name": "Op Name", "Type": "OP Type", "Duration(us)": "Task Duration(us)", "Block Dim": "Block Num"}


def call(kind, inputs, outputs, time_us=100.0, dtype="DT_BF16", formats=None, **more):
    """A row as the profiler writes it."""
    cells = {"Name": f"aclnn_{kind}", "Type": kind, "Duration(us)": time_us, "Block Dim": 20}
    layouts = iter(formats or itertools.repeat("ND"))
    for side, shapes in (("Input", inputs), ("Output", outputs)):
        cells[f"{side} Shapes"] = '"' + ";".join(",".join(map(str, shape)) for shape in shapes) + '"'
        cells[f"{side} Data Types"] = ";".join([dtype] * len(shapes))
        cells[f"{side} Formats"] = ";".join(next(layouts) for _ in shapes)
    return cells | more


def linear(m, n, k, time_us=100.0, **more):
    return call("MatMulV3", [(m, k), (n, k)], [(m, n)], time_us, **more)


def read(*rows, vector=False):
    return read_profile((Record(f"p:{number}", row) for number, row in enumerate(rows, 2)), "p", vector)


def problem(row, vector=False):
    (layer,) = read(row, vector=vector).layers
    tilesat.space(layer.part.op, **layer.part.problem)
    return layer.part.problem


def save(path, rows, names=None, **options):
    with path.open("w", newline="") as file:
        writer = csv.writer(file, **options)
        writer.writerows([[(names or {}).get(name, name) for name in rows[0]], *(row.values() for row in rows)])
    return path


@pytest.mark.parametrize(("trans_a", "trans_b"), list(itertools.product([False, True], repeat=2)))
@pytest.mark.parametrize("batch", [(), (2, 3)])
def test_the_output_tells_which_inputs_are_transposed(trans_a, trans_b, batch):
    a, b = np.ones((*batch, 5, 7)), np.ones((*batch, 7, 9))
    stored = [(x.swapaxes(-1, -2) if turned else x).shape for x, turned in ((a, trans_a), (b, trans_b))]
    found = problem(call("BatchMatMulV2", [*stored, (9,)], [(a @ b).shape]))
    stated = [found[name] for name in ("batch", "m", "n", "k", "trans_a", "trans_b", "bias")]
    assert stated == [np.prod(batch), 5, 9, 7, trans_a, trans_b, True]


def test_a_weight_in_cube_blocks_has_the_sizes_of_the_plain_operands():
    blocks = np.zeros((1008, 528)).reshape(63, 16, 33, 16).transpose(2, 0, 1, 3)  # [1000, 520], padded
    found = problem(call("MatMulV2", [(12, 520), blocks.shape], [(12, 1000)], formats=["ND", "FRACTAL_NZ", "ND"]))
    assert [found[name] for name in ("m", "n", "k", "trans_b", "formats")] == [12, 1000, 520, True, ["ND", "NZ", "ND"]]


@pytest.mark.parametrize(
    ("q", "kv"),
    [
        ((4096, 2, 2048), (1024, 2, 512)),
        ((2, 4096, 2048), (2, 1024, 512)),
        ((2, 16, 4096, 128), (2, 4, 1024, 128)),
        ((2, 4096, 16, 128), (2, 1024, 4, 128)),
    ],
)
@pytest.mark.parametrize(("mask", "causal"), [((), False), ((2048, 2048), True), ((4096, 1024), False)])
def test_attention_is_read_in_each_layout(q, kv, mask, causal):
    found = problem(call("FlashAttentionScore", [q, kv, kv, (), (), (), mask], [(2, 16, 4096, 8)] * 2 + [(), q]))
    names = ("batch", "heads_q", "heads_kv", "seq_q", "seq_kv", "head_dim", "head_dim_v", "causal")
    assert [found[name] for name in names] == [2, 16, 4, 4096, 1024, 128, 128, causal]


def test_quantised_products_have_their_scales():
    types = {"Input Data Types": "INT8;INT8;DT_BF16;DT_UNDEFINED;DT_UNDEFINED;FLOAT"}
    found = problem(call("QuantBatchMatmulV3", [(8, 512), (512, 64), (64,), (), (), (8,)], [(8, 64)], **types))
    assert [found[name] for name in ("dtype", "out_dtype", "scale_a", "scale_b")] == [
        "int8",
        "bfloat16",
        "token",
        "channel",
    ]
    types = {"Input Data Types": "DT_BF16;INT4;DT_BF16"}
    found = problem(call("WeightQuantBatchMatmulV2", [(8, 512), (512, 64), (4, 64)], [(8, 64)], **types))
    assert [found[name] for name in ("dtype", "dtype_b", "scale_b", "group_size")] == ["bfloat16", "int4", "group", 128]


def test_vector_kernels_are_read_on_request():
    scaled = call("Mul", [(64, 32), ()], [(64, 32)])
    assert read(scaled, linear(8, 16, 32)).skipped[0].reason == "--vector adds it"
    found = problem(scaled, vector=True)
    assert (found["n"], found["function"], [x["role"] for x in found["tensors"]]) == (2048, "mul", ["in", "out"])
    found = problem(call("RmsNorm", [(64, 2, 32), (32,)], [(64, 2, 32), (64, 2, 1)]), vector=True)
    assert (found["kind"], found["rows"], found["cols"]) == ("rmsnorm", 128, 32)


def test_only_a_gap_beyond_the_error_is_a_saving_and_calls_multiply_it(tmp_path):
    sizes = {"often": (4096, 2048, 1024), "once": (4096, 4096, 1024), "close": (4096, 8192, 1024)}
    best = {
        name: tilesat.space("matmul", m=m, n=n, k=k, dtype="bf16", trans_b=True).solve()
        for name, (m, n, k) in sizes.items()
    }
    us = {name: result.solutions[0].cost.time_us for name, result in best.items()}
    rows = [linear(*sizes["close"], us["close"] * (1 + best["close"].cost_error / 2))] * 100
    rows += [linear(*sizes["once"], us["once"] + 300), call("hcom_allReduce_", [], [], 5000)]
    rows += [linear(*sizes["often"], us["often"] + extra) for extra in (9000, 200, 200)]  # the first warms up
    done = tilesat.batch(save(tmp_path / "p.csv", rows), tmp_path / "r.jsonl", workers=1)
    ranking = done.summary.profile
    assert [(kernel.calls, round(kernel.saving_us)) for kernel in ranking.kernels] == [(3, 600), (1, 300), (100, 0)]
    assert (ranking.calls, ranking.measured_us) == (105, pytest.approx(sum(row["Duration(us)"] for row in rows)))
    assert [(kernel.op_type, kernel.time_us) for kernel in done.summary.skipped] == [("hcom_allReduce_", 5000)]
    done.export(tmp_path / "ranked.csv")
    exported = csv.DictReader((tmp_path / "ranked.csv").read_text(encoding="utf-8-sig").splitlines())
    assert [round(float(row["saving_us"])) for row in exported] == [600, 300, 0]


def test_a_cost_without_a_known_error_claims_no_saving(tmp_path, cli):
    path = save(tmp_path / "p.csv", [linear(64, 128, 32, 1e6, dtype="FLOAT16")])
    outcome = cli("batch", path, "-o", tmp_path / "r.jsonl", "--chip", "310P3", "--workers", 1)
    assert "not judged" in outcome.out and "No saving is judged" in outcome.out and "ran on 20 cores" in outcome.out


def test_both_tables_give_one_ranking_however_they_are_saved(tmp_path):
    rows = [linear(64, 128, 32, 12.5), call("Conv2D", [(1, 1, 8, 8, 16)], [(1, 1, 8, 8, 16)], 3.25)]
    european = [row | {"Duration(us)": str(row["Duration(us)"]).replace(".", ",")} for row in rows]
    paths = [save(tmp_path / "a.csv", rows), save(tmp_path / "b.csv", european, SUMMARY_NAMES, delimiter=";")]
    first, second = (tilesat.batch(path, tmp_path / "r.jsonl", workers=1).summary for path in paths)
    assert (first.profile, first.skipped) == (second.profile, second.skipped)
    assert first.skipped[0].is_product and "strides" in first.skipped[0].reason


@pytest.mark.parametrize(
    ("cores", "mhz", "chip", "warns"),
    [(20, 1800, "910B3", False), (24, 1800, "910B2", False), (24, 1850, "910B1", False), (20, 1650, "910B4", True)],
)
def test_the_cores_and_the_clock_choose_the_chip(cores, mhz, chip, warns, tmp_path):
    counters = {"Block Dim": cores, "aicore_time(us)": 10, "aic_total_cycles": 10 * cores * mhz}
    done = tilesat.batch([linear(64, 128, 32, **counters)], tmp_path / "r.jsonl", workers=1)
    assert [row.chip for row in done] == [f"Ascend{chip}"]
    assert any(f"freq_mhz={mhz}" in note for note in done.summary.notes) == warns


def test_a_first_generation_profile_is_known_by_its_clock(tmp_path):
    counters = {"Block Dim": 32, "aicore_time(us)": 10, "total_cycles": 10 * 32 * 1000}
    (row,) = tilesat.batch([linear(64, 128, 32, dtype="FLOAT16", **counters)], tmp_path / "r.jsonl", workers=1)
    assert row.chip == "Ascend910A"


def test_a_bad_profile_is_refused_with_its_cause(tmp_path):
    with pytest.raises(tilesat.InputError, match=r"without shapes.*Level1"):
        tilesat.batch([{"Name": "x", "Type": "N/A", "Block Dim": 1, "Duration(us)": 3}], tmp_path / "r.jsonl")
    with pytest.raises(tilesat.InputError, match=r"p:3: the duration .* not 'nan'"):
        read(linear(8, 16, 32), linear(8, 16, 32, "nan"))
    with pytest.raises(tilesat.InputError, match="row 1: the row has no Duration"):
        tilesat.batch([linear(8, 16, 32, None)], tmp_path / "r.jsonl")
    with pytest.raises(tilesat.InputError, match="make no matrix product"):
        read(call("MATMUL", [(3, 5), (6, 7)], [(3, 7)]))


def test_every_call_is_a_layer_or_skipped_whatever_its_shapes():
    generator = random.Random(0)
    kinds = ["MatMul", "FlashAttentionScore", "RmsNorm", "LayerNormV4", "SoftmaxV2", "Add", "SwiGlu"]

    def shapes():
        return [
            generator.choices([-1, 0, *[1, 2, 16] * 9], k=generator.randrange(6)) for _ in range(generator.randrange(5))
        ]

    profile = read(*(call(generator.choice(kinds), shapes(), shapes()) for _ in range(3000)), vector=True)
    assert sum(layer.part.runs for layer in profile.layers) + sum(kernel.calls for kernel in profile.skipped) == 3000


def test_the_reported_table_holds_two_products(data, tmp_path):
    done = tilesat.batch(data / "reports" / "kernel_details.csv", tmp_path / "r.jsonl", workers=1)
    found = [[row.problem[name] for name in ("m", "n", "k", "trans_b")] for row in done]
    assert found == [[512, 3072, 1024, True], [512, 1024, 3072, False]]
