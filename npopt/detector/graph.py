"""A network, and its guard against fading, as an ONNX graph."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from npopt.training.weights import Weights

# The first with Erf, and the first that lets a constant be other than an input.
OPSET, IR_VERSION = 9, 4
INPUT = "samples"
_OPERATORS = {"sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu", "softplus": "Softplus"}

Amplitude = Weights | Literal["energy", "quietness"]


@dataclass(frozen=True)
class Guard:
    """The detector's score is never below `base` + `slope` × (amplitude − `onset`).

    The amplitude is the row's length for "energy", one over that for "quietness", or the output of a network.
    """

    amplitude: Amplitude
    onset: float
    slope: float
    base: float

    @property
    def kind(self) -> str:
        return "network" if isinstance(self.amplitude, Weights) else self.amplitude


class _Nodes:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def constant(self, value: ArrayLike, name: str = "", dtype: type = np.float32) -> str:
        name = name or f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def apply(self, operator: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        name = name or f"{operator.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def activation(self, kind: str, x: str) -> str:
        if kind == "square":
            return self.apply("Mul", x, x)
        if kind == "gelu":
            # The Gelu operator would need opset 20, which many runtimes lack.
            erf = self.apply("Erf", self.apply("Div", x, self.constant(math.sqrt(2))))
            return self.apply("Mul", self.apply("Mul", x, self.apply("Add", erf, self.constant(1))), self.constant(0.5))
        return self.apply(_OPERATORS[kind], x)

    def network(self, weights: Weights, x: str, name: str = "") -> str:
        """One value a row, as a vector: runtimes are slow on columns."""
        for depth, layer in enumerate(weights.layers):
            x = self.activation(weights.activation, x) if depth else x
            x = self.apply("Gemm", x, self.constant(layer[:-1]), self.constant(layer[-1]))
        return self.apply("Reshape", x, self.constant([-1], dtype=np.int64), name=name)

    def amplitude(self, amplitude: Amplitude, x: str) -> str:
        if isinstance(amplitude, Weights):
            return self.network(amplitude, x)
        length = self.apply("ReduceL2", x, axes=[1], keepdims=0)
        return length if amplitude == "energy" else self.apply("Reciprocal", length)

    def guard(self, guard: Guard, x: str) -> str:
        excess = self.apply("Sub", self.amplitude(guard.amplitude, x), self.constant(guard.onset))
        return self.apply("Add", self.apply("Mul", excess, self.constant(guard.slope)), self.constant(guard.base))


def build_graph(weights: Weights, guard: Guard | None = None) -> onnx.ModelProto:
    """Its constants `input_scale` and `threshold` are left for the caller to set."""
    made = _Nodes()
    scaled = made.apply("Mul", INPUT, made.constant(1, "input_scale"), name="scaled")
    score = made.network(weights, scaled, name="network_score" if guard else "score")
    if guard:
        made.apply("Max", score, made.guard(guard, scaled), name="score")
    made.apply("Greater", "score", made.constant(np.inf, "threshold"), name="detected")
    graph = helper.make_graph(
        made.nodes,
        "npopt detector",
        [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, ["rows", len(weights.layers[0]) - 1])],
        [
            helper.make_tensor_value_info("score", TensorProto.FLOAT, ["rows"]),
            helper.make_tensor_value_info("detected", TensorProto.BOOL, ["rows"]),
        ],
        made.constants,
    )
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, producer_name="npopt", opset_imports=opsets, ir_version=IR_VERSION)
