"""The backward pass."""

from npopt.core.arrays import LINE_VALUES, Array
from npopt.simd.compiling import compiled
from npopt.simd.processor import LANES
from npopt.simd.products import multiply
from npopt.simd.vectors import Pointer, at, first, load, spread, store


@compiled
def turn_weights(levels: Array, parameters: Pointer, scratch: Pointer) -> None:
    """Transpose the weights between hidden layers, as `backward` needs them."""
    for depth in range(1, len(levels) - 1):
        level, above = levels[depth], levels[depth + 1]
        weights, turned = at(parameters, level.weights), at(scratch, level.turned)
        units, stride, outputs, above_stride = level.units, level.stride, above.units, above.stride
        # A cache line of each row at a time.
        for top in range(0, units, LINE_VALUES):
            for output in range(outputs):
                for unit in range(top, min(top + LINE_VALUES, units)):
                    turned[output * stride + unit] = weights[unit * above_stride + output]


@compiled
def _from_scores(levels: Array, parameters: Pointer, gradients: Pointer, scratch: Pointer, rows: int) -> None:
    depth = len(levels) - 1
    last = levels[depth]
    values, slopes, stride = at(scratch, last.values), at(scratch, last.slopes), last.stride
    for column in range(0, last.units, LANES):
        weights = load(parameters, last.weights + column)
        of_weights = of_biases = spread(0.0)
        for row in range(rows):
            place, error = row * stride + column, scratch[row]
            of_weights += load(values, place) * error
            if depth:
                carried = load(slopes, place) * weights * error
                store(slopes, place, carried)
                of_biases += carried
        place = last.weights + column
        store(gradients, place, load(gradients, place) + first(of_weights, last.units - column))
        if depth:
            place = levels[depth - 1].biases + column
            store(gradients, place, load(gradients, place) + of_biases)


@compiled
def backward(levels: Array, parameters: Pointer, gradients: Pointer, scratch: Pointer, rows: int) -> None:
    """Add a tile's share to every gradient but that of the score's bias. ∂loss/∂score has replaced the scores.

    Level by level, ∂loss/∂sum replaces the slopes.
    """
    _from_scores(levels, parameters, gradients, scratch, rows)
    for depth in range(len(levels) - 2, -1, -1):
        level, above = levels[depth], levels[depth + 1]
        values, slopes, stride = at(scratch, level.values), at(scratch, level.slopes), level.stride
        errors, of_weights = at(scratch, above.slopes), at(gradients, level.weights)
        shape = (level.units, rows, above.units)
        multiply(shape, (values, 1, stride), errors, (of_weights, above.stride), of_weights, above.stride)
        if depth == 0:
            break
        # The values have served, so ∂loss/∂value takes their place.
        for vector in range(rows * stride // LANES):
            store(values, vector * LANES, 0.0)
        shape = (rows, above.units, level.units)
        multiply(shape, (errors, above.stride, 1), at(scratch, level.turned), (values, stride), values, stride)
        of_biases = at(gradients, levels[depth - 1].biases)
        for column in range(0, level.units, LANES):
            total = load(of_biases, column)
            for row in range(rows):
                carried = load(values, row * stride + column) * load(slopes, row * stride + column)
                store(slopes, row * stride + column, carried)
                total += carried
            store(of_biases, column, total)
