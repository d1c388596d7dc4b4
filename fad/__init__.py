"""Functional automatic differentiation for plain NumPy."""

from fad import errors, numpy, scipy, testing, tree
from fad.transforms.forward import jvp
from fad.transforms.jit import jit, make_program
from fad.transforms.reverse import grad, hvp, linear_transpose, linearize, stop_gradient, value_and_grad, vjp
from fad.transforms.vmap import vmap

__all__ = [
    "errors",
    "grad",
    "hvp",
    "jit",
    "jvp",
    "linear_transpose",
    "linearize",
    "make_program",
    "numpy",
    "scipy",
    "stop_gradient",
    "testing",
    "tree",
    "value_and_grad",
    "vjp",
    "vmap",
]
