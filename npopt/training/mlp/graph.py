"""A multilayer perceptron as an ONNX graph of the lowest opset, which the most runtimes load."""

import math
from functools import partial

import numpy as np
import onnx

from npopt.core.arrays import Array
from npopt.core.graphs import INPUT, Nodes
from npopt.training.mlp.weights import Weights, forward

_OPERATORS = {"sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu", "softplus": "Softplus"}


def _activate(made: Nodes, kind: str, x: str) -> str:
    if kind == "square":
        return made.apply("Mul", x, x)
    if kind == "gelu":
        # The Gelu operator would need opset 20.
        erf = made.apply("Erf", made.apply("Div", x, made.constant(math.sqrt(2))))
        return made.apply("Mul", made.apply("Mul", x, made.apply("Add", erf, made.constant(1))), made.constant(0.5))
    return made.apply(_OPERATORS[kind], x)


def as_graph(weights: Weights) -> onnx.ModelProto:
    made = Nodes()

    def affine(x: str, layer: Array) -> str:
        return made.apply("Gemm", x, made.constant(layer[:-1]), made.constant(layer[-1]))

    column = forward(INPUT, weights.layers, affine, partial(_activate, made, weights.activation))
    # A vector, since runtimes are slow on columns.
    made.apply("Reshape", column, made.constant([-1], dtype=np.int64), name="score")
    return made.model(len(weights.layers[0]) - 1, {"score": onnx.TensorProto.FLOAT})
