"""A network, and its guard against fading, as an ONNX graph."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx
from onnx import TensorProto

from npopt.core.graphs import INPUT, Nodes, features_of

Amplitude = onnx.ModelProto | Literal["energy", "quietness"]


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
        return self.amplitude if isinstance(self.amplitude, str) else "network"


def _guard(made: Nodes, guard: Guard, x: str) -> str:
    amplitude = made.length(x) if isinstance(guard.amplitude, str) else made.embed(guard.amplitude, x)
    if guard.kind == "quietness":
        amplitude = made.apply("Reciprocal", amplitude)
    excess = made.apply("Sub", amplitude, made.constant(guard.onset))
    return made.apply("Add", made.apply("Mul", excess, made.constant(guard.slope)), made.constant(guard.base))


def build_graph(network: onnx.ModelProto, guard: Guard | None = None) -> onnx.ModelProto:
    """Its constants `input_scale` and `threshold` are left for the caller to set."""
    made = Nodes(like=network)
    scaled = made.apply("Mul", INPUT, made.constant(1, "input_scale"), name="scaled")
    score = made.embed(network, scaled, name="network_score" if guard else "score")
    if guard:
        made.apply("Max", score, _guard(made, guard, scaled), name="score")
    made.apply("Greater", "score", made.constant(np.inf, "threshold"), name="detected")
    return made.model(features_of(network), {"score": TensorProto.FLOAT, "detected": TensorProto.BOOL})
