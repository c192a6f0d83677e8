"""The one reader of the TOML that users write."""

import re
import tomllib
from typing import Any

from tilesat.core.io.files import StrPath
from tilesat.schemas.errors import InputError

_MAX_DOTS = 200  # tomllib's memory grows with the square of a dotted key's length


def read_toml(text: str, path: StrPath) -> dict[str, Any]:
    """The tables of a file's text."""
    for number, line in enumerate(text.split("\n"), 1):
        if line.count(".") > _MAX_DOTS and not line.lstrip().startswith("#"):
            raise InputError(f"{path}:{number}: a line may hold at most {_MAX_DOTS} dots")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError(f"{path}: its lists or tables are nested too deeply") from None
    except ValueError as error:
        line_found = re.search(r"at line (\d+)", str(error))
        advice = "; expressions and other words go in quotes" if str(error).startswith("Invalid value") else ""
        place = f"{path}:{line_found[1]}" if line_found else path
        raise InputError(f"{place}: not TOML: {error}{advice}") from None
