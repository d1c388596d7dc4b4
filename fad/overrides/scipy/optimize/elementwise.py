"""`scipy.optimize.elementwise`: SciPy finds the values, and the implicit function theorem their derivative."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.optimize
from scipy.optimize import elementwise

from fad.array.operands import inexact
from fad.capture.runtime.callees import resolve
from fad.core.arrays import Array
from fad.core.ir import Type
from fad.core.overrides import implements
from fad.transforms.autodiff.forward import jvp
from fad.transforms.control.callback import callback
from fad.transforms.custom.functions import custom_jvp

_COUNTS = ("status", "nit", "nfev")


def _slope(f: Callable[..., Array], x: Array, *args: Array) -> Array:
    """The derivative of an elementwise function with respect to its first argument."""
    return jvp(lambda x: resolve(f)(x, *args), (x,), (np.ones_like(x),))[1]


def _solve(original: Any, f: Callable[..., Array], init: Any, /, *, args: Any = (), **options: Any) -> Any:
    """The result lacks the final bracket."""
    arrays = np.broadcast_arrays(*map(inexact, (*init, *(args if np.iterable(args) else [args]))))
    shape, dtype, n = arrays[0].shape, np.result_type(*[x.dtype for x in arrays]), len(init)
    types = (Type(shape, dtype), *[Type(shape, np.dtype(np.int32))] * len(_COUNTS))
    residual = f if original is elementwise.find_root else functools.partial(_slope, f)

    def on_host(values: Sequence[Any]) -> tuple[list[Any], None]:
        result = original(f, values[:n], args=tuple(values[n:]), **options)
        return [np.array(result[name], t.dtype)[()] for name, t in zip(("x", *_COUNTS), types, strict=True)], None

    @custom_jvp
    def solve(*values: Array) -> Any:
        return tuple(callback(*values, routine=on_host, results=types))

    @solve.defjvp
    def _(values: Sequence[Array], tangents: Sequence[Array]) -> Any:
        x, *counts = solve(*values)
        change = jvp(lambda *args: resolve(residual)(x, *args), values[n:], tangents[n:])[1]
        return (x, *counts), (-change / _slope(residual, x, *values[n:]), *[None] * len(counts))

    x, status, nit, nfev = solve(*[part[()] for part in arrays])
    value = resolve(f)(x, *arrays[n:])
    return scipy.optimize.OptimizeResult(x=x, f_x=value, success=status == 0, status=status, nit=nit, nfev=nfev)


for _original in (elementwise.find_root, elementwise.find_minimum):
    implements(_original, aliases=True)(functools.partial(_solve, _original))
