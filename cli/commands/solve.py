"""`tilesat solve`."""

import sys
from typing import Annotated

import typer

from tilesat.cli.options import Report, Request, TimeLimit, with_request
from tilesat.cli.status import Exit
from tilesat.solver import DEFAULT_SECONDS

_EXITS = {"optimal": Exit.YES, "feasible": Exit.YES, "infeasible": Exit.NO, "unknown": Exit.NO_ANSWER}


def register(app: typer.Typer) -> None:
    app.command("solve")(with_request(solve))


def solve(
    request: Request,
    top: Annotated[int, typer.Option("--top", metavar="K", help="Give the K cheapest tilings.")] = 1,
    time_limit: TimeLimit = DEFAULT_SECONDS,
    emit: Annotated[
        str | None, typer.Option("--emit", metavar="FORM", help="Print text to paste, such as cpp.")
    ] = None,
    engine: Annotated[
        str, typer.Option("--engine", metavar="auto|branch-and-bound|cp-sat", help="Who searches.")
    ] = "auto",
    report: Report = None,
) -> Exit:
    """Find the cheapest tiling, with a proof."""
    from tilesat import reports
    from tilesat.cli import display

    if report:
        reports.check_report(report)
    space = request.space()
    result = space.solve(top, time_limit, engine)  # type: ignore[arg-type]
    if report:
        reports.report(result, report, space)
    text = space.emit(emit, result.solutions) if emit and result.solutions else None
    if request.json:
        display.print_json(result if text is None else result.model_dump(mode="json") | {"emitted": text})
    elif text is None:
        display.show_solve(result)
    else:
        display.say(text.rstrip("\n"))
        if result.status != "optimal":
            print("warning: the time ran out before this tiling was proved the best", file=sys.stderr)
    return _EXITS[result.status]
