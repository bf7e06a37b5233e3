"""The forward and backward pass of many networks of one shape, on preallocated buffers.

Written out by hand because autograd's bookkeeping and allocation cost several times the arithmetic.
Tensors are [members, units, rows].
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from npopt.core.arrays import Array
from npopt.training.mlp.activations import RULES
from npopt.training.mlp.matmul import fastest

# Sections of the flat tensor start on a whole vector, so that no value ever takes a kernel's scalar tail,
# whose rounding would make a member depend on its place in the stack.
ALIGNMENT = 64


class StackedMlp:
    def __init__(self, layers: Sequence[Array], activation: str, rows: int, device: torch.device) -> None:
        """`layers` are the initial weights, [members, inputs + 1, outputs], with the bias last."""
        self._rule = RULES[activation]
        # The first bias stays in its matrix and meets an input of ones. The others stand alone.
        sections = [layers[0], *(part for layer in layers[1:] for part in (layer[:, :-1], layer[:, -1:]))]
        self._shapes = [section.shape for section in sections]
        size = sum(_aligned(section.size) for section in sections)
        self.values, self.gradients = torch.zeros(size, device=device), torch.zeros(size, device=device)
        views, gradients = self.sections(self.values), self.sections(self.gradients)
        for view, section in zip(views, sections, strict=True):
            view.copy_(torch.as_tensor(section))
        self._matrices, self._biases = [views[0], *views[1::2]], views[2::2]
        self._matrix_gradients, self._bias_gradients = [gradients[0], *gradients[1::2]], gradients[2::2]
        self._transposed = [matrix.mT for matrix in self._matrices]
        self._products = [fastest(torch.bmm, matrix, rows) for matrix in self._matrices]
        self._bias_columns = [bias.mT for bias in self._biases]

        def buffers(widths: Sequence[int]) -> list[Tensor]:
            return [torch.empty(len(layers[0]), width, rows, device=device) for width in widths]

        widths = [layer.shape[2] for layer in layers]
        self._sums, self._spares, self._upstream = buffers(widths), buffers(widths[:-1]), buffers(widths[:-2])
        self._inputs: list[Tensor] = []

    def sections(self, flat: Tensor) -> list[Tensor]:
        """Views of a tensor laid out like `values`, each with the members on its first axis."""
        pieces = flat.split([_aligned(math.prod(shape)) for shape in self._shapes])
        return [piece[: math.prod(shape)].view(shape) for piece, shape in zip(pieces, self._shapes, strict=True)]

    def layers(self) -> list[Tensor]:
        later = zip(self._matrices[1:], self._biases, strict=True)
        return [self._matrices[0], *(torch.cat(parts, dim=1) for parts in later)]

    def forward(self, inputs: Tensor) -> Tensor:
        """Scores [members, 1, rows] for inputs whose last feature is 1. The caller may overwrite them."""
        self._inputs = [inputs]
        sums = self._products[0](self._transposed[0], inputs, out=self._sums[0])
        for depth, bias in enumerate(self._bias_columns, start=1):
            inputs = self._rule.apply(sums, self._spares[depth - 1])
            self._inputs.append(inputs)
            sums = self._products[depth](self._transposed[depth], inputs, out=self._sums[depth]).add_(bias)
        return sums

    def backward(self, errors: Tensor) -> None:
        """Fill `gradients` from ∂loss/∂score, [members, 1, rows]. This overwrites the inputs.

        The gradient at the last hidden layer is slope × output weight × error. To spare two passes over it,
        only the slope is carried: the error goes into each layer's inputs, the weight into the small results.
        """
        last = len(self._matrices) - 1
        torch.bmm(errors, self._inputs[last].mT, out=self._matrix_gradients[last].view(len(errors), 1, -1))
        if last:
            torch.sum(errors, dim=2, keepdim=True, out=self._bias_gradients[-1])
        slopes = None
        for depth in reversed(range(last)):
            if slopes is None:
                slopes = self._rule.slope(self._sums[depth], self._inputs[depth + 1])
            gradient, inputs, product = self._matrix_gradients[depth], self._inputs[depth], self._products[depth]
            gains = self._transposed[last] if depth == last - 1 else None
            if depth == 0:
                product(inputs.mul_(errors), slopes.mT, out=gradient)
            else:
                scratch = self._upstream[depth - 1]
                product(torch.mul(inputs, errors, out=scratch), slopes.mT, out=gradient)
                bias_gradient = torch.bmm(errors, slopes.mT, out=self._bias_gradients[depth - 1])
                matrix = self._matrices[depth]
                if gains is not None:
                    bias_gradient.mul_(gains)
                    matrix = matrix * gains
                upstream = product(matrix, slopes, out=scratch)
                slopes = self._rule.slope(self._sums[depth - 1], inputs).mul_(upstream)
            if gains is not None:
                gradient.mul_(gains)


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT
