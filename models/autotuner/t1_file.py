"""A search space in the T1 input format of Kernel Tuner, as an operator."""

from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from tilesat.core.io.read import read_object
from tilesat.core.operator import Operator
from tilesat.models.autotuner.space import TuningSpace, read_tune_params
from tilesat.models.autotuner.t1_values import read_values
from tilesat.schemas.base import Schema
from tilesat.schemas.errors import InputError, at_place

MAX_THREADS = 1024  # Kernel Tuner asks the device, and every current GPU gives this


class _Parameter(BaseModel):
    name: str = Field(alias="Name")
    values: str | list[bool | int | float | str] = Field(alias="Values")


class _Condition(BaseModel):
    expression: str = Field(alias="Expression")


class _ConfigurationSpace(BaseModel, extra="forbid"):  # or misspelt conditions would not hold
    parameters: list[_Parameter] = Field(alias="TuningParameters")
    conditions: list[_Condition] = Field([], alias="Conditions")


def read_t1(path: Path) -> Operator:
    """The operator of the file's `ConfigurationSpace`. It has no problem and no chip."""
    stored = read_object(path, "a T1 file")
    with at_place(str(path)):
        if "ConfigurationSpace" not in stored:
            raise InputError("a JSON file is an operator only in the T1 format, which has the key ConfigurationSpace")
        try:
            space = _ConfigurationSpace.model_validate(stored["ConfigurationSpace"])
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{'.'.join(map(str, ['ConfigurationSpace', *first['loc']]))}: {first['msg']}") from None
        tune_params = {}
        for parameter in space.parameters:
            with at_place(parameter.name[:60]):
                if parameter.name in tune_params:
                    raise InputError("the parameter is given twice")
                values = parameter.values
                tune_params[parameter.name] = read_values(values) if isinstance(values, str) else values
        restrictions = [condition.expression for condition in space.conditions]
        model = read_tune_params(tune_params, restrictions, MAX_THREADS, None)
    return Operator(
        model.name, lambda problem, chip: model, Schema, {}, default_chip="", catalogue=None, space_type=TuningSpace
    )
