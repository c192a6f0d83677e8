"""Split keys, slots, ragged batches, narrow caches and the 950, against a replay and the vendor's picks."""

import json
import random

import pytest

import tilesat
from tests.models.attention import replay_attention as replay
from tests.models.test_one_legal import check_agreement
from tilesat.solver.queries.evaluation import Evaluation

A2, A5 = "Ascend910B3", "Ascend950PR_9589"
MLA = {"heads_q": 128, "heads_kv": 1, "head_dim": 576, "head_dim_v": 512, "page_size": 128, "dtype": "bfloat16"}
DECODE = MLA | {"batch": 32, "seq_q": 2, "seq_kv": 4096}
DOUBLED = {"stages": 2, "l0_buffers": 2, "l0c_buffers": 2}
MLA_TILE = DOUBLED | {"block_q": 2, "heads_per_task": 128, "block_kv": 128, "kv_stack": 4, "vec_rows": 16}
MLA_TILE |= {"row_step": 128, "d_l1": 288, "d_step": 96, "dv_step": 128, "qp_slots": 4, "kv_slots": 3}
PREFILL = {"heads_q": 32, "seq_q": 4096, "seq_kv": 4096, "head_dim": 128, "causal": True}
TILE_950 = DOUBLED | {"block_q": 128, "block_kv": 128, "d_step": 128, "dv_step": 128, "kv_buffers": 2}
CACHES = ("float16", "int8", "int4")
VENDOR_PICKS = [
    (A2, DECODE, MLA_TILE),
    (A2, DECODE | {"seq_q": 1}, MLA_TILE | {"block_q": 1}),
    (A2, MLA | {"seq_q": 1, "seq_kv": 131072}, MLA_TILE | {"block_q": 1, "kv_splits": 20}),
    (A5, PREFILL, TILE_950),
    (A5, PREFILL | {"seq_q": 64}, TILE_950 | {"block_q": 64, "block_kv": 256, "d_step": 64, "dv_step": 64}),
    (A5, DECODE | {"seq_q": 1}, TILE_950 | {"block_q": 1, "heads_per_task": 64}),
]


def attention(problem, chip=A2):
    return tilesat.space("flash-attention", chip=chip, **problem)


def broken(verdict):
    return {violation.rule for violation in verdict.violations}


def used(verdict):
    return {name.upper(): usage.bytes for name, usage in verdict.usage.items()}


def value(space, tiling, name):
    codes = space.codes(space.verify(tiling, repair=False).tiling)
    return Evaluation(space.model, codes).value(space.model.names[name])


def test_the_vendors_mla_tile_has_the_bytes_of_its_kernel():
    verdict = attention(DECODE).verify(MLA_TILE)
    assert verdict.legal
    assert used(verdict) == {"L1": 516096, "UB": 178176, "L0A": 65536, "L0B": 65536, "L0C": 131072}
    assert sum("inferred" in note for note in verdict.notes) == 2
    assert not verdict.calibrated


@pytest.mark.parametrize(("chip", "problem", "tiling"), VENDOR_PICKS)
def test_the_optimum_costs_no_more_than_the_vendors_pick(chip, problem, tiling):
    space = attention(problem, chip)
    verdict, result = space.verify(tiling), space.solve()
    assert verdict.legal
    assert result.status == "optimal"
    assert result.solutions[0].cost.cycles <= verdict.cost.cycles


BREAKS = [
    (0, {"d_step": 80}, "slot-steps"),
    (0, {"row_step": 120}, "slot-steps"),
    (0, {"d_l1": 96}, "slot-steps"),
    (0, {"qp_slots": 3}, "slot-count"),
    (0, {"kv_slots": 0}, "slot-count"),
    (0, {"kv_stack": 5}, "slot-count"),
    (0, {"kv_slots": 4}, "l1"),
    (0, {"row_step": 144}, "l0a"),
    (0, {"vec_rows": 19}, "ub"),
    (0, {"stages": 5}, "ub"),
    (0, {"kv_splits": 0}, "splits"),
    (0, {"kv_splits": 9}, "splits"),
    (2, {"kv_splits": 21}, "splits"),
    (3, {"kv_stack": 2}, "one-block"),
    (3, {"block_q": 160}, "ub"),
    (3, {"kv_buffers": 6}, "l1"),
    (5, {"d_step": 144}, "slice-steps"),
    (5, {"dv_step": 256}, "slice-steps"),
]


