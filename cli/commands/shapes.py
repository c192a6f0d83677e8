"""`tilesat dispatch` and `tilesat prove`."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

import typer

import tilesat
from tilesat.cli.options import Arguments, TimeLimit, Words, with_arguments
from tilesat.cli.status import Exit
from tilesat.schemas.text import words

if TYPE_CHECKING:
    from tilesat.schemas.dispatch import Dispatch, Failure, Proof

_EXITS = {"proved": Exit.YES, "fails": Exit.NO, "not judged": Exit.NO_ANSWER, "sampled": Exit.NO_ANSWER}


@dataclass
class ProofArguments(Arguments):
    """The shared arguments without `--fix` and `--where`: a proof is about the tiling that the rule gives."""

    fix: Words = field(default=None, init=False)
    where: Words = field(default=None, init=False)


def register(app: typer.Typer) -> None:
    app.command("dispatch")(with_arguments(dispatch))
    app.command("prove")(with_arguments(prove))


def dispatch(
    args: Arguments,
    within: Annotated[
        float, typer.Option("--within", metavar="PERCENT", help="How much more than the optimum a tiling may cost.")
    ] = 5,
    samples: Annotated[
        int | None, typer.Option("--samples", metavar="N", help="Test an entry at up to N shapes; 256 for one range.")
    ] = None,
    emit: Annotated[str | None, typer.Option("--emit", metavar="json|python|cpp", help="Print it as code.")] = None,
    output: Annotated[
        str | None, typer.Option("-o", "--output", metavar="FILE", help="Write a .json, .py or .h file.")
    ] = None,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="The function's name in code.")] = None,
    time_limit: TimeLimit = tilesat.DEFAULT_TABLE_SECONDS,
) -> Exit:
    """Make a short table of tilings for a range of sizes, such as m=1..8192."""
    from tilesat.cli import display

    tilesat.DispatchTable.check_form(emit, output)
    request = args.request
    if output:
        tilesat.io.check_output(output, [args.op])
    table = tilesat.dispatch(request, within=within, samples=samples, time_limit=time_limit)
    if output and table.entries:
        table.write(output, name)
    if emit and table.entries:
        text = table.emit(emit, name)
        if args.json:
            display.print_json(table.model_dump(mode="json") | {"emitted": text})
        else:
            display.say(text.rstrip("\n"))
    elif args.json:
        display.print_json(table)
    else:
        _show_table(table)
    return Exit.YES if table.entries else Exit.NO


def prove(
    args: ProofArguments,
    tiling: Annotated[
        list[str] | None,
        typer.Option("--tiling", metavar="FILE|FIELD=EXPR,...", help="The rule: each field in terms of the sizes."),
    ] = None,
    run: Annotated[
        str | None, typer.Option("--run", metavar="COMMAND", help="Your program, which reads shapes and prints CSV.")
    ] = None,
    samples: Annotated[
        int | None, typer.Option("--samples", metavar="N", help="Where sizes cannot be variables, verify N shapes.")
    ] = None,
    time_limit: TimeLimit = tilesat.DEFAULT_SECONDS,
) -> Exit:
    """Prove your own tiling rule or program legal over a range of sizes, or find the smallest at which it fails."""
    from tilesat.cli import display

    proof = tilesat.prove(args.request, tiling or None, run=run, samples=samples, time_limit=time_limit)
    if args.json:
        display.print_json(proof)
    else:
        _show_proof(proof)
    return _EXITS[proof.status]


def _show_table(table: "Dispatch") -> None:
    from tilesat.cli.display import print_table, say, show_trust

    title = f"{table.op} on {table.chip}"
    if table.infeasible_at is not None:
        say(f"{title}: infeasible: no tiling meets every rule at {words(dict(table.infeasible_at))}")
        say(f"These rules conflict: {', '.join(table.conflict)}")
        return
    entries = table.entries
    say(f"{title}: within {table.within:g}% of the optimum; entries: {len(entries)}")
    first = entries[0].tiling
    varying = [name for name in first if any(entry.tiling[name] != first[name] for entry in entries)]
    rows = []
    for entry in entries:
        values = [entry.tiling[name] for name in varying]
        rows.append([*entry.ranges.values(), *values, entry.legality, entry.optimality, f"{entry.gap:.1f}%"])
    header = [*table.ranges, *varying, "legal", "near", "gap"]
    print_table(header, rows, right=range(len(table.ranges), len(header)))
    say()
    shared = {name: value for name, value in first.items() if name not in varying}
    if shared:
        say(f"In every entry: {words(shared)}")
    if any(entry.optimality == "sampled" for entry in entries):
        solved = sum(entry.solved for entry in entries)
        say(f"The optimum was found at {solved:,} shapes; gap is the worst among those.")
    show_trust(table, has_cost=True)


def _show_proof(proof: "Proof") -> None:
    from tilesat.cli.display import say, show_trust

    title, author = f"{proof.op} on {proof.chip}", "program" if proof.command else "rule"
    if proof.failure:
        _show_failure(title, author, proof.failure, is_illegal=proof.status == "fails")
    elif proof.status == "proved":
        ranges = " ".join(f"{name}={span}" for name, span in proof.ranges.items())
        say(f"{title}: proved: the {author} is legal at all {proof.shapes:,} shapes of {ranges}")
    else:
        say(f"{title}: not proved: the {author} is legal at {proof.checked:,} sampled of the {proof.shapes:,} shapes")
        say("Raise --samples or --time-limit, or narrow the ranges.")
    if gap := proof.gap:
        worst = f", and {gap.worst:.1f}% at the worst, {words(dict(gap.worst_at))}" if gap.worst else ""
        say(f"Above the optimum, at {gap.solved} legal shapes: {gap.median:.1f}% at the median{worst}")
    show_trust(proof, has_cost=proof.gap is not None)


def _show_failure(title: str, author: str, failure: "Failure", *, is_illegal: bool) -> None:
    from tilesat.cli.display import say, show_repair

    if not is_illegal:
        outcome = "is not judged"
    elif failure.is_smallest:
        outcome = "first fails"
    else:
        outcome = "fails, and perhaps at a smaller shape too,"
    say(f"{title}: the {author} {outcome} at {words(dict(failure.sizes))}")
    for reason in failure.reasons:
        say(f"  {reason}")
    if failure.verdict:
        stated = {
            name: value for name, value in failure.verdict.tiling.items() if name not in failure.verdict.completed
        }
        say(f"The {author} gives {words(stated)}")
        if is_illegal:
            show_repair(failure.verdict, "")
