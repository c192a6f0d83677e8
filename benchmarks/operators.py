"""Times the core commands on every operator, in CPU seconds of the whole process, start included.

Install tilesat from a wheel first: an editable install starts more slowly.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import peers
import problems

OURS = Path(sys.executable).with_name("tilesat")
ROWS = 100_000
YARDSTICK = ("solve", "matmul", "m=4096", "n=4096", "k=4096")
# Each command's own arguments and the same question in Python, given the best tiling.
COMMANDS = {
    "solve": (lambda best: [], lambda space, best: space.solve()),
    "verify": (lambda best: ["--tiling", json.dumps(best)], lambda space, best: space.verify(best)),
    "count": (lambda best: [], lambda space, best: space.count()),
    "sample": (lambda best: ["-n", "100"], lambda space, best: space.sample(100)),
    "enumerate": (lambda best: ["--limit", str(ROWS)], lambda space, best: list(space.batches(limit=ROWS))),
}


def read_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="operators, or kinds such as matmul/api")
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    parser.add_argument("--sizes", nargs="+", choices=problems.SIZES, default=["usual"])
    parser.add_argument("--beside", type=Path, metavar="PATH", help="another tilesat command, timed in turns with ours")
    parser.add_argument("--runs", type=int, default=1, help="give the least of this many runs")
    parser.add_argument("--patience", type=int, default=30, metavar="SECONDS", help="the most CPU time for one run")
    parser.add_argument("--without-start", action="store_true", help="add the time in Python, after imports")
    return parser.parse_args()


def least_in_turns(command_lines, options):
    """The quickest run of each command line. Taking turns spreads the machine's moods over all of them."""
    rounds = [[peers.run(line, options.patience) for line in command_lines] for _ in range(options.runs)]
    return [min(runs, key=lambda run: run.seconds) for runs in zip(*rounds, strict=True)]


def best_tiling(program, problem, options):
    """Another version may have other fields, so each verifies its own optimum."""
    run = peers.run([program, "solve", *problem, "--json"], options.patience, keeps_output=True)
    return {} if run.failure else json.loads(run.output)["solutions"][0]["tiling"]


def seconds_without_start(case, command, best):
    ask = COMMANDS[command][1]
    ask(problems.cases([case.name], ["small"])[0].space(), {})  # so that no import is timed
    start = time.process_time()
    ask(case.space(), best)
    return time.process_time() - start


def measured(case, programs, file, options):
    """Our run and the cell to print, for each command that the case can answer."""
    file.write_text(json.dumps(case.problem))
    problem = [case.operator, "--problem", file, "--chip", case.chip]
    bests = [best_tiling(program, problem, options) if "verify" in options.commands else {} for program in programs]
    for command in options.commands:
        if command != "solve" and case.problem.get("kernel") == "any":
            continue
        own_arguments = map(COMMANDS[command][0], bests)
        lines = [[program, command, *problem, *own] for program, own in zip(programs, own_arguments, strict=True)]
        runs = least_in_turns(lines, options)
        cell = " / ".join(run.failure or f"{run.seconds:.2f}" for run in runs)
        if options.without_start and not runs[0].failure:
            cell += f" ({peers.in_fresh_process(seconds_without_start, case, command, bests[0]):.3f})"
        yield command, runs[0], cell


def summarise(command, runs):
    failed = [name for name, run in runs.items() if run.failure]
    slowest = max(runs, key=lambda name: runs[name].seconds)
    largest = max(runs, key=lambda name: runs[name].peak_mib)
    print(
        f"{command}: median {statistics.median(run.seconds for run in runs.values()):.2f} s, "
        f"slowest {runs[slowest].seconds:.2f} s ({slowest}), most memory {runs[largest].peak_mib:.0f} MiB ({largest})"
        + (f"; no answer for {', '.join(failed)}" if failed else "")
    )


def main():
    options = read_options()
    programs = [OURS, *filter(None, [options.beside])]
    print(
        "A cell is ours"
        + " / the other command's" * bool(options.beside)
        + " (ours without the start)" * options.without_start
    )
    ours, *others = least_in_turns([[program, *YARDSTICK] for program in programs], options)
    compared = "".join(f" / {other.seconds:.3f} s, {other.seconds / ours.seconds:.2f}x" for other in others)
    print(f"{' '.join(YARDSTICK)}: {ours.seconds:.3f} s{compared}\n")
    print(f"| operator | problem | {' | '.join(options.commands)} |")
    runs = {}
    with tempfile.TemporaryDirectory() as folder:
        for case in problems.cases(options.names, options.sizes):
            cells = dict.fromkeys(options.commands, "")
            for command, run, cell in measured(case, programs, Path(folder, "problem.json"), options):
                runs.setdefault(command, {})[f"{case.name}, {case.size}"] = run
                cells[command] = cell
            print(f"| `{case.name}` | {case.size} | {' | '.join(cells.values())} |", flush=True)
    print()
    for command, own in runs.items():
        summarise(command, own)


if __name__ == "__main__":
    main()
