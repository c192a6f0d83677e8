"""Gathers the commands into one typer program."""

import importlib
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

# The commands by task, each with its module in `commands`.
GROUPS = {
    "Find and check tilings": {
        "solve": "solve",
        "verify": "verify",
        "count": "listing",
        "enumerate": "listing",
        "sample": "listing",
    },
    "Look things up": {"describe": "describe", "chips": "describe", "schema": "describe"},
    "Your own kernel": {"init": "memory", "overflow": "memory", "maximal": "memory", "offsets": "memory"},
    "Many problems": {"batch": "batch", "parts": "batch", "dispatch": "shapes", "prove": "shapes"},
    "Your device": {"calibrate": "calibrate", "tune": "tune"},
    "Vendor files": {"bank": "tune", "akg": "akg", "table": "cutlass", "keys": "keys"},
}
_MODULES = {command: module for group in GROUPS.values() for command, module in group.items()}


class _GroupedHelp(TyperGroup):
    """Lists the commands by task. typer's own panels would import rich, which slows `--help`."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        room = formatter.width - width - 4  # two spaces stand before a name, and two after it
        for title, names in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(width), self.commands[name].get_short_help_str(room)) for name in names]
                )


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"tilesat {version('tilesat')}")
        raise typer.Exit


def _general_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Declares the options that come before a command."""


def build_app(first_word: str = "") -> typer.Typer:
    """The program. If the first word of the command line names a command, only that command's module is loaded."""
    app = typer.Typer(
        cls=_GroupedHelp,
        callback=_general_options,
        help="Solve, enumerate and verify tilings of accelerator kernels.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for module in [_MODULES[first_word]] if first_word in _MODULES else dict.fromkeys(_MODULES.values()):
        importlib.import_module(f"tilesat.cli.commands.{module}").register(app)
    return app
