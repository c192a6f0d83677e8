import math
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import tilesat
from tilesat.core.roofline import roofline
from tilesat.tools.batch.onnx_layers import read_network

NETWORKS = Path(__file__).parents[4] / "examples" / "networks"
A2, OLDER = tilesat.chip("910B3"), tilesat.chip("310P3")


@pytest.fixture
def save(tmp_path):
    def save(nodes, inputs, weights=(), opset=20):
        values = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in inputs.items()]
        result = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
        graph = helper.make_graph(nodes, "g", values, [result], [numpy_helper.from_array(w, n) for n, w in weights])
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]), tmp_path / "m.onnx")
        return tmp_path / "m.onnx"

    return save


@pytest.fixture
def single(save):
    return lambda kind, a, b, **attributes: save(
        [helper.make_node(kind, "ab", "y", "n", **attributes)], {"a": a, "b": b}
    )


def problems(path, sizes=None, chip=A2, **options):
    layers, _ = read_network(path, sizes or {}, chip, **options)
    return {layer.name: layer.part.problem for layer in layers}


def product(problem):
    return problem.get("batch", 1), problem["m"], problem["n"], problem["k"]


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ((3, 5), (5, 7), (1, 3, 7, 5)),
        ((2, 4, 3, 5), (5, 7), (1, 24, 7, 5)),
        ((2, 1, 3, 5), (4, 5, 7), (8, 3, 7, 5)),
        ((5,), (2, 5, 7), (2, 1, 7, 5)),
        ((3, 5), (5,), (1, 3, 1, 5)),
    ],
)
def test_matmul_broadcasts_as_numpy_does(a, b, expected, single):
    assert product(problems(single("MatMul", a, b))["n"]) == expected
    assert math.prod(expected[:3]) == (np.ones(a) @ np.ones(b)).size


@pytest.mark.parametrize("trans_a", [0, 1])
@pytest.mark.parametrize("trans_b", [0, 1])
def test_a_gradient_reads_stored_tensors_and_has_its_inputs_shape(trans_a, trans_b, single):
    a, b, dy = (5, 3) if trans_a else (3, 5), (7, 5) if trans_b else (5, 7), (3, 7)

    def stored(p):
        left, right = (p["m"], p["k"]), (p["k"], p["n"])
        return {left[::-1] if p["trans_a"] else left, right[::-1] if p["trans_b"] else right}, (p["m"], p["n"])

    found = problems(single("Gemm", a, b, transA=trans_a, transB=trans_b), gradients=True)
    assert [stored(found[name]) for name in ("n", "n:da", "n:db")] == [({a, b}, dy), ({dy, b}, a), ({dy, a}, b)]


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("padding", ["SAME_UPPER", "SAME_LOWER", "VALID", "NOTSET"])
def test_a_convolution_has_the_outputs_that_onnx_computes(axes, padding, single):
    x, filters = (2, 4, *(9, 10, 12)[-axes:]), (6, 4, *(2, 3, 4)[-axes:])
    pads = {"pads": [*(1, 0, 3)[-axes:], *(0, 2, 1)[-axes:]]} if padding == "NOTSET" else {}
    strides, plain = (1, 2, 3)[-axes:], padding.replace("VALID", "NOTSET")  # onnx 1.17's evaluator pads under VALID
    reference = ReferenceEvaluator(str(single("Conv", x, filters, strides=strides, auto_pad=plain, **pads)))
    (y,) = reference.run(None, {"a": np.ones(x, "f"), "b": np.ones(filters, "f")})
    path = single("Conv", x, filters, strides=strides, auto_pad=padding, **pads)
    layers = read_network(path, {}, A2, gradients=True)[0]
    assert [bool(layer.part.notes) for layer in layers] == [False, axes < 3, axes < 3]
    for layer in layers:
        instance = tilesat.space(layer.part.op, chip="910B3", **layer.part.problem).instance
        assert roofline(instance).operations == 2 * y.size * math.prod(filters[1:])
    sides = {"SAME_UPPER": [0, 1], "SAME_LOWER": [1, 0], "VALID": [0, 0], "NOTSET": [3, 1]}
    assert layers[0].part.problem["pad"][-2:] == sides[padding]


@pytest.mark.parametrize("chip", ["910B3", "A3", "950PR"])
@pytest.mark.parametrize(("axes", "op"), [(1, "conv2d"), (2, "conv2d"), (3, "conv3d")])
def test_a_grouped_dilated_layer_is_tiled_in_its_own_type(chip, axes, op, save):
    shapes = {"a": (2, 8, *(7, 9, 12)[-axes:]), "b": (12, 2, *(2, 3, 3)[-axes:]), "c": (12,)}
    path = save([helper.make_node("Conv", "abc", "y", group=4, dilations=(1, 3, 2)[-axes:])], shapes)
    (y,) = ReferenceEvaluator(str(path)).run(None, {name: np.ones(shape, "f") for name, shape in shapes.items()})
    (layer,), _ = read_network(path, {}, tilesat.chip(chip))
    space = tilesat.space(layer.part.op, chip=chip, **layer.part.problem)
    problem = space.instance.problem
    assert (layer.part.op, problem.dtype, problem.bias, layer.part.notes) == (op, "float32", True, ())
    assert tuple(axis.out for axis in problem.axes[-axes:]) == y.shape[2:]
    assert space.solve().status == "optimal"


def test_the_gradients_of_a_grouped_layer_are_those_of_one_plane(single):
    path = single("Conv", (2, 8, 9, 12), (12, 2, 3, 3), group=4, strides=[2, 1], pads=[1, 2, 3, 4])
    _, dx, dw = (layer.record.cells for layer in read_network(path, {}, A2, gradients=True)[0])
    assert (dx["op"], dw["op"], dx["problem"]) == ("conv3d-backprop-input", "conv3d-backprop-filter", dw["problem"])
    stated = [dx["problem"][name] for name in ("x_shape", "stride", "pad", "groups")]
    assert stated == [[2, 8, 1, 9, 12], [1, 2, 1], [0, 0, 1, 3, 2, 4], 4]


