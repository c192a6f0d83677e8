"""Times the key commands beside their baselines. Every time is CPU seconds, the least of several runs.

TILESAT_DATA=DATA python benchmarks/keys.py [CHECKOUT_OF_OPS_NN] [--profile]
"""

import argparse
import cProfile
import json
import os
import pstats
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tilesat

DATA = Path(os.environ["TILESAT_DATA"], "keys")
RUNS = 5

# The baseline is handed the groups of million.h ready-made, so it pays nothing for reading the header.
BASELINE = """
from itertools import product
DECLARED = {"M": (7, range(1, 101)), "N": (7, range(1, 101)), "K": (8, range(101, 201)), "PAD": (1, range(2))}
GROUPS = [
    (range(1, 61), range(1, 101), range(101, 151), range(2)),
    (range(61, 101), range(26, 76), range(101, 201), range(2)),
]
def listed():
    fields, offset, table = [], 0, {}
    for name, (width, values) in DECLARED.items():
        fields.append((name, {value: position << offset for position, value in enumerate(values)}))
        offset += width
    for group in GROUPS:
        for values in product(*group):
            params = dict(zip(DECLARED, values))
            table[sum(codes[params[name]] for name, codes in fields)] = params
    return sorted(table)
"""


def in_python(work):
    def once():
        start = time.process_time()
        work()
        return time.process_time() - start

    return min(once() for _ in range(RUNS))


def spawn(command):
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    with process.stderr as errors:
        assert b"Traceback" not in errors.read(), command  # a crash exits 1 too, and looks fast
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode in (0, 1), command
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def as_process(*command):
    """CPU seconds and peak megabytes."""
    return min(spawn(command) for _ in range(RUNS))


def small_and_huge():
    print(f"tilesat keys --help: {as_process('tilesat', 'keys', '--help')[0]:.3f} s")
    for name in ("minimal.h", "trillion.h"):
        path = DATA / "cases" / name
        check, count = (as_process("tilesat", "keys", command, path)[0] for command in ("check", "count"))
        both = in_python(lambda path=path: tilesat.keys(path).check())
        print(f"{name}: keys check {check:.3f} s, keys count {count:.3f} s, in Python {both * 1000:.2f} ms")


def million():
    path = DATA / "cases/million.h"
    # Processes come first: a child's peak memory starts from its parent's.
    ours, memory = as_process("tilesat", "keys", "list", path)
    theirs, their_memory = as_process(sys.executable, "-c", BASELINE + "print('\\n'.join(map(str, listed())))")
    print(f"million.h, printed: {ours:.3f} s, {memory:.0f} MB; baseline {theirs:.3f} s, {their_memory:.0f} MB", end="")
    print(f"; {theirs / ours:.1f}x")
    baseline = {}
    exec(BASELINE, baseline)
    ours, theirs = in_python(lambda: list(tilesat.keys(path))), in_python(baseline["listed"])
    assert list(tilesat.keys(path)) == baseline["listed"]()
    print(f"million.h, as a list: {ours:.3f} s; baseline {theirs:.3f} s; {theirs / ours:.1f}x")


def real_headers(checkout, profile):
    rows = map(json.loads, (DATA / "real_headers.jsonl").read_text().splitlines())
    files = sorted({str(checkout / row["path"]) for row in rows})
    with tempfile.TemporaryDirectory() as toolkit:
        # With an empty macro header cpp only resolves directives, which is less than the kernel build asks of it.
        stub = Path(toolkit, "ascendc/host_api/tiling/template_argument.h")
        stub.parent.mkdir(parents=True)
        stub.touch()
        command = ["cpp", "-P", "-xc++", "-nostdinc", f"-I{toolkit}", f"-I{checkout}"]
        cpp = min(sum(spawn([*command, file])[0] for file in files) for _ in range(RUNS))
    ours = as_process("tilesat", "keys", "check", "-I", checkout, *files)[0]
    inside = in_python(lambda: tilesat.check_keys(files, include_dirs=checkout))
    print(f"{len(files)} real headers: keys check {ours:.3f} s, in Python {inside:.3f} s; cpp {cpp:.3f} s", end="")
    print(f"; {cpp / ours:.1f}x and {cpp / inside:.1f}x")
    print(f"the whole checkout, searched as a folder: {as_process('tilesat', 'keys', 'check', checkout)[0]:.3f} s")
    if profile:
        with cProfile.Profile() as profiler:
            tilesat.check_keys(files, include_dirs=checkout)
        pstats.Stats(profiler).strip_dirs().sort_stats("cumulative").print_stats(30)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", nargs="?", type=Path, help="hicann/ops-nn, at the reference data's commit")
    parser.add_argument("--profile", action="store_true")
    arguments = parser.parse_args()
    small_and_huge()
    million()
    if arguments.checkout:
        real_headers(arguments.checkout, arguments.profile)
