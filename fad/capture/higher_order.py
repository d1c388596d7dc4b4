"""Library functions that call a function of the user's, which would otherwise run without hooks.

Such a function may close over a tracer, so plain arguments do not show that its results will be plain.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from fad.capture.callees import resolve, with_key
from fad.capture.libraries import STAND_INS
from fad.capture.reach import tracers_in_reach
from fad.capture.scalars import largest, smallest
from fad.core.tracing import Tracer
from fad.numpy.constructors import array
from fad.numpy.dispatch import call_twin
from fad.numpy.loans import is_buffer
from fad.numpy.operands import holds_tracer, operand, unsupported


def _with_function(f: Any, position: int) -> Callable[..., Any]:
    def call(*args: Any, **options: Any) -> Any:
        return f(*[resolve(x) if i == position else x for i, x in enumerate(args)], **options)

    return call


def _apply_along_axis(func1d: Any, *args: Any, **kwargs: Any) -> Any:
    if not tracers_in_reach([func1d, args, kwargs]):
        return np.apply_along_axis(func1d, *args, **kwargs)
    return call_twin(np.apply_along_axis, (resolve(func1d), *args), kwargs)


def _piecewise(*args: Any, **kwargs: Any) -> Any:
    if not tracers_in_reach([args, kwargs]):
        return np.piecewise(*args, **kwargs)
    return call_twin(np.piecewise, args, kwargs)


def _vectorized(self: np.vectorize, /, *args: Any, **kwargs: Any) -> Any:
    if not tracers_in_reach([self.pyfunc, args, kwargs]):
        return self(*args, **kwargs)
    if self.signature or self.excluded:
        raise unsupported("np.vectorize with signature= or excluded=", "Use fad.vmap")
    arrays, f = np.broadcast_arrays(*map(operand, (*args, *kwargs.values()))), resolve(self.pyfunc)
    rows = [[x[position].item() for x in arrays] for position in np.ndindex(arrays[0].shape)]
    results = [f(*row[: len(args)], **dict(zip(kwargs, row[len(args) :]))) for row in rows]
    columns = list(zip(*results)) if results and type(results[0]) is tuple else [results]
    # NumPy takes the type of all results from the first.
    dtypes = self.otypes or [operand(column[0]).dtype for column in columns]
    outputs = tuple([array(list(column), dtype).reshape(arrays[0].shape) for column, dtype in zip(columns, dtypes)])
    return outputs if len(outputs) > 1 else outputs[0]


def _ndenumerate(arr: Any) -> Any:
    if not holds_tracer(arr):
        return np.ndenumerate(arr)
    x = operand(arr)
    return zip(np.ndindex(x.shape), x.flat, strict=True)


def _nditer(op: Any, *args: Any, **kwargs: Any) -> Any:
    if type(op) is not Tracer or args or kwargs or is_buffer(op):
        return np.nditer(op, *args, **kwargs)
    return iter(operand(op).ravel("K"))


def _replace(x: Any, /, **changes: Any) -> Any:
    fields = dataclasses.fields(x)
    return resolve(type(x))(**{field.name: getattr(x, field.name) for field in fields if field.init} | changes)


STAND_INS |= (
    {sorted: with_key(sorted), min: with_key(smallest), max: with_key(largest)}
    | {f: _with_function(f, 0) for f in (map, filter, functools.reduce, itertools.starmap, np.fromfunction)}
    | {itertools.accumulate: _with_function(itertools.accumulate, 1), dataclasses.replace: _replace}
    | {np.apply_along_axis: _apply_along_axis, np.vectorize.__call__: _vectorized, np.ndenumerate: _ndenumerate}
    | {np.piecewise: _piecewise, np.nditer: _nditer}
)
