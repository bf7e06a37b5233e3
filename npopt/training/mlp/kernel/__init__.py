"""Training and scoring of one multilayer perceptron, compiled by numba for this processor.

Autograd's bookkeeping costs several times the arithmetic of a small network, so here whole steps run without it.
Values are [rows, units], with the units along a vector's lanes. One compilation serves every shape and option.
"""
