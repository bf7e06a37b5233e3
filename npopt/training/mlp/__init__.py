"""The built-in multilayer perceptrons, many of which train as one stack."""
