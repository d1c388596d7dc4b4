"""Functional automatic differentiation for plain NumPy."""

from fad import distributed, errors, nn, numpy, optim, scipy, solvers, testing, tree
from fad.backends.wgpu.arrays import to_device
from fad.core.nans import debug_nans
from fad.transforms.control.checkpoint import checkpoint
from fad.transforms.control.cond import cond
from fad.transforms.control.custom import custom_jvp, custom_vjp
from fad.transforms.control.loops import fori_loop, while_loop
from fad.transforms.control.scan import scan
from fad.transforms.forward import jvp
from fad.transforms.jacobians import hessian, jacfwd, jacobian, jacrev, value_and_jacobian
from fad.transforms.jit import jit, make_program
from fad.transforms.reverse import grad, hvp, linear_transpose, linearize, stop_gradient, value_and_grad, vjp
from fad.transforms.sparse.matrices import jacobian_sparsity, sparse_hessian, sparse_jacobian
from fad.transforms.taylor import taylor
from fad.transforms.vmap import vmap

__all__ = [
    "checkpoint",
    "cond",
    "custom_jvp",
    "custom_vjp",
    "debug_nans",
    "distributed",
    "errors",
    "fori_loop",
    "grad",
    "hessian",
    "hvp",
    "jacfwd",
    "jacobian",
    "jacobian_sparsity",
    "jacrev",
    "jit",
    "jvp",
    "linear_transpose",
    "linearize",
    "make_program",
    "nn",
    "numpy",
    "optim",
    "scan",
    "scipy",
    "solvers",
    "sparse_hessian",
    "sparse_jacobian",
    "stop_gradient",
    "taylor",
    "testing",
    "to_device",
    "tree",
    "value_and_grad",
    "value_and_jacobian",
    "vjp",
    "vmap",
    "while_loop",
]