@pytest.mark.parametrize(("pick", "change", "rule"), BREAKS)
def test_one_changed_field_of_a_vendor_pick_breaks_the_rule(pick, change, rule):
    chip, problem, tiling = VENDOR_PICKS[pick]
    assert rule in broken(attention(problem, chip).verify(tiling | change, repair=False))


@pytest.mark.parametrize("cache", CACHES)
def test_the_limit_that_the_slots_imply_cuts_off_no_legal_tiling(cache):
    problem = {"heads_q": 2, "seq_q": 40, "seq_kv": 64, "head_dim": 272, "head_dim_v": 32, "kv_dtype": cache}
    spaces = [attention(problem | {"rules": rules}, tilesat.chip(A2, l1="24KiB")) for rules in ("default", "legal")]
    default, legal = (space.count() for space in spaces)
    assert default == legal > 0


def test_each_rule_of_a_serving_form_has_such_a_test():
    def rules(problem, chip):
        return {rule.name for rule in attention(problem, chip).model.rules("legal")}

    new = (rules(DECODE, A2) | rules(DECODE, A5)) - rules(PREFILL | {"page_size": 128}, A2)
    assert new | {"splits"} <= {rule for *_, rule in BREAKS}


def test_short_parts_are_legal_but_unusual():
    space = attention(PREFILL, A5)
    for count, is_unusual in ((8, False), (9, True)):
        verdict = space.verify(TILE_950 | {"kv_splits": count})
        assert verdict.legal
        assert ("split-worth" in {warning.rule for warning in verdict.warnings}) == is_unusual


def random_case(rng, on_950):
    problem = {"heads_q": 8, "heads_kv": 1, "seq_q": 64, "seq_kv": rng.randint(1, 3000), "causal": rng.random() < 0.5}
    problem |= {name: rng.choice([40, 128, 129, 256, 257, 576]) for name in ("head_dim", "head_dim_v")}
    problem |= rng.choice([{"dtype": "float32"}, *({"dtype": "float16", "kv_dtype": t} for t in CACHES)])
    if not on_950:
        problem["plan"] = {"l1": rng.choice(["whole", "slots"]), "accumulator": rng.choice(["ub", "gm"])}
    return problem


def random_tiling(rng, problem):
    tiling = {name: rng.randint(1, 2) for name in ("l0_buffers", "l0c_buffers", "heads_per_task")}
    tiling |= {name: rng.randint(1, 4) for name in ("stages", "vec_rows")}
    for step, width in (("d_step", "head_dim"), ("dv_step", "head_dim_v")):
        tiling[step] = rng.choice([16, 32, 48, 48, 144 if problem[width] > 128 else 16])
    tiling |= {"block_q": rng.randint(1, 64), "block_kv": 16 * rng.randint(1, 12)}
    tiling |= {"kv_stack": rng.choice([1, 1, 2, 5]), "kv_splits": rng.choice([1, 1, 1, 2, 7, 21, 33])}
    if problem.get("plan", {}).get("l1") != "slots":
        return tiling | {"kv_buffers": rng.randint(1, 3)}
    slots = {"qp_slots": rng.randint(1, 12), "kv_slots": rng.randint(0, 3)}
    return tiling | slots | {"row_step": rng.choice([16, 24, 64, 64]), "d_l1": rng.choice([96, 160, 192, 288])}


