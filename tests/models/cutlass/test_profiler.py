import pytest

import tilesat
from tilesat.tools.tune.calibrate import read_table

RUN = {
    **{"Problem": 1, "Provider": "CUTLASS", "OperationKind": "gemm"},
    "Operation": "cutlass_tensorop_f16_s16816gemm_f16_256x128_32x3_nt_align8",
    **{"Disposition": "passed", "Status": "success", "gemm_kind": "universal", "m": 1024, "n": 512, "k": 2048},
    **{"A": "f16:column", "B": "f16:row", "C": "f16:column", "D": "f16:column", "split_k_mode": "serial"},
    **{"split_k_slices": 1, "batch_count": 1, "op_class": "tensorop", "accum": "f32", "cta_m": 256, "cta_n": 128},
    **{"cta_k": 32, "cluster_m": "", "stages": 3, "warps_m": 4, "warps_n": 2, "warps_k": 1, "inst_m": 16, "inst_n": 8},
    **{"inst_k": 16, "min_cc": 80, "max_cc": 1024, "Runtime": 0.25, "GB/s": 1},
}


def table(folder, *changes):
    path = folder / "report.gemm.csv"
    path.write_text("\n".join(",".join(map(str, row)) for row in [RUN, *((RUN | c).values() for c in changes)]))
    return path


def test_a_row_is_the_kernel_that_its_name_says(tmp_path):
    verdict = tilesat.verify_file("cutlass-gemm", table(tmp_path, {})).explain(0)
    assert verdict.legal
    assert [verdict.tiling[f"warp_shape_{axis}"] for axis in "mnk"] == [64, 64, 32]
    assert (verdict.tiling["alignment_A"], verdict.tiling["split_k_mode"]) == (8, "none")
    assert [verdict.problem[name] for name in ("m", "layout_A", "layout_B")] == [1024, "col", "row"]


def test_rows_outside_the_model_spoil_no_other(tmp_path):
    outside = [{"batch_count": 4}, {"A": "cf32:row"}, {"Operation": "cutlass3x_sm90"}, {"OperationKind": "conv2d"}]
    path = table(tmp_path, {}, {"Provider": "cuBLAS"}, {"stages": 9}, *outside)
    assert [row.legal for row in tilesat.verify_file("cutlass-gemm", path)] == [True, False, None, None, None, None]


def test_times_are_in_milliseconds_and_a_wrong_run_has_none(tmp_path):
    path = table(tmp_path, {}, {"Disposition": "incorrect"}, {"Status": "error_internal", "Runtime": 0})
    rows = read_table(tilesat.operator("cutlass-gemm"), path)
    assert [(row.time_us, row.error) for row in rows] == [(250, None), (None, "incorrect"), (None, "error_internal")]


@pytest.mark.parametrize("warps", [0, 3, "x", ""])
def test_a_bad_cell_is_named_with_its_line(tmp_path, warps):
    with pytest.raises(tilesat.InputError, match=r"csv:2: .*warps_?m"):
        tilesat.verify_file("cutlass-gemm", table(tmp_path, {"warps_m": warps}))


def test_a_line_of_other_text_is_quoted(tmp_path):
    path = table(tmp_path, {})
    path.write_text(f"{path.read_text()}\nend of report\n")
    with pytest.raises(tilesat.InputError, match=r"csv:3: .* not 'end of report'"):
        tilesat.verify_file("cutlass-gemm", path)


def test_a_size_with_grouped_digits_is_an_error_and_not_an_uncovered_kernel(tmp_path):
    with pytest.raises(tilesat.InputError, match="csv:2: m must be"):
        tilesat.verify_file("cutlass-gemm", table(tmp_path, {"m": "1.024"}))


def test_reports_may_be_joined_with_their_headers(tmp_path):
    path = table(tmp_path, {}, {name: name for name in RUN}, {})
    assert [row.legal for row in tilesat.verify_file("cutlass-gemm", path)] == [True, True]
