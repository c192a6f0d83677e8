"""Builds the matmul table for m in 1..8192 and checks it from outside, then times proofs. Times are CPU seconds.

python benchmarks/dispatch.py [table] [proofs] [grid]
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tilesat

SIZES, SOLVED = range(1, 8193), 200
ON_CORES = {"singleCoreN": "n", "baseM": 128}
RULES = {
    "tiles that shrink with m": ({"baseM": "min(128, align_up(m, 16))", "baseN": 256, "baseK": 64}, "plain"),
    "a fault at m = 987654321": ({"baseM": "128 if m % 987654321 else 256", "baseN": 256}, "plain"),
    "rows shared among cores": ({"singleCoreM": "align_up(ceil_div(m, 20), 16)", **ON_CORES}, "api"),
    "m (m + 1) is even": ({"baseM": "128 + m * (m + 1) % 2"}, "plain"),
}


def timed(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def gap(table, **sizes):
    space = tilesat.space("matmul", **{"n": 4096, "k": 4096} | sizes)
    return 100 * (space.verify(table(**sizes)).cost.cycles / space.solve().solutions[0].cost.cycles - 1)


def from_header(table):
    """Every tiling, as the compiled header gives it."""
    prints = " ".join(f'printf("%lld ", t->{field});' for field in table(m=1))
    loop = f'for (int m = 1; m <= {SIZES[-1]}; m++) {{ auto* t = matmul_tiling(m); {prints} puts(""); }}'
    with tempfile.TemporaryDirectory() as folder:
        table.write(Path(folder, "table.h"))
        Path(folder, "main.cc").write_text(f'#include <stdio.h>\n#include "table.h"\nint main() {{ {loop} }}\n')
        subprocess.run(["g++", "-Wall", "-Werror", "main.cc"], cwd=folder, check=True)
        return [list(map(int, line.split())) for line in subprocess.check_output([Path(folder, "a.out")]).splitlines()]


def one_range():
    table, seconds = timed(tilesat.dispatch, "matmul", m=SIZES, n=4096, k=4096, time_limit=3600)
    proved = sum(entry.legality == "proved" for entry in table.entries)
    print(f"{len(table.entries)} entries, {proved} proved legal, from {sum(e.solved for e in table.entries)} solves")
    print(f"built in {seconds:.1f} s")
    namespace = {}
    exec(table.emit("python"), namespace)
    tilings = list(map(namespace["matmul_tiling"], SIZES))
    print("the header agrees with the function:", from_header(table) == [list(t.values()) for t in tilings])
    gaps = [gap(table, m=m) for m in random.Random(1).sample(SIZES, SOLVED)]
    print(f"at {SOLVED} random m: worst gap {max(gaps):.2f}%, mean {sum(gaps) / SOLVED:.2f}%", flush=True)
    spaces = (tilesat.space("matmul", m=m, n=4096, k=4096) for m in SIZES)
    legal = sum(space.verify(tiling, repair=False).legal for space, tiling in zip(spaces, tilings, strict=True))
    print(f"legal at {legal} of {len(SIZES)} sizes")


def two_ranges():
    ranges = {"m": range(1024, 8193), "n": range(1024, 4097, 256)}
    table, seconds = timed(tilesat.dispatch, "matmul", **ranges, k=4096, time_limit=3600)
    generator = random.Random(1)
    gaps = [gap(table, **{name: generator.choice(values) for name, values in ranges.items()}) for _ in range(SOLVED)]
    print(f"m and n: {len(table.entries)} entries in {seconds:.1f} s")
    print(f"at {SOLVED} random shapes: worst gap {max(gaps):.2f}%, and {sum(g > 5 for g in gaps)} above 5%")


def proofs():
    for name, (rule, kernel) in RULES.items():
        sizes = {"m": range(1, 10**9 + 1), "n": 4096, "k": 4096}
        proof, seconds = timed(tilesat.prove, "matmul", rule, **sizes, kernel=kernel, time_limit=300)
        print(f"{name:28} {proof.status:8} {seconds:6.2f} s {proof.failure.sizes if proof.failure else ''}")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["table", "proofs", "grid"]:
        {"table": one_range, "proofs": proofs, "grid": two_ranges}[part]()