@pytest.mark.parametrize("name", [A2, A5])
def test_bytes_and_verdicts_match_a_replay(name):
    rng, chip, legal = random.Random(name), tilesat.chip(name), []
    room = {"L1": chip.l1, "L0A": chip.l0a, "L0B": chip.l0b, "L0C": chip.l0c, "UB": chip.ub - 256}
    for _ in range(20):
        problem = random_case(rng, name == A5)
        space = attention(problem, name)
        for _ in range(6):
            tiling = random_tiling(rng, problem)
            task, verdict = replay.Task(problem, tiling, on_950=name == A5), space.verify(tiling, repair=False)
            faults = task.faults | {m.lower() for m, size in task.memories.bytes().items() if size > room[m]}
            parts = replay.parts(problem["seq_kv"], tiling["block_kv"] * tiling["kv_stack"], tiling["kv_splits"])
            if not all(parts) or len(parts) > chip.cube_cores:
                faults.add("splits")
            assert used(verdict) == task.memories.bytes(), (problem, tiling)
            assert broken(verdict) == faults, (problem, tiling)
            assert faults or "rings-in-l1" not in {warning.rule for warning in verdict.warnings}
            legal.append(verdict.legal)
    assert 10 < sum(legal) < 110


@pytest.mark.parametrize(
    ("chip", "change"),
    [
        (A2, {"plan": {"l1": "slots"}, "kv_dtype": "int4"}),
        (A2, {"plan": {"accumulator": "gm"}, "kv_dtype": "int8"}),
        (A2, MLA | {"heads_q": 24, "kv_lens": [2100, 90, 700]}),
        (A5, {"q_lens": [3, 1], "kv_lens": [2100, 700], "causal": True, "kv_dtype": "fp8"}),
        (A5, MLA),
    ],
)
def test_every_question_agrees_with_verify_on_each_form(chip, change):
    problem = {"heads_q": 6, "heads_kv": 2, "seq_q": 3, "seq_kv": 2100, "head_dim": 72} | change
    assert check_agreement(attention(problem, chip), random.Random(chip))


@pytest.mark.parametrize("chip", [A2, A5])
def test_one_long_sequence_reads_its_latent_cache_once(chip):
    space = attention(MLA | {"heads_q": 16, "seq_q": 1, "seq_kv": 131072}, chip)
    best, device = space.solve().solutions[0], tilesat.chip(chip)
    assert value(space, best.tiling, "tasks") == 1
    one_read = 131072 * 576 * 2 / (device.rates["ddr_read"] * device.cube_cores)
    assert best.cost.terms["hbm"] < 1.25 * one_read
    assert best.cost.cycles < 1.5 * best.cost.terms["hbm"]


def test_the_term_that_bounds_a_decode_is_the_one_that_its_cost_adds_up_from():
    cost = attention(MLA | {"seq_q": 1, "seq_kv": 131072}).solve().solutions[0].cost
    assert cost.bound_by == "transfer"
    assert cost.cycles == sum(cost.terms[name] for name in ("transfer", "tasks", "merge", "overhead"))


def test_the_busiest_core_of_a_ragged_batch_matches_steps_dealt_evenly():
    rng = random.Random(0)
    for _ in range(20):
        count, splits = rng.choice([2, 5, 8, 300]), rng.randint(1, 3)
        q_lens = [rng.choice([0, 1, 1, rng.randint(1, 200)]) for _ in range(count - 2)] + [1, 70]
        kv_lens = [rng.randint(400, 20000) for _ in range(count)]
        space = attention({"heads_q": 3, "q_lens": q_lens, "kv_lens": kv_lens, "head_dim": 64})
        tasks = [keys for queries, keys in zip(q_lens, kv_lens, strict=True) for _ in replay.cut(queries, 16)] * 3
        steps = [len(replay.cut(part, 128)) for keys in tasks for part in replay.parts(keys, 128, splits)]
        busiest = max(*steps, len(range(0, sum(steps), 20)))
        modelled = value(space, {"block_q": 16, "block_kv": 128, "kv_splits": splits}, "steps")
        assert modelled == (busiest if count <= 8 else pytest.approx(busiest, rel=0.1))


def test_lengths_give_the_sizes_and_change_only_the_cost():
    problem = {"heads_q": 8, "seq_q": 1, "head_dim": 128}
    ragged, padded = attention(problem | {"KV-lens": "9000, 0, 50"}), attention(problem | {"batch": 3, "seq_kv": 9000})
    assert ragged.model.sizes == padded.model.sizes
    assert ragged.count() == padded.count()
    assert ragged.solve().solutions[0].cost.cycles < padded.solve().solutions[0].cost.cycles
    equal = attention(problem | {"kv_lens": [9000] * 3})
    assert equal.solve().solutions == padded.solve().solutions


