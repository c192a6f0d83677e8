"""JSON Schemas of the files that users write, for editors to complete and check them by."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, WithJsonSchema, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core.core_schema import BeforeValidatorFunctionSchema, WrapValidatorFunctionSchema

from tilesat.core import registry
from tilesat.core.loading import OperatorChoice, instantiate, operator, operators
from tilesat.core.operator import Operator
from tilesat.core.rows import MICROSECONDS
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import resolve_name
from tilesat.solver.fields import Field as TilingField

_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_LABELS: dict[str, Any] = {"chip": (str | None, None), "name": (str | None, None)}


def json_schema(file: str, op: OperatorChoice | None = None) -> dict[str, Any]:
    """The schema of a `problem`, `kernel`, `tilings`, `timings`, `batch` or `table` file, or of one of its lines.

    It describes the plain spelling of each name and value. tilesat reads other spellings too.
    """
    name = resolve_name("kind of file", file, [*_OF_AN_OPERATOR, *_GENERAL, *registry.declared("FILE_SCHEMAS")])
    if name in _GENERAL:
        shape = _GENERAL[name]()
    elif name not in _OF_AN_OPERATOR:
        shape = registry.load("FILE_SCHEMAS", name)()
    elif op is None:
        raise InputError(f"a {name} file depends on the operator; name one, as in `tilesat schema {name} OP`")
    else:
        shape = _OF_AN_OPERATOR[name](operator(op))
    schema = TypeAdapter(shape).json_schema(schema_generator=_WithShorthands)
    return {"$schema": _DIALECT, **schema, "title": f"tilesat {name}"}


class _WithShorthands(GenerateJsonSchema):
    """Where a validator reads the input first, one number may stand for a list, and a word may be in capitals."""

    def function_before_schema(self, schema: BeforeValidatorFunctionSchema) -> dict[str, Any]:
        return _with_shorthands(super().function_before_schema(schema))

    def function_wrap_schema(self, schema: WrapValidatorFunctionSchema) -> dict[str, Any]:
        return _with_shorthands(super().function_wrap_schema(schema))


def _with_shorthands(plain: dict[str, Any]) -> dict[str, Any]:
    item = plain.get("prefixItems", [plain.get("items", {})])[0]
    if item.get("type") == "integer":
        return {"anyOf": [plain, item]}
    if "enum" in plain:
        return plain | {"enum": list(dict.fromkeys([*plain["enum"], *map(str.upper, plain["enum"])]))}
    return plain


def _row(op: Operator, **more: Any) -> Any:
    """A row's tiling may hold more than the example's fields: another problem's, or a vendor's own forms."""
    fields = {name: _tiling_field(field) for name, field in instantiate(op, op.example).model.fields.items()}
    tiling = Annotated[dict[str, Any], WithJsonSchema({"type": "object", "properties": fields})]
    problem: Any = op.problem
    return create_model("Row", problem=(problem | None, None), tiling=(tiling, ...), **_LABELS, **more)


def _tiling_field(field: TilingField) -> dict[str, Any]:
    if field.labels and not field.is_flag:
        return {"description": field.doc, "type": "string", "examples": list(field.labels)}
    return {"description": field.doc, "type": ["boolean", "integer"] if field.is_flag else "integer"}


_OF_AN_OPERATOR: dict[str, Callable[[Operator], Any]] = {
    "problem": lambda op: op.problem,
    "tilings": _row,
    "timings": lambda op: _row(op, **{f"time_{unit}": (float | None, None) for unit in MICROSECONDS}),
}
_GENERAL: dict[str, Callable[[], Any]] = {
    "batch": lambda: create_model(
        "Layer",
        op=(str | None, Field(None, examples=operators(), description="by default, that of --op")),
        problem=(dict[str, Any], ...),
        rules=(str | None, None),
        count=(int, Field(1, description="how often the layer runs")),
        **_LABELS,
    ),
}
