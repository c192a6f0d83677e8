"""What an elementwise kernel computes: a function by its name, or a count of each kind of vector instruction."""

from typing import Annotated, Any, Literal, NamedTuple, get_args

from pydantic import BeforeValidator, Field

from tilesat.schemas.names import resolve_name

# `scalar` has one vector, as in abs or adding a number; `binary` has two; `exp` stands for log and sqrt too.
Instruction = Literal["scalar", "binary", "exp", "divide", "reduce", "cast"]
MAX_INSTRUCTIONS = 1000


class Formula(NamedTuple):
    """The inputs and instructions of a function. One that `widens` computes in float32, whatever its tensors are."""

    inputs: int
    instructions: dict[Instruction, int]
    widens: bool = False


FUNCTIONS = {
    **dict.fromkeys(("add", "sub", "mul", "maximum", "minimum"), Formula(2, {"binary": 1})),
    "div": Formula(2, {"divide": 1}),
    **dict.fromkeys(("relu", "abs"), Formula(1, {"scalar": 1})),
    **dict.fromkeys(("exp", "log", "sqrt"), Formula(1, {"exp": 1})),
    "cast": Formula(1, {"cast": 1}),
    "sigmoid": Formula(1, {"scalar": 3, "exp": 1, "divide": 1}, widens=True),  # 1 / (1 + exp(-x))
    "silu": Formula(1, {"scalar": 2, "exp": 1, "divide": 1}, widens=True),  # x / (1 + exp(-x))
    "tanh": Formula(1, {"scalar": 5, "exp": 1, "divide": 1}, widens=True),  # (e - 1) / (e + 1), e = exp(2 clamp(x))
    "gelu": Formula(1, {"scalar": 3, "binary": 3, "exp": 1, "divide": 1}, widens=True),  # x / (1 + exp(a (x + b x^3)))
    "swiglu": Formula(2, {"scalar": 2, "binary": 1, "exp": 1, "divide": 1}, widens=True),  # silu(x) y
    "mish": Formula(1, {"scalar": 6, "binary": 1, "exp": 3, "divide": 1}, widens=True),  # x tanh(log(1 + exp(x)))
}


def _known_names(given: Any) -> Any:
    if isinstance(given, str):
        return resolve_name("function", given, FUNCTIONS)
    if not isinstance(given, dict):
        raise ValueError('give the name of a function, or a count of each instruction, as in {"exp": 1, "binary": 2}')
    for name, count in given.items():
        if type(count) is not int or not 0 <= count <= MAX_INSTRUCTIONS:
            raise ValueError(f"the count of {name} must be a whole number from 0 to {MAX_INSTRUCTIONS}")
    return {resolve_name("instruction", str(name), get_args(Instruction)): count for name, count in given.items()}


Function = Annotated[
    str | dict[Instruction, int],
    BeforeValidator(_known_names),
    Field(description=f"{', '.join(FUNCTIONS)}; or a count of each of {{{', '.join(get_args(Instruction))}}}"),
]
