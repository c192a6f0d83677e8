"""The stages of a matmul, the choice of its kind of kernel, and the problems that they refuse."""

import pytest

import tilesat

SIZES = {"m": 256, "n": 512, "k": 1024}
W8A8 = {"dtype": "int8", "out_dtype": "bf16", "scale_a": "token", "scale_b": "channel"}
MX = {"dtype": "fp8", "scale_a": "mx", "scale_b": "mx"}
A16W4 = {"dtype_b": "int4", "scale_b": "group"}
TILE = {"baseM": 128, "baseN": 128, "baseK": 128}


def space(chip="910B3", **problem):
    return tilesat.space("matmul", chip=chip, **SIZES | problem)


def broken(found, **tiling):
    return [violation.rule for violation in found.verify(tiling, repair=False).violations]


def test_the_950_defaults_to_its_stock_kernel_and_a_stored_problem_keeps_its_own():
    assert space("950").solve().problem["kernel"] == "sliding"
    assert space("950", **space().solve().problem).instance.problem.kernel == "plain"


def test_a_batch_tells_the_950s_default_from_plain(cli, tmp_path):
    for kernel, has_tail_fields in (("", True), ("plain", False)):
        (tmp_path / "rows.csv").write_text(f"op,chip,m,n,k,kernel\nmatmul,950,64,64,64,{kernel}\nmatmul,A2,9,9,9,\n")
        assert cli("batch", tmp_path / "rows.csv", "-o", tmp_path / "out.jsonl").status == 0
        assert ('"plain"' in (tmp_path / "out.jsonl").read_text().splitlines()[0]) != has_tail_fields


def test_a_tiling_of_another_kind_gets_that_kinds_name_and_no_repair():
    tiling = TILE | {"singleCoreM": 256, "singleCoreN": 256, "usedCoreNum": 1}
    verdict = space().verify(tiling)
    assert (verdict.legal, verdict.repair) == (False, None)
    assert "kernel=waves" in verdict.notes[-1]
    assert "kernel=api" not in verdict.notes[-1]
    assert space(kernel="plain").verify(tiling).repair


def test_any_offers_the_chips_kinds_and_a_resident_side_only_outside_a_batch():
    def offered(found):
        return [tuple(variant.values()) for variant, _ in found.alternatives]

    assert {("sliding",), ("stream_k",), ("waves", "b"), ("sliding", "a")} <= {*offered(space("950", kernel="any"))}
    assert offered(space(kernel="any", batch=8)) == [("plain",), ("api",), ("waves",), ("batched",)]
    assert offered(space(kernel="any", resident="a")) == [("plain",), ("waves",)]


def test_a_resident_input_is_read_once_a_core():
    tall = {"m": 150000, "n": 96, "k": 128, "cache": "warm"}
    streamed, kept = (space(**tall, resident=side).verify(TILE | {"baseN": 96}) for side in ("none", "b"))
    assert kept.usage["l1"].buffers["resident B"] == 96 * 128 * 2
    assert kept.cost.terms["load-l1"] < 0.7 * streamed.cost.terms["load-l1"]


def test_two_resident_inputs_need_a_core_for_each_pair_of_panels():
    tiling = TILE | {"stepM": 1, "stepN": 1}  # 2 panels of A and 4 of B
    assert broken(space(resident="both"), **tiling, usedCoreNum=4) == ["resident-panel"]
    assert broken(space(resident="both"), **tiling, usedCoreNum=8) == []


def test_a_float_bias_of_an_integer_product_takes_neither_l1_nor_the_bias_table():
    wide = {"baseM": 16, "baseN": 512, "baseK": 32}
    assert broken(space(**W8A8, bias=True), **wide) == ["bias-table"]
    assert broken(space(**W8A8, bias=True, bias_dtype="bf16"), **wide) == []


def test_mx_scales_take_a_byte_for_each_32_values_twice():
    usage = space("950", **MX).verify(TILE | {"scaleKL1": 1024}).usage
    assert usage["l1"].buffers["A scales"] == 2 * 128 * 1024 // 32


def test_one_load_of_mx_scales_spans_whole_loads_of_both_inputs():
    """`mxTypePara` counts those loads for each input, so a longer load of A would bring more scales than L1 counts."""
    steps = TILE | {"stepKa": 4, "stepKb": 2}
    assert broken(space("950", **MX), **steps, scaleKL1=256) == ["mx-step"]
    assert broken(space("950", **MX), **steps, scaleKL1=512) == []


def test_convert_widens_b_in_pieces_that_fit_ub():
    found = space(**A16W4)
    verdict = found.verify(TILE | {"vecK": 256, "vecN": 64, "dbL0B": 1})
    assert (verdict.legal, verdict.footprints, verdict.usage["l0b"].bytes) == (True, "estimated", 128 * 128 * 2)
    assert verdict.usage["ub"].bytes == 256 * 64 * 6.5 + 4 * 64 * 2
    assert broken(found, vecK=256, vecN=32) == ["vec-align"]
    assert broken(found, vecK=96, vecN=64) == ["vec-group"]
    assert broken(found, vecK=512, vecN=64) == ["ub"]


def test_the_950_widens_no_more_than_one_load_at_a_time():
    best = space("950", m=300, n=5120, k=3072, dtype_b="int8", scale_b="channel").solve().solutions[0].tiling
    assert best["vecN"] < best["baseN"] + 32 and best["vecK"] <= best["stepKb"] * best["baseK"]


