"""Runs the kinds of kernel used in serving loop by loop. It shares no formula with the model."""

import itertools
from collections import Counter

import numpy as np

BITS = {"float32": 32, "float16": 16, "bfloat16": 16, "int8": 8, "float8_e4m3fn": 8, "int4": 4}


def pieces(span, size):
    return [span[start : start + size] for start in range(0, len(span), size)]


def cut_in(span, parts):
    return [range(part[0], part[-1] + 1) for part in np.array_split(span, parts) if len(part)]


def stored_bytes(p, operand, extent, depth):
    """A stored matrix is cut into fractals of 16 rows by 32 bytes. The cube turns them in whole squares."""
    k_runs_along = not p["trans_a"] if operand == "a" else p["trans_b"]
    extent = 16 * len(pieces(range(extent), 16))  # the cube reads rows and columns in sixteens
    if p["trans_a"] or not p["trans_b"]:
        square = {4: 64, 8: 32}.get(BITS[p["dtype"]], 16)
        depth = square * len(pieces(range(depth), square))
    rows, columns = (extent, depth) if k_runs_along else (depth, extent)
    return 512 * len(pieces(range(rows), 16)) * len(pieces(range(columns * BITS[p["dtype"]]), 256))


def blocks_of(p, t):
    rows, columns = pieces(range(p["m"]), t["singleCoreM"]), pieces(range(p["n"]), t["singleCoreN"])
    return [([b], i, j, range(p["k"])) for b in range(p["batch"]) for j in columns for i in rows]


def in_waves(jobs, cores):
    return [(index % cores, job) for index, job in enumerate(jobs)]


def with_last_wave_cut(p, t, cut):
    """A part of the last wave runs only if a core is left for it."""
    *waves, last = pieces(blocks_of(p, t), t["usedCoreNum"])
    parts = last if len(last) == t["usedCoreNum"] else [part for block in last for part in cut(*block)]
    return [pair for wave in [*waves, parts] for pair in zip(range(t["usedCoreNum"]), wave, strict=False)]


def by_panel(p, t):
    """A core loads one panel, so it can only ever take blocks of that one."""
    blocks, cores = blocks_of(p, t), t["usedCoreNum"]
    if len(blocks) <= cores:
        return list(enumerate(blocks))

    def panel_of(span, axis):
        size, block = p[axis.lower()], t[f"singleCore{axis}"]
        room = t[f"step{axis}"] * t[f"base{axis}"]
        return 0 if room >= size else span.start // block // max(room // (16 * len(pieces(range(block), 16))), 1)

    panels = {}
    for block in blocks:
        a = panel_of(block[1], "M") if p["resident"] in ("a", "both") else 0
        b = panel_of(block[2], "N") if p["resident"] in ("b", "both") else 0
        panels.setdefault((a, b), []).append(block)
    teams = [range(first, cores, len(panels)) for first in range(len(panels))]
    return [pair for team, own in zip(teams, panels.values(), strict=True) for pair in zip(itertools.cycle(team), own)]


def schedule(p, t):
    """Pairs of a core and a job. A job is some products, with rows, columns and a depth."""
    if p["resident"] != "none":
        return by_panel(p, t)
    if p["kernel"] == "sliding":
        return with_last_wave_cut(
            p, t, lambda b, i, j, k: itertools.product([b], cut_in(i, t["mTailCnt"]), cut_in(j, t["nTailCnt"]), [k])
        )
    if p["kernel"] == "stream_k":
        return with_last_wave_cut(p, t, lambda b, i, j, k: [(b, i, j, part) for part in pieces(k, t["singleCoreK"])])
    if p["kernel"] == "batched":
        product = range(p["m"])[: t["singleCoreM"]], range(p["n"])[: t["singleCoreN"]], range(p["k"])
        return in_waves([(load, *product) for load in pieces(range(p["batch"]), t["batchL1"])], t["usedCoreNum"])
    return in_waves(blocks_of(p, t), t["usedCoreNum"])


def l1_slots(p, t, is_950):
    bias = [np.zeros(t["baseN"], np.float32).nbytes] * p["bias"]
    if p["kernel"] == "batched":
        depth = 16 * len(pieces(range(p["k"]), 16))
        product = stored_bytes(p, "a", p["m"], depth) + stored_bytes(p, "b", p["n"], depth)
        product += 64 * len(pieces(range(p["n"]), 16)) * p["bias"]
        return [product] * t["batchL1"] * (2 if is_950 else 1)
    slots = bias * (2 if p["kernel"] in ("sliding", "stream_k") else 1)
    for operand, axis in (("a", "M"), ("b", "N")):
        base = t[f"base{axis}"]
        if p["resident"] in (operand, "both"):
            tiles = [stored_bytes(p, operand, base, p["k"])] * t[f"step{axis}"]
            slots.append(min(sum(tiles), stored_bytes(p, operand, p[axis.lower()], p["k"])))
        else:
            slots += [stored_bytes(p, operand, base, t["baseK"])] * t[f"depth{operand.upper()}1"]
    return slots


def replay(p, t, is_950):
    """How often each product is summed into C, the fractal products of the busiest core, and each memory's bytes."""
    summed, work = np.zeros([p[size] for size in ("batch", "m", "n", "k")], np.int8), Counter()
    for core, (products, rows, columns, depth) in schedule(p, t):
        if p["kernel"] != "stream_k":
            depth = depth[: t["singleCoreK"]]
        for operand, span, axis in (("a", rows, "M"), ("b", columns, "N")):
            if p["resident"] in (operand, "both") and len(span) > t[f"step{axis}"] * t[f"base{axis}"]:
                depth = depth[:0]  # the panel lacks some of the block
        tiles = list(itertools.product(pieces(rows, t["baseM"]), pieces(columns, t["baseN"])))
        for b, (i, j) in itertools.product(products, tiles if p["kernel"] in ("waves", "batched") else tiles[:1]):
            summed[b, i.start : i.stop, j.start : j.stop, depth.start : depth.stop] += 1
            work[core] += len(i) * len(j) * len(depth) * BITS[p["dtype"]] / (16 * 16 * 256)
    together = t.get("batchL0", 1)
    queues = {
        "l0a": [stored_bytes(p, "a", t["baseM"], t["baseK"])] * t["dbL0A"] * together,
        "l0b": [stored_bytes(p, "b", t["baseN"], t["baseK"])] * t["dbL0B"] * together,
        "l0c": [1024] * len(pieces(range(t["baseM"]), 16)) * len(pieces(range(t["baseN"]), 16)) * t["dbL0C"] * together,
        "l1": l1_slots(p, t, is_950),
    }
    return summed, max(work.values(), default=0), {memory: sum(slots) for memory, slots in queues.items()}
