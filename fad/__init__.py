"""Functional automatic differentiation for plain NumPy.

Each public name is loaded when it is first used, so a program pays only for the parts that it needs.
"""

import importlib as _importlib
import sys as _sys
import typing as _typing

from fad.compatibility import MovedModuleFinder as _MovedModuleFinder
from fad.core.overrides import set_loader as _set_loader
from fad.overrides import load as _load_overrides
from fad.process.loading import import_one_thread_at_a_time as _import_one_thread_at_a_time
from fad.process.locks import first_use as _first_use

if _typing.TYPE_CHECKING:
    from fad import debug, distributed, errors, export, nn, numpy, optim, scipy, solvers, testing, tree
    from fad.backends.wgpu.arrays import to_device
    from fad.core.nans import debug_nans
    from fad.transforms.autodiff.forward import jvp
    from fad.transforms.autodiff.jacobians import hessian, jacfwd, jacobian, jacrev, value_and_jacobian
    from fad.transforms.autodiff.reverse import (
        grad,
        hvp,
        linear_transpose,
        linearize,
        stop_gradient,
        value_and_grad,
        vjp,
    )
    from fad.transforms.batching.vmap import vmap
    from fad.transforms.control.checkpoint import checkpoint
    from fad.transforms.control.cond import cond
    from fad.transforms.control.scan import scan
    from fad.transforms.control.while_loop import fori_loop, while_loop
    from fad.transforms.custom.functions import custom_jvp, custom_vjp
    from fad.transforms.jit.wrapper import jit, make_program
    from fad.transforms.sparse.matrices import jacobian_sparsity, sparse_hessian, sparse_jacobian
    from fad.transforms.taylor import taylor

__all__ = [
    "checkpoint",
    "cond",
    "custom_jvp",
    "custom_vjp",
    "debug",
    "debug_nans",
    "distributed",
    "errors",
    "export",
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

_HOMES = {
    "backends.wgpu.arrays": "to_device",
    "core.nans": "debug_nans",
    "transforms.control.checkpoint": "checkpoint",
    "transforms.control.cond": "cond",
    "transforms.custom.functions": "custom_jvp custom_vjp",
    "transforms.control.while_loop": "fori_loop while_loop",
    "transforms.control.scan": "scan",
    "transforms.autodiff.forward": "jvp",
    "transforms.autodiff.jacobians": "hessian jacfwd jacobian jacrev value_and_jacobian",
    "transforms.jit": "jit make_program",
    "transforms.autodiff.reverse": "grad hvp linear_transpose linearize stop_gradient value_and_grad vjp",
    "transforms.sparse.matrices": "jacobian_sparsity sparse_hessian sparse_jacobian",
    "transforms.taylor": "taylor",
    "transforms.batching.vmap": "vmap",
}


def _load(name: str) -> _typing.Any:
    if name not in __all__:
        raise AttributeError(f"module 'fad' has no attribute {name!r}")
    home = next((module for module, names in _HOMES.items() if name in names.split()), None)
    with _first_use:
        module = _importlib.import_module(f"fad.{home or name}")
    if "fad.transforms" in _sys.modules:  # a transform would load them on its first call
        _load_overrides()
    return globals().setdefault(name, getattr(module, name) if home else module)


if not _typing.TYPE_CHECKING:  # or type checkers would accept any misspelt name
    __getattr__ = _load


def __dir__() -> list[str]:
    return __all__


def _load_tables(everything: bool) -> None:
    """A pickled program may name any primitive, and some are defined beside a public function."""
    for name in __all__ if everything else ():
        _load(name)
    _load_overrides(everything)


_set_loader(_load_tables)
_import_one_thread_at_a_time()
_sys.meta_path.append(_MovedModuleFinder())