def test_expand_multiplies_several_narrow_terms_for_each_row():
    found = space(**A16W4, dequant="expand", m=16)
    verdict = found.verify({"baseM": 48, "baseN": 64, "baseK": 128, "dbL0A": 1})
    assert (verdict.tiling["usedCoreNum"], verdict.usage["l0a"].bytes) == (8, 48 * 128 // 2)
    assert broken(found, baseK=256) == ["group-k"]


def test_narrow_weights_shorten_a_decode():
    decode = {"m": 16, "n": 7168, "k": 8192}
    wide, narrow = (space(**decode, **types).solve().solutions[0].cost for types in ({}, A16W4))
    assert narrow.terms["hbm"] < wide.terms["hbm"] / 3


@pytest.mark.parametrize(
    ("chip", "problem", "cause"),
    [
        ("A2", {"kernel": "sliding"}, "only on the 950"),
        ("A2", {"dtype": "int8", "out_dtype": "bf16", "scale_a": "group", "scale_b": "block"}, "only on the 950"),
        ("950", MX | {"scale_a": "none"}, "both sides"),
        ("950", MX | {"dtype": "fp16"}, "MX scales are for"),
        ("950", {"dtype": "fp8", "scale_a": "block"}, "needs scale_b=block"),
        ("950", A16W4 | {"dequant": "expand"}, "only on the A2"),
        ("950", W8A8 | {"epilogue": "tile"}, "only on the A2"),
        ("950", {"kernel": "stream_k", "formats": "NZ,ND,ND"}, "format ND"),
        ("310P3", W8A8 | {"out_dtype": "fp16"}, "scale_a=token is modelled"),
        ("A2", {"dtype_b": "bf16"}, "cannot be multiplied"),
        ("A2", {"scale_b": "group"}, "narrower dtype_b"),
        ("A2", {"per_channel": True, "scale_b": "tensor"}, "means scale_b=channel"),
        ("A2", W8A8 | {"kernel": "k_serial"}, "cannot dequantise"),
        ("A2", {"resident": "a", "kernel": "api"}, "keeps no input resident"),
        ("A2", {"bias_dtype": "int8"}, "bias_dtype is one of"),
    ],
)
def test_a_problem_that_no_kernel_computes_is_refused(chip, problem, cause):
    with pytest.raises(tilesat.InputError, match=cause):
        space(chip, **problem)


def test_alternatives_with_different_fields_are_shown_and_tuned_together(cli, tmp_path):
    words = ["matmul", "m=16", "n=16", "k=16", "kernel=any", "--chip", "950"]
    assert "mTailCnt" in cli("solve", *words, "--top", "900", "--time-limit", "600").out
    tuner = tilesat.Tuner(space("950", m=16, n=16, k=16, kernel="any"), log=None, time_limit=600)
    trials = tuner.ask_file(tmp_path / "asked.csv", 30)
    assert {"mTailCnt" in trial.tiling for trial in trials} == {True, False}
    assert {"resident" in trial.variant for trial in trials} == {True, False}
    header, *rows = (tmp_path / "asked.csv").read_text().splitlines()
    (tmp_path / "asked.csv").write_text("\n".join([header, *(row + "5" for row in rows)]))
    told = tuner.tell_file(tmp_path / "asked.csv")
    assert [(trial.variant, trial.tiling) for trial in told] == [(trial.variant, trial.tiling) for trial in trials]


def test_a_part_of_a_wide_tile_is_read_at_the_price_of_its_own_short_rows():
    def loads(**tiling):
        steps = {"baseM": 16, "baseK": 32, "stepKa": 4, "stepKb": 4, "depthA1": 8, "depthB1": 8, "usedCoreNum": 32}
        return space("950", m=1, n=5120, k=3072).verify(steps | tiling).cost.terms["load-l1"]

    assert loads(baseN=640, nTailCnt=4) == loads(baseN=160)


def test_a_last_wave_is_not_cut_across_panels():
    """Of 384 rows, half of the cores hold 256 and have two whole waves. The other cores cannot help them."""
    tiling = TILE | {"usedCoreNum": 32, "singleCoreM": 128, "singleCoreN": 128, "stepM": 2, "nTailCnt": 1}
    uneven, even = space("950", m=384, n=2048, resident="a", k=256), space("950", m=512, n=1536, resident="a", k=256)
    assert broken(uneven, **tiling, mTailCnt=1) == []
    assert broken(uneven, **tiling, mTailCnt=2) == ["tail-panel"]
    assert broken(even, **tiling, mTailCnt=2) == []


def test_the_search_has_every_step_that_fits_l1():
    narrow = space(m=100000, n=256, k=32, kernel="waves")
    assert narrow.solve().solutions[0].cost.cycles <= narrow.fix(stepM=16).solve().solutions[0].cost.cycles


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (W8A8 | {"dtype": "bf16"}, "give dtype=int8"),
        (A16W4 | {"scale_a": "token"}, "quantised A"),
        ({"dtype_b": "int4", "group_size": 64}, "needs scale_b=group"),
        ({"dtype": "fp8", "scale_a": "group", "scale_b": "block", "group_size": 64}, "cover 128"),
    ],
)
def test_a_scale_that_would_be_ignored_is_refused(problem, message):
    with pytest.raises(tilesat.InputError, match=message):
        space("950", **problem)


@pytest.mark.parametrize(("name", "advice"), [("bias_dtype", "bias=true"), ("scale_dtype", "scale_b")])
def test_a_type_without_its_operand_gets_a_note(name, advice):
    assert any(advice in note for note in space(**{name: "float32"}).verify(TILE).notes)
