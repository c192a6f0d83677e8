"""`tilesat table`: check an operation table of CUTLASS kernels, and find kernels in it."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer

import tilesat
from tilesat.cli.options import ChipChanges, Json, Words, names_a_file, read_words
from tilesat.cli.status import Exit
from tilesat.schemas.errors import InputError
from tilesat.schemas.text import word

TablePath = Annotated[str, typer.Argument(metavar="TABLE", help="Kernels as JSON Lines, JSON, CSV or Parquet.")]
ConvKey = Annotated[
    str, typer.Option("--conv-key", metavar="newer|older", help="The older ConvolutionKey has no region masks.")
]
Gpu = Annotated[str | None, typer.Option("--chip", metavar="NAME", help="A GPU, such as A100 or sm_75.")]
_SHOWN = 50

table_app = typer.Typer(
    help="Check a table of pre-built CUTLASS kernels, and find kernels in it.", no_args_is_help=True
)


def register(app: typer.Typer) -> None:
    """Adds this group of commands to the app."""
    app.add_typer(table_app, name="table")


@table_app.command()
def check(
    path: TablePath, conv_key: ConvKey = "newer", chip: Gpu = None, changes: ChipChanges = None, as_json: Json = False
) -> None:
    """Report duplicate keys and illegal kernels. With no --chip, each is checked on the oldest GPU of its arch."""
    from tilesat.cli import display

    report = tilesat.kernel_table(path, conv_key).check(_gpu(chip, changes))
    if as_json:
        display.print_json(report)
    else:
        _show_report(report)
    if report.ok is None:
        raise typer.Exit(Exit.NO_ANSWER)
    raise typer.Exit(Exit.YES if report.ok else Exit.NO)


@table_app.command()
def find(
    path: TablePath,
    words: Annotated[Words, typer.Argument(metavar="[NAME=VALUE]...", help="A key's fields, or a problem's.")] = None,
    key: Annotated[
        str | None, typer.Option("--key", metavar="FILE|FIELD=VALUE,...", help="A key or a kernel; words change it.")
    ] = None,
    problem: Annotated[str | None, typer.Option("--problem", metavar="FILE.json", help="A problem as JSON.")] = None,
    top: Annotated[
        int | None, typer.Option("--top", metavar="K", help="Show K ranked kernels (8) or nearest keys (3).")
    ] = None,
    as_megengine: Annotated[
        bool, typer.Option("--as-megengine", help="Rank only the GEMM kernels that MegEngine would look up.")
    ] = False,
    conv_key: ConvKey = "newer",
    chip: Gpu = None,
    changes: ChipChanges = None,
    as_json: Json = False,
) -> None:
    """Look up the kernel of a key, or rank the kernels that can run a problem."""

    if (key and problem) or not (key or problem or words):
        raise InputError("give either a key (--key FILE, or its fields) or a problem (such as m=512 n=512 k=512)")
    typed = read_words(words, "table find")
    source = key or problem
    given = tilesat.KernelTable.changed(_read_object(source) if source else {}, typed)
    table = tilesat.kernel_table(path, conv_key)
    if key or table.is_key(given):
        if chip or changes or as_megengine:
            raise InputError("--chip and --as-megengine rank kernels for a problem; a key is the same on every GPU")
        lookup = table.find(given, 3 if top is None else top)
        raise typer.Exit(_answer_lookup(lookup, as_json))
    ranking = table.rank(given, chip=_gpu(chip, changes), top=8 if top is None else top, as_megengine=as_megengine)
    raise typer.Exit(_answer_ranking(ranking, as_json))


def _answer_lookup(lookup: "tilesat.Lookup", as_json: bool) -> Exit:
    from tilesat.cli.display import print_json

    if as_json:
        print_json(lookup)
    else:
        _show_lookup(lookup)
    return Exit.YES if lookup.found else Exit.NO


def _answer_ranking(ranking: "tilesat.Ranking", as_json: bool) -> Exit:
    from tilesat.cli.display import print_json

    if as_json:
        print_json(ranking)
    else:
        _show_ranking(ranking)
    if ranking.count:
        return Exit.YES
    return Exit.NO_ANSWER if ranking.not_judged else Exit.NO


def _gpu(chip: str | None, changes: Words) -> Any:
    if changes and not chip:
        raise InputError("--chip-set changes the GPU that --chip names: give both")
    return tilesat.chip(chip, **read_words(changes, "--chip-set")) if chip else None


def _read_object(source: str) -> Mapping[str, Any]:
    if names_a_file(source):
        return tilesat.io.read_object(source, "a key or a problem")
    return read_words([source], "--key")


def _value(value: Any) -> str:
    if isinstance(value, tuple):
        return "x".join(map(str, value))
    return "absent" if value is None else word(value)


def _show_report(report: "tilesat.TableReport") -> None:
    from tilesat.cli.display import say, show_violations

    for duplicate in report.duplicates[:_SHOWN]:
        differing = ", ".join(duplicate.differing) or "nothing"
        say(f"{len(duplicate.kernels)} kernels share one key; they differ in {differing}")
        for filed in duplicate.kernels[:_SHOWN]:
            say(f"  {filed.title}")
    slow = report.slow[:_SHOWN]
    sections = {
        "illegal": report.illegal[:_SHOWN],
        "not judged": report.not_judged[:_SHOWN],
        "legal but slow": [fault for fault in slow if not fault.may_not_launch],
        "legal but may not launch": [fault for fault in slow if fault.may_not_launch],
    }
    for label, faults in sections.items():
        for fault in faults:
            say(f"{fault.title}: {label} on {fault.chip}")
            show_violations(fault.violations)
    if max(len(report.duplicates), len(report.illegal), len(report.not_judged), len(report.slow)) > _SHOWN:
        say(f"Only the first {_SHOWN} of each are shown; --json gives them all.")
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in report.kinds.items())
    say(
        f"kernels: {report.count:,} ({kinds}); duplicate keys: {len(report.duplicates):,}; "
        f"illegal: {len(report.illegal):,}; slow: {len(report.slow):,}"
        + (f"; not judged: {len(report.not_judged):,}" if report.not_judged else "")
    )
    for note in report.notes:
        say(note)


def _show_lookup(lookup: "tilesat.Lookup") -> None:
    from tilesat.cli.display import print_table, say

    if lookup.match:
        say(f"Found {lookup.match.title}")
        fields = lookup.match.kernel.model_dump(exclude={"name"}, exclude_none=True)
        print_table(["field", "value"], [(name, _value(value)) for name, value in fields.items()])
        return
    say("No kernel has this key. " + ("The nearest:" if lookup.nearest else "The table has none of its kind."))
    for near in lookup.nearest:
        say(f"  {near.title}")
        for name, difference in near.differences.items():
            say(f"    {name} is {_value(difference.found)}, not {_value(difference.wanted)}")


def _show_ranking(ranking: "tilesat.Ranking") -> None:
    from tilesat.cli.display import print_table, say

    say(f"{ranking.op} on {ranking.chip}: {ranking.count:,} of the table's kernels can run this problem")
    if ranking.not_judged:
        say(f"{ranking.not_judged:,} more lie outside the rules, and are not judged")
    if ranking.kernels:
        rows = [
            (
                f"{ranked.cost.time_us:,.1f}" if ranked.cost else "",
                _value(ranked.kernel.threadblock_shape),
                _value(ranked.kernel.warp_shape),
                ranked.split_k_slices or "",
                ranked.title,
            )
            for ranked in ranking.kernels
        ]
        print_table(["us", "threadblock", "warp", "slices", "kernel"], rows, right=[0, 3])
    if ranking.rejected:
        print_table(["ruled out by", "kernels"], ranking.rejected.items(), right=[1])
    say()
    for note in ranking.notes:
        say(note)
