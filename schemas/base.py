"""The base of every schema that users fill in, and the ways in which they type values."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError, model_validator
from pydantic_core import ErrorDetails

from tilesat.schemas.errors import InputError
from tilesat.schemas.names import resolve_keys, resolve_name

MAX_SIZE = 2**31 - 1

_SCIENTIFIC = re.compile(r"\s*[+-]?[0-9](?:[.,](?P<decimals>[0-9]{1,30}))?[eE]\+?(?P<exponent>[0-9]{1,3})\s*")


def split_list(value: Any) -> Any:
    """Reads `1,2,3` and `[1, 2, 3]`, as typed in a command or a spreadsheet cell."""
    if isinstance(value, str):
        return [item.strip(" '\"") for item in value.strip().strip("[]()").split(",") if item.strip()]
    return value


def _read_whole(value: Any) -> Any:
    """Refuses what pydantic would misread: true as 1, and `4.000` as 4. Reads a spreadsheet's `4.096E+03`."""
    if isinstance(value, bool) or (isinstance(value, str) and re.fullmatch(r"\s*\d{1,3}\.000\s*", value)):
        raise ValueError("Input should be a whole number, with no point between its thousands")
    if isinstance(value, str) and (scientific := _SCIENTIFIC.fullmatch(value)):
        if len(scientific["decimals"] or "") < int(scientific["exponent"]):  # 4.10E+03 is how a sheet shows 4096
            raise ValueError("Input should show all its digits: a spreadsheet may have rounded this number")
        return Decimal(value.replace(",", "."))
    return value


def one_word_of(*words: str) -> BeforeValidator:
    """Lets a `Literal` of these words be typed in any case, with hyphens or underscores."""
    return BeforeValidator(lambda value: resolve_name("value", str(value), words))


Listed = BeforeValidator(split_list)  # annotates a list that may be typed as `1,2,3`
Whole = BeforeValidator(_read_whole)  # annotates an integer
Size = Annotated[int, Field(ge=1, le=MAX_SIZE), Whole]
Count = Annotated[int, Field(ge=0, le=MAX_SIZE), Whole]
INTEGER = TypeAdapter[int](Annotated[int, Whole], config=ConfigDict(defer_build=True))
BOOLEAN = TypeAdapter(bool, config=ConfigDict(defer_build=True))


class Schema(BaseModel):
    """Frozen data in which an unknown name is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, use_attribute_docstrings=False)

    @model_validator(mode="before")
    @classmethod
    def _known_names(cls, given: Any) -> Any:
        is_closed = cls.model_config.get("extra") == "forbid" and isinstance(given, Mapping)
        return resolve_keys("name", given, cls.model_fields) if is_closed else given

    @classmethod
    def parse(cls, given: object, place: str) -> Self:
        """Validates `given`, or raises an `InputError` that starts with `place`."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            faults = [fault for fault in error.errors() if fault["type"] != "default_factory_not_called"]
            raise InputError(f"{place}: " + "; ".join(_describe(fault) for fault in faults[:5])) from None


def _describe(fault: ErrorDetails) -> str:
    """One of pydantic's errors, as `name=value: what is wrong`."""
    name = ".".join(str(part) for part in fault["loc"])
    if fault["type"] == "missing":
        return f"{name} is missing"
    message = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if fault["type"] == "too_long":
        message = f"it has more than the limit of {fault['ctx']['max_length']} items"
    if not name:
        return message
    if isinstance(fault["input"], Mapping):
        return f"{name}: {message}"
    return f"{name}={_brief(fault['input'])}: {message}"


def _brief(value: object) -> str:
    if isinstance(value, int) and value.bit_length() > 128:  # Python refuses to print very long integers
        return f"(a number of {value.bit_length()} bits)"
    text = str(value)[:60]
    return text if text.isprintable() else repr(text)
