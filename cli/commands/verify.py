"""`tilesat verify`."""

import collections
import itertools
import json
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

import tilesat
from tilesat.cli.options import Arguments, Output, Report, TimeLimit, Words, names_a_file, read_words, with_arguments
from tilesat.cli.progress import clear_progress
from tilesat.cli.status import Exit
from tilesat.schemas.errors import InputError

if TYPE_CHECKING:
    from tilesat.schemas.results import Result, TableVerdict

_ROWS_IN_A_PIECE = 2**12
_EXITS = {True: Exit.YES, False: Exit.NO, None: Exit.NO_ANSWER}
_TYPED_WORDS = re.compile(r"[\s\[{]*+-?\d\w*+(?:[\s,;]++-?\d\w*+)++[\s,;\]}]*+|[0-9a-fA-F]{400,}")


def register(app: typer.Typer) -> None:
    app.command("verify")(with_arguments(verify))


def verify(
    args: Arguments,
    tiling: Annotated[
        Words,
        typer.Option(
            "--tiling",
            metavar="FILE|FIELD=VALUE,...",
            help="A tiling, a table of them, a tuning bank, a log or a dump; by default a kernel's autotune configs.",
        ),
    ] = None,
    offset: Annotated[
        int | None,
        typer.Option("--offset", metavar="WORDS", help="Where the struct starts in a larger dump, in 32-bit words."),
    ] = None,
    output: Output = None,
    time_limit: TimeLimit = tilesat.DEFAULT_SECONDS,
    report: Report = None,
) -> Exit:
    """Say whether a tiling is legal, why not, and what is nearest."""
    from tilesat.cli import display

    if report:
        tilesat.check_report(report)
    if tiling and len(tiling) == 1 and names_a_file(tiling[0]):
        source = tiling[0].encode() if _TYPED_WORDS.fullmatch(tiling[0]) else tiling[0]
        return _verify_file(args, source, offset, output, time_limit, report)
    if offset is not None:
        raise InputError("--offset applies to a --tiling that is a list of words, or a file of words or bytes")
    if not tiling:
        return _verify_file(args, None, None, output, time_limit, report)
    if output:
        raise InputError("-o writes the verdicts on a file of tilings; for one tiling use --json")
    space = args.request.space()
    verdict = space.verify(read_words(tiling, "--tiling"), time_limit=time_limit)
    if report:
        tilesat.report(verdict, report, space)
    if args.json:
        display.print_json(verdict)
    else:
        display.show_verdict(verdict)
    return _EXITS[verdict.legal]


def _verify_file(
    args: Arguments,
    path: str | bytes | None,
    offset: int | None,
    output: str | None,
    time_limit: float,
    report: str | None,
) -> Exit:
    from tilesat.cli import display

    if output:
        tilesat.io.check_table_output(output, [path] if isinstance(path, str) else [])
    blocks = tilesat.verify_blocks(args.request, path, time_limit=time_limit, word_offset=offset)
    start = list(itertools.islice(blocks, 2))
    is_one_row = sum(map(len, start)) == 1
    if is_one_row or report or (args.json and not output):
        return _show_kept(args, tilesat.Verdicts.joined(itertools.chain(start, blocks)), output, report)
    summary = _summed_up(itertools.chain(start, blocks), output)
    (display.print_json if args.json else display.show_table_verdict)(summary)
    return _EXITS[summary.legal]


def _summed_up(blocks: Iterator["tilesat.Verdicts"], output: str | None) -> "TableVerdict":
    """Counts the verdicts and writes them as they come, and keeps no row."""
    first = next(blocks)
    summary = first.summary()

    def counted() -> Iterator["tilesat.Verdicts"]:
        nonlocal summary
        yield first
        for block in blocks:
            summary = block.summary(after=summary)
            yield block

    if output:
        tilesat.Verdicts.write_all(counted(), output)
    else:
        collections.deque(counted(), maxlen=0)
    return summary


def _show_kept(args: Arguments, verdicts: "tilesat.Verdicts", output: str | None, report: str | None) -> Exit:
    """For the answers that need each row again."""
    from tilesat.cli import display

    if output:
        verdicts.write(output)
    if report:
        tilesat.report(verdicts, report)
    if len(verdicts) == 1 and not verdicts[0].unsupported:
        verdict = verdicts.explain(0)
        if args.json:
            _print_with_rows(verdict, verdicts)
        else:
            display.show_verdict(verdict)
        return _EXITS[verdict.legal]
    summary = verdicts.summary()
    if not args.json:
        display.show_table_verdict(summary)
    elif output:
        display.print_json(summary)
    else:
        _print_with_rows(summary, verdicts)
    return _EXITS[summary.legal]


def _print_with_rows(result: "Result", verdicts: "tilesat.Verdicts") -> None:
    """Prints one JSON object, whose last key is `rows`. They are printed in pieces, for there may be millions."""
    clear_progress()
    print(json.dumps(result.model_dump(mode="json") | {"rows": []}).removesuffix("]}"), end="")
    records, comma = verdicts.records(), ""
    while piece := list(itertools.islice(records, _ROWS_IN_A_PIECE)):
        print(comma + json.dumps(piece)[1:-1], end="")
        comma = ", "
    print("]}")
