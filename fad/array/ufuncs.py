"""Applies a ufunc to tracers. NumPy's own choice of loop decides the dtypes; then its override or primitive runs."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import multiply, ndarray, power  # for hot paths, since a look-up on `np` is slow
from numpy.typing import DTypeLike

from fad.array.layout import inherit_order, inherit_stacking
from fad.array.operands import as_shape, converted, operand, unsupported, weak_type
from fad.array.squares import squared, squared_modulus, with_square
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import OVERRIDES
from fad.core.primitive import Primitive
from fad.core.tracing import Tracer, bind, snapshot
from fad.core.values import as_result
from fad.primitives.elementwise import NO_PARAMS, UFUNCS

BASIC: dict[np.ufunc, Primitive] = {u: UFUNCS[u] for u in (np.add, np.subtract, np.multiply, np.divide, np.power)}

_MODULI = frozenset({np.absolute, np.fabs, np.hypot})

COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)

OUTER_KEEPS_SCALARS: bool = np.add.outer(1.0, np.float32(1)).dtype == np.float32
"""In newer NumPy, a ufunc's `outer` with a scalar is an ordinary call. Before, it made arrays of both operands."""


@functools.cache
def _loop(ufunc: np.ufunc, kinds: tuple[Any, ...], dtype: Any, casting: Any) -> tuple[Any, ...]:
    """The operand dtypes of the inner loop that NumPy picks. Each of `kinds` is a dtype, or `(type,)` if weak."""
    alone = all(type(kind) is tuple for kind in kinds)
    # A comparison with a Python int is exact, whatever the other operand's range.
    integers = ufunc in COMPARISONS and not any(getattr(kind, "kind", "i") in "fc" for kind in kinds)
    given = [k if type(k) is not tuple else np.dtype(k[0]) if alone or integers or bool in k else k[0] for k in kinds]
    fixed: dict[str, Any] = {} if dtype is None else {"signature": (None,) * ufunc.nin + (dtype,) * ufunc.nout}
    return ufunc.resolve_dtypes((*given, *[None] * ufunc.nout), casting=casting, **fixed)[: ufunc.nin]


def loop_operands(
    ufunc: np.ufunc, args: Sequence[Any], dtype: DTypeLike | None = None, casting: str = "same_kind"
) -> list[Array]:
    """The arguments as operands of the dtypes that NumPy would compute in."""
    first = args[0]
    if len(args) == 1 and type(first) is Tracer and dtype is None and first.dtype.char in "fd":
        return [first]
    values, kinds = [], []
    for x in args:
        weak = weak_type(x)
        values.append(x if weak else operand(x))
        kinds.append((weak,) if weak else values[-1].dtype)
    dtypes = _loop(ufunc, tuple(kinds), dtype if dtype is None else np.dtype(dtype), casting)
    return [converted(x, dtype) for x, dtype in zip(values, dtypes, strict=True)]


def apply_ufunc(
    ufunc: np.ufunc, args: Sequence[Any], dtype: DTypeLike | None = None, casting: str = "same_kind"
) -> Any:
    """Apply a ufunc's override or primitive. An override gets operands already promoted, and no keywords."""
    if ufunc in OVERRIDES and (function := OVERRIDES[ufunc].function):
        results = function(*loop_operands(ufunc, args, dtype, casting))
        results = [as_result(x) for x in (results if ufunc.nout > 1 else [results])]
    elif ufunc in UFUNCS:
        operands = loop_operands(ufunc, args, dtype, casting)
        results = [bind(UFUNCS[ufunc], operands, NO_PARAMS)]
        if ufunc in _MODULI and type(results[0]) is Tracer:
            legs = [snapshot(x) if type(x) is Tracer else x.copy() for x in operands]
            with_square(results[0], lambda: functools.reduce(np.add, map(squared_modulus, legs)))
    else:
        raise unsupported(f"the ufunc {ufunc.__name__}", "Give it a derivative with fad.custom_jvp")
    for result in results:
        if type(result) is Tracer and len(result.shape) > 1 and ufunc.signature is None:
            inherit_order(result, args, elementwise=True)
        elif type(result) is Tracer and len(result.shape) > 2:
            inherit_stacking(result, args)
    return tuple(results) if ufunc.nout > 1 else results[0]


def without_promotion(ufunc: np.ufunc, x: Tracer, y: Any, reflected: bool) -> Array | None:
    """Fast path for the commonest case, `BASIC` arithmetic on floats of one dtype. Returns `None` for any other."""
    dtype, kind = x.dtype, type(y)
    if dtype.kind != "f":
        return None
    if kind is float or kind is int:
        is_square = ufunc is power and y == 2 and not reflected
        y = dtype.type(y)
    elif (kind is Tracer or kind is ndarray or (kind is dtype.type and ufunc is not power)) and y.dtype is dtype:
        is_square = y is x and ufunc is multiply
    else:
        return None
    result = squared(x) if is_square else bind(BASIC[ufunc], (y, x) if reflected else (x, y), NO_PARAMS)
    if type(result) is Tracer and len(result._shape) > 1:
        inherit_order(result, (y, x) if reflected else (x, y), elementwise=True)
    return result


def along_core_axes(
    ufunc: np.ufunc,
    args: Sequence[Any],
    dtype: DTypeLike | None,
    casting: str,
    axes: Any = None,
    axis: int | None = None,
    keepdims: bool = False,
) -> Array:
    """`matmul`, `vecdot`, `matvec` or `vecmat`, with the keywords that say which axes are the core dimensions."""
    xs: list[ArrayLike] = [operand(x) for x in args]
    if (ufunc is not np.vecdot and (keepdims or axis is not None)) or (axis is not None and axes is not None):
        raise TypeError(f"{ufunc.__name__}: only vecdot takes axis and keepdims, and axis excludes axes")
    if axes is None and ufunc is not np.vecdot:
        return apply_ufunc(ufunc, xs, dtype, casting)
    places = [as_shape(entry) for entry in axes or [-1 if axis is None else axis] * (2 + keepdims)]
    ranks = {"vecdot": (1, 1), "matvec": (2, 1), "vecmat": (1, 2)}.get(ufunc.__name__, [min(x.ndim, 2) for x in xs])
    ranks = [*ranks, sum(ranks) - 2 + keepdims]
    if len(places) == 2 and ufunc is np.vecdot:
        places.append((-1,) * keepdims)
    if list(map(len, places)) != ranks:
        raise ValueError(f"{ufunc.__name__}: axes must list {ranks} core axes, for the operands and the result")
    cores = [np.moveaxis(x, place, range(-len(place), 0)) for x, place in zip(xs, places[:2], strict=True)]
    result = apply_ufunc(ufunc, cores, dtype, casting)
    result = np.expand_dims(result, -1) if keepdims else result
    return np.moveaxis(result, range(-ranks[2], 0), places[2]) if ranks[2] else result