def test_an_older_chip_has_no_forward_model_in_3d(single):
    (layer,), _ = read_network(single("Conv", (1, 4, 8), (4, 4, 3)), {}, OLDER)
    assert (layer.part.op, layer.part.problem["fmap_shape"]) == ("conv", [1, 4, 1, 8]) and layer.part.notes
    path = single("Conv", (1, 4, 8, 8, 8), (4, 4, 3, 3, 3))
    assert list(problems(path, chip=OLDER, gradients=True)) == ["n:dx", "n:dw"]
    (forward,) = read_network(path, {}, OLDER, gradients=True)[1]
    assert (forward.name, forward.is_product, forward.operations) == ("n", True, 2 * 4 * 6**3 * 4 * 27)
    with pytest.raises(tilesat.InputError, match="before A2"):
        problems(path, chip=OLDER)


def test_a_transposed_convolution_is_stated_by_its_output(single):
    attributes = {"strides": [2, 2, 2], "pads": [1] * 6, "output_padding": [1, 1, 1]}
    problem = problems(single("ConvTranspose", (1, 32, 4, 5, 6), (32, 16, 3, 3, 3), **attributes))["n"]
    assert problem["x_shape"] == [1, 16, 8, 10, 12]
    assert [axis.out for axis in tilesat.space("conv3d-transpose", **problem).instance.problem.axes] == [4, 5, 6]


def test_resnet50_has_the_reference_shapes(data):
    found = [p for p in problems(NETWORKS / "resnet50.onnx", {"batch": 32}, OLDER).values() if "fmap_shape" in p]
    ours = sorted(
        (*p["fmap_shape"], p["filter_shape"][0], *p["filter_shape"][2:], p["pad"][0], p["stride"][0]) for p in found
    )
    rows = [line.split(",") for line in (data / "akg" / "resnet50.csv").read_text().splitlines()[1:]]
    assert ours == sorted(tuple(map(int, row[1:-1])) for row in rows for _ in range(int(row[-1])))


def test_symbolic_sizes_reach_through_computed_reshapes():
    found = problems(NETWORKS / "transformer_block.onnx", {"batch": "2", "seq": 100})
    assert [product(found[name]) for name in ("scores", "context", "down")] == [
        (32, 100, 100, 64),
        (32, 100, 64, 100),
        (1, 200, 1024, 4096),
    ]


def test_shapes_are_folded_in_the_models_own_opset(save):
    steps = [("Shape", "a", "s", {}), ("Gather", "si", "g", {}), ("Div", "gt", "h", {})]
    steps += [("Unsqueeze", "h", "u", {"axes": [0]}), ("Concat", "ru", "c", {"axis": 0}), ("Reshape", "ac", "x", {})]
    nodes = [helper.make_node(kind, inputs, output, **more) for kind, inputs, output, more in steps]
    constants = [("i", np.array(1)), ("t", np.array(2)), ("r", np.array([-1]))]
    path = save([*nodes, helper.make_node("MatMul", "xb", "y")], {"a": ["n", 8], "b": [4, 5]}, constants, opset=11)
    assert product(problems(path, {"n": 3})["y"]) == (1, 6, 5, 4)


def test_sizes_that_are_missing_or_misspelt_are_named(single):
    path = single("MatMul", ["batch", 5], [5, None])
    with pytest.raises(tilesat.InputError, match="--size batch=N --size b=5,N"):
        problems(path)
    with pytest.raises(tilesat.InputError, match="did you mean 'batch'"):
        problems(path, {"bach": 1})
    problem = problems(path, {"batch": 3, "b": "5,7"}, dtype="bf16")["n"]
    assert (product(problem), problem["dtype"]) == ((1, 3, 7, 5), "bfloat16")


def test_skipped_nodes_are_listed_with_their_reasons(save):
    nodes = [helper.make_node("Conv", "ab", "c", group=2), helper.make_node("Relu", "c", "r")]
    path = save([*nodes, helper.make_node("MatMul", "rr", "y")], {"a": [1, 4, 8, 8], "b": [4, 2, 3, 3]})
    conv, relu = read_network(path, {}, OLDER, vector=False)[1]
    assert (conv.is_product, relu.is_product, relu.op_type) == (True, False, "Relu") and "without groups" in conv.reason


def test_weights_inside_the_file_are_not_loaded(save):
    weight = np.zeros((2048, 2048), np.float32)
    constant = helper.make_node("Constant", [], "c", value=numpy_helper.from_array(weight))
    nodes = [constant, helper.make_node("MatMul", "ab", "x"), helper.make_node("MatMul", "xc", "y")]
    path = save(nodes, {"a": [3, 2048]}, [("b", weight)])
    tracemalloc.start()
    found, peak = problems(path), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [product(problem) for problem in found.values()] == [(1, 3, 2048, 2048)] * 2 and peak < weight.nbytes / 8


def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path):
    whole, generator = (NETWORKS / "transformer_block.onnx").read_bytes(), np.random.default_rng(0)
    damaged = [b"", b"name,m\n", whole[:900]]
    for position in generator.integers(len(whole), size=150):
        damaged.append(whole[:position] + generator.bytes(1) + whole[position + 1 :])
    refused = 0
    for content in damaged:
        (tmp_path / "m.onnx").write_bytes(content)
        try:
            problems(tmp_path / "m.onnx", {"batch": 1, "seq": 4})
        except tilesat.InputError:
            refused += 1
    assert refused >= 3