@pytest.mark.parametrize("chip", [A2, A5])
def test_an_int8_cache_halves_the_traffic_of_a_decode(chip):
    problem = {"batch": 8, "heads_q": 32, "heads_kv": 8, "seq_q": 1, "seq_kv": 32768, "head_dim": 128}
    wide, narrow = (attention(problem | {"kv_dtype": dtype}, chip).solve() for dtype in ("fp16", "int8"))
    assert narrow.solutions[0].cost.terms["hbm"] == pytest.approx(wide.solutions[0].cost.terms["hbm"] / 2, rel=0.01)
    assert narrow.solutions[0].cost.cycles < wide.solutions[0].cost.cycles
    assert wide.calibrated and not narrow.calibrated


@pytest.mark.parametrize(
    ("chip", "change", "message"),
    [
        (A2, {"kv_lens": [5, 6], "batch": 3}, "kv_lens has 2 lengths, but the batch has 3"),
        (A2, {"kv_lens": [5, 6], "q_lens": [1]}, "kv_lens has 2 lengths"),
        (A2, {"kv_lens": [5000]}, "more than seq_kv=4096"),
        (A2, {"kv_lens": "5,x"}, "kv_lens.1=x"),
        (A2, {"kv_lens": [0, 6], "q_lens": [1, 0]}, "no sequence"),
        (A2, {"kv_dtype": "fp32"}, "the cache has the type of the queries"),
        (A2, {"kv_dtype": "fp8"}, "does not multiply"),
        (A2, {"dtype": "fp8"}, "does not multiply"),
        (A2, {"values_in_keys": True, "head_dim_v": 256}, "more than head_dim"),
    ],
)
def test_impossible_problems_are_refused(chip, change, message):
    with pytest.raises(tilesat.InputError, match=message):
        attention(PREFILL | change, chip)


@pytest.mark.parametrize("plan", [{}, {"tails": False}])
def test_a_wide_head_still_takes_a_tiling_without_slots(plan):
    space = attention({"seq_q": 128, "seq_kv": 128, "head_dim": 512, "plan": plan})
    verdict = space.verify({"block_q": 64, "block_kv": 64, "d_step": 128, "vec_rows": 32, "kv_buffers": 1})
    assert verdict.legal
    assert used(verdict)["L1"] == 204800
    assert ("qp_slots" in space.fields) == (not plan)


def test_released_results_keep_their_kernel_and_their_tilings(tmp_path, request):
    stored = request.config.rootpath / "tests/stored/batch-1-attention.jsonl"
    tilesat.batch(stored, tmp_path / "out.jsonl", workers=1)
    before = [json.loads(line) for line in stored.read_text().splitlines()]
    after = list(tilesat.read_results(tmp_path / "out.jsonl"))
    for old, new in zip(before, after, strict=True):
        verdict = attention(new.problem, new.chip).verify(old["solutions"][0]["tiling"])
        assert verdict.legal
        assert used(verdict) == {name.upper(): usage["bytes"] for name, usage in old["solutions"][0]["usage"].items()}
        assert "kv_buffers" in new.solutions[0].tiling


def test_the_mla_tile_is_proved_over_token_counts():
    proof = tilesat.prove("flash-attention", MLA_TILE, **MLA, batch="1..256", seq_q=2, seq_kv="1..131072")
    assert proof.status == "proved"
    split = tilesat.prove("flash-attention", MLA_TILE | {"kv_splits": 4}, **MLA, seq_q=2, seq_kv="1536..131072")
    assert split.failure.sizes == {"seq_kv": 1536}


def test_the_950_counts_the_score_tiles_of_a_plan():
    problem = {"seq_q": 128, "seq_kv": 128, "head_dim": 128}
    tiling = {"block_q": 128, "block_kv": 128, "vec_rows": 64}
    assert attention(problem, A5).verify(tiling).legal
    verdict = attention(problem | {"plan": {"score_tiles": 8}}, A5).verify(tiling, repair=False)
    assert [violation.rule for violation in verdict.violations] == ["ub"]
