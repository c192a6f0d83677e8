"""Solves 40 network layers beside ZigZag's default search on a 2D convolution, and prices the vendor's own tilings.

`layers` or `vendor` runs one half, and any further words choose layers by name. TILESAT_DATA names the reference data.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

import peers

import tilesat


def read(name):
    return [json.loads(line) for line in (Path(os.environ["TILESAT_DATA"]) / "conv3d" / name).read_text().splitlines()]


def command_seconds(row):
    """CPU seconds of one `tilesat solve`, with its start."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(
        ["tilesat", "solve", row["op"], json.dumps(row["problem"]), "--json"], capture_output=True, check=True
    )
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def layers(words):
    zigzag = peers.zigzag_seconds("conv")
    tilesat.space("conv3d-transpose", x_shape=[1] * 5, filter_shape=[1] * 5).solve()  # so that no import is timed
    seconds, proved = [], 0
    rows = [row for row in read("shapes.jsonl") if not words or any(w in f"{row['op']} {row['name']}" for w in words)]
    for row in rows:
        start = time.process_time()
        result = tilesat.space(row["op"], **row["problem"]).solve()
        seconds.append(time.process_time() - start)
        proved += result.status == "optimal"
        cycles = result.solutions[0].cost.cycles if result.solutions else None
        print(f"{row['op']:23} {row['name']:30} {result.status:9} {cycles!s:>10} cycles {seconds[-1]:6.2f} s")
    median, slowest = statistics.median(seconds), max(seconds)
    print(f"ZigZag, default, one 2D convolution: {zigzag:.2f} s")
    print(
        f"{proved} of {len(seconds)} proved; median {median:.2f} s ({median / zigzag:.2f} of ZigZag's time), ", end=""
    )
    print(f"slowest {slowest:.2f} s ({slowest / zigzag:.2f})")
    ranked = [rows[index] for index in sorted(range(len(rows)), key=seconds.__getitem__)]
    middle, last = map(command_seconds, (ranked[len(ranked) // 2], ranked[-1]))
    print(f"through the command: the median layer {middle:.2f} s, the slowest {last:.2f} s")


def vendor():
    ratios = []
    for row in read("cases.jsonl"):
        if row["schedule"] == "grid":
            space = tilesat.space(row["op"], chip=row["chip"], **row["problem"])
            result, theirs = space.solve(), space.verify(row["tiling"]).cost.cycles
            ratios.append(result.solutions[0].cost.cycles / theirs)
            print(f"{row['op']:23} {row['name'][:40]:40} {result.status:9} {ratios[-1]:.3f}")
    spread = f"median {statistics.median(ratios):.3f}, least {min(ratios):.3f}, greatest {max(ratios):.3f}"
    print(f"modelled cycles of our optimum over the vendor's tiling, on {len(ratios)} problems: {spread}")


if __name__ == "__main__":
    half, *names = sys.argv[1:] or ["both"]
    if half != "vendor":
        layers(names)
    if half != "layers":
        vendor()
