"""The entry point: prepares the process, and turns errors into messages and exit statuses."""

import contextlib
import gc
import os
import signal
import sys
from pathlib import Path

import tilesat
from tilesat.cli.status import Exit
from tilesat.schemas.errors import InputError, LimitError


def run(arguments: list[str]) -> int:
    """Runs one command line and returns its exit status."""
    try:
        try:
            from tilesat.cli.app import build_app  # here, so that the process is prepared and Ctrl-C is caught

            with tilesat.guarding_inputs():
                build_app(*arguments[:1])(arguments, prog_name="tilesat")
        finally:
            sys.stdout.flush()
    except SystemExit as stop:
        return int(stop.code or 0)
    except (InputError, LimitError, OSError) as error:
        _complain(error)
        return Exit.NO_ANSWER if isinstance(error, LimitError) else Exit.BAD_INPUT
    except MemoryError:
        _complain("out of memory; give a smaller file or problem, or ask for fewer rows")
        return Exit.NO_ANSWER
    except KeyboardInterrupt:  # typer catches it only inside a command
        return 128 + signal.SIGINT
    return Exit.YES


def _complain(cause: object) -> None:
    with contextlib.suppress(OSError):  # a crash on a full disk would exit 1, which means "no"
        print(f"error: {cause}", file=sys.stderr)


def main() -> None:
    """Prepares the process, runs the command line, and exits."""
    # No command does linear algebra large enough for threads, and starting them slows numpy's import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # looking for them reads a file of each installed package
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # end quietly under `| head`, as other filters do
    for name in ("SIGTERM", "SIGHUP"):  # these tidy up as Ctrl-C does, unless ignored, as under `nohup`
        if (ending := getattr(signal, name, None)) and signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, signal.default_int_handler)
    sys.stdout = sys.stdout or Path(os.devnull).open("w")  # noqa: SIM115  # None under `>&-`
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # a name may not fit the locale
    gc.set_threshold(200_000)  # imports make many objects and little garbage
    status = run(sys.argv[1:])
    gc.freeze()  # the collections at exit would take a tenth of a short command's time
    sys.exit(status)
