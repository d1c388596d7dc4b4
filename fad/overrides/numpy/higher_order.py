"""NumPy's iterators, and its functions that take a callback, which may close over a tracer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fad.array.dispatch import call_override
from fad.array.operands import holds_tracer, operand, unsupported
from fad.array.shared_memory import is_placeholder
from fad.capture.analysis.reachability import reachable_tracers
from fad.capture.runtime.callees import entered, resolve
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import intercepts
from fad.core.tracing import Tracer
from fad.overrides.numpy.constructors import array
from fad.overrides.stdlib.higher_order import with_callback


@intercepts(np.apply_along_axis)
def _apply_along_axis(func1d: Callable[..., ArrayLike], *args: Any, **kwargs: Any) -> Array:
    if not reachable_tracers([func1d, args, kwargs]):
        return np.apply_along_axis(func1d, *args, **kwargs)
    return call_override(np.apply_along_axis, (resolve(func1d), *args), kwargs)


@intercepts(np.piecewise)
def _piecewise(*args: Any, **kwargs: Any) -> Array:
    if not reachable_tracers([args, kwargs]):
        return np.piecewise(*args, **kwargs)
    return call_override(np.piecewise, args, kwargs)


@intercepts(np.vectorize.__call__)
def _vectorized(self: np.vectorize, /, *args: Any, **kwargs: Any) -> Any:
    if not reachable_tracers([self.pyfunc, args, kwargs]):
        return self(*args, **kwargs)
    if self.signature and not self.excluded and not kwargs:  # NumPy's own loop is in Python
        return entered(type(self)._vectorize_call_with_signature)(self, self.pyfunc, args)  # type: ignore[attr-defined]
    if self.signature or self.excluded:
        raise unsupported("np.vectorize with excluded=, or with signature= and keywords", "Use fad.vmap")
    arrays, f = np.broadcast_arrays(*map(operand, (*args, *kwargs.values()))), resolve(self.pyfunc)
    rows = [[x[position].item() for x in arrays] for position in np.ndindex(arrays[0].shape)]
    results = [f(*row[: len(args)], **dict(zip(kwargs, row[len(args) :]))) for row in rows]
    columns = list(zip(*results)) if results and type(results[0]) is tuple else [results]
    # NumPy takes the type of all results from the first.
    dtypes: Iterable[DTypeLike] = self.otypes or [operand(column[0]).dtype for column in columns]
    outputs = tuple([array(list(column), dtype).reshape(arrays[0].shape) for column, dtype in zip(columns, dtypes)])
    return outputs if len(outputs) > 1 else outputs[0]


@intercepts(np.ndenumerate)
def _ndenumerate(arr: ArrayLike) -> Iterator[tuple[tuple[int, ...], ArrayLike]]:
    if not holds_tracer(arr):
        return np.ndenumerate(arr)
    x: ArrayLike = operand(arr)
    return zip(np.ndindex(x.shape), x.flat, strict=True)


@intercepts(np.nditer)
def _nditer(op: Any, *args: Any, **kwargs: Any) -> Any:
    if type(op) is not Tracer or args or kwargs or is_placeholder(op):
        return np.nditer(op, *args, **kwargs)
    return iter(operand(op).ravel("K"))


intercepts(np.fromfunction)(with_callback(np.fromfunction, 0))
