"""Writes the example networks beside this file. Their weights are declared and stored nowhere: tiling reads none."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Network:
    def __init__(self, name, shape):
        self.name, self.nodes, self.tensors = name, [], []
        self.input = helper.make_tensor_value_info("x", TensorProto.FLOAT16, shape)

    def weight(self, *shape):
        tensor = TensorProto(name=f"w{len(self.tensors)}", dims=shape, data_type=TensorProto.FLOAT16)
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="weights.bin")
        self.tensors.append(tensor)
        return tensor.name

    def integers(self, *values):
        self.tensors.append(numpy_helper.from_array(np.array(values, np.int64), f"c{len(self.tensors)}"))
        return self.tensors[-1].name

    def add(self, kind, *inputs, name=None, **attributes):
        name = name or f"{kind.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def save(self, output):
        result = helper.make_tensor_value_info(output, TensorProto.FLOAT16, None)
        graph = helper.make_graph(self.nodes, self.name, [self.input], [result], self.tensors)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
        onnx.save(model, Path(__file__).with_name(f"{self.name}.onnx"))


def resnet50():
    """Batch normalisation is folded into the convolutions, and a block strides in its 3x3 layer."""
    net = Network("resnet50", ["batch", 3, 224, 224])

    def conv(name, x, inputs, outputs, size, stride=1):
        filters = net.weight(outputs, inputs, size, size)
        return net.add("Conv", x, filters, net.weight(outputs), name=name, strides=[stride] * 2, pads=[size // 2] * 4)

    x = net.add("Relu", conv("conv1", "x", 3, 64, 7, 2))
    x, channels = net.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64
    for stage, (width, blocks) in enumerate([(64, 3), (128, 4), (256, 6), (512, 3)], 1):
        for block in range(blocks):
            name, stride = f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1
            y = net.add("Relu", conv(f"{name}.conv1", x, channels, width, 1))
            y = net.add("Relu", conv(f"{name}.conv2", y, width, width, 3, stride))
            y = conv(f"{name}.conv3", y, width, 4 * width, 1)
            shortcut = x if block else conv(f"{name}.downsample", x, channels, 4 * width, 1, stride)
            x, channels = net.add("Relu", net.add("Add", y, shortcut)), 4 * width
    x = net.add("Flatten", net.add("GlobalAveragePool", x))
    net.save(net.add("Gemm", x, net.weight(1000, 2048), net.weight(1000), name="fc", transB=1))


def transformer_block(width=1024, heads=16):
    """As exporters do, it works out the targets of its reshapes from its input's shape."""
    net = Network("transformer_block", ["batch", "seq", width])
    leading = net.add("Slice", net.add("Shape", "x"), net.integers(0), net.integers(2))
    by_head = net.add("Concat", leading, net.integers(heads, width // heads), axis=0)
    x = net.add("LayerNormalization", "x", net.weight(width))

    def project(name, order):
        flat = net.add("MatMul", x, net.weight(width, width), name=name)
        return net.add("Transpose", net.add("Reshape", flat, by_head), perm=order)

    q, k, v = project("query", [0, 2, 1, 3]), project("key", [0, 2, 3, 1]), project("value", [0, 2, 1, 3])
    weights = net.add("Softmax", net.add("Mul", net.add("MatMul", q, k, name="scores"), net.weight()))
    context = net.add("Transpose", net.add("MatMul", weights, v, name="context"), perm=[0, 2, 1, 3])
    context = net.add("Reshape", context, net.add("Shape", "x"))
    x = net.add("Add", "x", net.add("MatMul", context, net.weight(width, width), name="output"))
    y = net.add("LayerNormalization", x, net.weight(width))
    y = net.add("Gelu", net.add("MatMul", y, net.weight(width, 4 * width), name="up"))
    net.save(net.add("Add", x, net.add("MatMul", y, net.weight(4 * width, width), name="down")))


if __name__ == "__main__":
    resnet50()
    transformer_block()
