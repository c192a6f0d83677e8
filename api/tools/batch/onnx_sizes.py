"""Applies the user's sizes to an ONNX model."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import onnx
from onnx import helper

from tilesat.schemas.base import Count, Schema, split_list
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import resolve_keys


class _Given(Schema):
    sizes: dict[str, Annotated[tuple[Count, ...], "one number, or a tensor's whole shape"]]


def is_fixed(dim: Any) -> bool:
    return bool(dim.HasField("dim_value") and dim.dim_value >= 0)


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """A graph's nodes, with those inside its branches and loops."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def set_sizes(graph: onnx.GraphProto, sizes: Mapping[str, Any], place: str) -> dict[str, tuple[int, ...]]:
    """Fixes the symbolic sizes and the inputs that `sizes` names. Returns the shapes that it gives to inner tensors."""
    weights = {tensor.name for tensor in graph.initializer}
    inputs = {
        value.name: value.type.tensor_type
        for value in graph.input
        if value.name not in weights and value.type.HasField("tensor_type")
    }
    stated = (*graph.input, *graph.value_info, *graph.output)
    dims = [dim for value in stated for dim in value.type.tensor_type.shape.dim if dim.dim_param]
    symbols = dict.fromkeys(dim.dim_param for dim in dims)
    if not all(isinstance(name, str) for name in (*symbols, *inputs)):  # protobuf hands those over as bytes
        raise InputError(f"{place}: the name of an input or a size is not UTF-8 text")
    inner = {name for node in all_nodes(graph) for name in node.output if name and isinstance(name, str)}
    given = _read(sizes, [*symbols, *inputs], inner, place)
    for name, numbers in given.items():
        if name in symbols and len(numbers) != 1:
            raise InputError(f"{place}: the size {name} is one number, not {len(numbers)}")
    for dim in dims:
        if dim.dim_param in given:
            dim.dim_value = given[dim.dim_param][0]
    for name in given.keys() & inputs.keys() - symbols.keys():
        if _is_switch(inputs[name]):
            _set_switch(graph, name, inputs[name], given[name], place)
        else:
            _set_shape(graph, name, inputs[name], given[name], place)
    if missing := _missing(inputs):
        raise InputError(f"{place} has sizes that are not fixed; give them as --size {' --size '.join(missing[:12])}")
    return {name: shape for name, shape in given.items() if name not in symbols and name not in inputs}


def _read(sizes: Mapping[str, Any], names: list[str], inner: set[str], place: str) -> dict[str, tuple[int, ...]]:
    """Inner tensors are many and alike, so their names must be exact."""
    listed = {
        name: split_list(value) if isinstance(value, str | list | tuple) else [value] for name, value in sizes.items()
    }
    given = _Given.parse({"sizes": listed}, place).sizes
    exact = {name: given.pop(name) for name in given.keys() & inner}
    return resolve_keys("size or input", given, names) | exact


def _is_switch(kind: Any) -> bool:
    """Whether an input is one truth value, such as the one with which a decoder chooses a branch."""
    is_single = kind.HasField("shape") and all(dim.dim_value == 1 for dim in kind.shape.dim)
    return bool(kind.elem_type == onnx.TensorProto.BOOL and is_single)


def _set_switch(graph: onnx.GraphProto, name: str, kind: Any, value: tuple[int, ...], place: str) -> None:
    if value not in ((0,), (1,)):
        raise InputError(f"{place}: the input {name} is a switch; give it as 0 or 1")
    graph.initializer.append(helper.make_tensor(name, kind.elem_type, [1] * len(kind.shape.dim), value))


def _set_shape(graph: onnx.GraphProto, name: str, kind: Any, shape: tuple[int, ...], place: str) -> None:
    if kind.HasField("shape") and len(kind.shape.dim) != len(shape):
        raise InputError(f"{place}: the input {name} has {len(kind.shape.dim)} axes, not {len(shape)}")
    if any(is_fixed(dim) and dim.dim_value != size for dim, size in zip(kind.shape.dim, shape, strict=False)):
        del graph.value_info[:]  # the stored shapes are those of the old input
        for output in graph.output:
            output.type.tensor_type.ClearField("shape")
    kind.shape.CopyFrom(helper.make_tensor_type_proto(kind.elem_type, shape).tensor_type.shape)


def _missing(inputs: Mapping[str, Any]) -> list[str]:
    """The words that would fix every input's shape."""
    words: dict[str, None] = {}
    for name, kind in inputs.items():
        open_dims = [dim for dim in kind.shape.dim if not is_fixed(dim)]
        if kind.HasField("shape") and all(dim.dim_param.isidentifier() for dim in open_dims):
            words |= dict.fromkeys(f"{dim.dim_param}=N" for dim in open_dims)
        else:
            axes = [str(dim.dim_value) if is_fixed(dim) else "N" for dim in kind.shape.dim]
            words[f"{name}={','.join(axes) or 'N,N,...'}"] = None
    return list(words)
