"""Optional libraries, and how to install them."""

from collections.abc import Iterator
from contextlib import contextmanager

from tilesat.schemas.errors import InputError


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Turns a failed import in the block into advice."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f'in tilesat\'s folder, run: pip install ".[{extra}]"'
        raise InputError(f"this needs the library {error.name}, from the extra {extra!r}; {advice}") from None
