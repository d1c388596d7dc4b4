"""Functions of a sparse matrix: the action of its exponential, its powers and its norms."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse.linalg
from typing_extensions import override

from fad.array.operands import converted, unsupported
from fad.capture.runtime.callees import resolve
from fad.core.arrays import Array
from fad.core.ir import Type
from fad.core.overrides import implements
from fad.core.primitive import Flags
from fad.core.values import as_result
from fad.overrides.scipy.solver_calls import COUNT, Options, refuse
from fad.overrides.scipy.sparse.arithmetic import mapped, matrix_power, sum_
from fad.overrides.scipy.sparse.dense import as_plain_array, is_matrix
from fad.overrides.scipy.sparse.entries import frozen
from fad.overrides.scipy.sparse.implicit import Implicit, Tangents, implements_with_operators
from fad.overrides.scipy.sparse.matrices import AnySparse, is_sparse, storage_of
from fad.overrides.scipy.sparse.operators import Form, Product, as_operator, common_dtype, probe, split
from fad.transforms.autodiff.forward import push_forward
from fad.transforms.autodiff.tape import Tape, pull_back
from fad.transforms.batching.vmap import vmap
from fad.transforms.control.scan import plain_scan
from fad.transforms.control.while_loop import plain_while
from fad.transforms.custom.rules import Pullback
from fad.transforms.masks import merge, select

_STEP, _DEGREE = 4, 36
"""The greatest norm of one step's exponent, and the degree at which its Taylor series is then exact in float64."""


def _norm(matrix: Any) -> float:
    """A little over the spectral norm, by the power method."""
    operator, x, size = scipy.sparse.linalg.aslinearoperator(matrix), probe(matrix.shape[1], matrix.dtype), 0.0
    for _ in range(20):
        y = operator.matvec(x / np.linalg.norm(x))
        if not (size := float(np.linalg.norm(y))):
            break
        x = operator.rmatvec(y / size)
    return 1.1 * size


class _Exponential(Implicit):
    """`expm(t * a) @ b` at each of the evenly spaced `times`. The operands are the arrays of `a`, `b` and the times.

    SciPy's steps depend on the values, and end once a term is small even if its derivative is not. So the derivative
    is that of Taylor steps of a fixed degree. A second result says how many of them each interval needs.
    """

    __name__ = "expm_multiply"

    def __init__(self, a: Form, b: Type, count: int, trace: Any) -> None:
        self.a, self.trace = a, trace
        self.results = [Type((count, *b.shape), a.dtype), Type((count,), COUNT.dtype)]

    @override
    def find(self, *values: Any) -> Sequence[Any]:
        arrays, (b, times) = split(values, [self.a])
        a, multiply = self.a.on_host(arrays), scipy.sparse.linalg.expm_multiply
        trace = a.trace() if self.a.is_stored else self.trace or 0.0
        states = [multiply(a * times[0].item(), b, traceA=trace * times[0]) if times[0] else b]
        if len(times) > 1:
            states = multiply(a, states[0], 0, times[-1] - times[0], len(times), True, trace)
        return [states, np.maximum(np.ceil(_norm(a) * np.abs(np.diff(times, prepend=0)) / _STEP), 1)]

    def _stepped(self, counts: Array, *args: Array) -> list[Array]:
        arrays, (b, times) = split(args, [self.a])
        by_vector = functools.partial(self.a.times, arrays)
        product: Product = by_vector if b.ndim == 1 else vmap(by_vector, 1, 1)
        orders = np.arange(_DEGREE, 0, -1, dtype=times.dtype)

        def advance(x: Array, interval: tuple[Array, Array]) -> tuple[Array, Array]:
            length, count = interval
            h = length / converted(count, length.dtype)

            def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
                done, x = state
                return done + 1, plain_scan(lambda y, order: (x + h / order * product(y), None), x, orders)[0]

            x = plain_while(lambda state: state[0] < count, step, (np.int64(0), x))[1]
            return x, x

        return [plain_scan(advance, b, (np.diff(times, prepend=times.dtype.type(0)), counts))[1]]

    @override
    def tangents(self, args: Sequence[Array], out: Sequence[Array], given: Tangents, wanted: Flags) -> Tangents:
        return push_forward(functools.partial(self._stepped, out[1]), args, given)[1]

    @override
    def record(self, args: Sequence[Array], needs_grad: Flags) -> tuple[list[Array], Pullback]:
        out = self(args)

        def stepped(*variables: Array) -> list[Array]:
            return self._stepped(out[1], *merge(needs_grad, variables, args))

        return out, lambda g: merge(
            needs_grad, pull_back(stepped, select(needs_grad, args), g[:1], Tape(self.__name__))
        )


@implements_with_operators(scipy.sparse.linalg.expm_multiply)
def _expm_multiply(original: Any, options: Options) -> Array:
    matrix, b, start, stop, num, endpoint = (options[name] for name in ("A", "B", "start", "stop", "num", "endpoint"))
    if is_sparse(b) or is_matrix(b):
        raise refuse(original, "a B that is sparse or an np.matrix", "Pass an array")
    dtype = common_dtype(matrix, b)
    a, b, real = as_operator(matrix, dtype, "expm_multiply"), frozen(converted(b, dtype)), np.finfo(dtype).dtype
    if b.ndim not in (1, 2) or a.form.shape != (len(b), len(b)):
        raise ValueError(
            f"expm_multiply needs a square A and a B that fits it, not shapes {a.form.shape} and {b.shape}"
        )
    is_single = all(x is None for x in (start, stop, num, endpoint))
    grid = {name: x for name, x in {"num": num, "endpoint": endpoint}.items() if x is not None}
    times = np.ones(1, real) if is_single else converted(np.linspace(start, stop, **grid), real)
    if not is_single and len(times) < 2:
        raise ValueError("at least two time points must be specified")
    trace = options["traceA"] if type(options["traceA"]) in (int, float, complex) else None  # it only saves time
    states = _Exponential(a.form, Type(b.shape, dtype), len(times), trace)([*a.arrays, b, times])[0]
    return as_result(states[0] if is_single else states)


implements(scipy.sparse.linalg.matrix_power)(matrix_power)


@implements(scipy.sparse.linalg.norm)
def norm(x: AnySparse, ord: Any = None, axis: Any = None) -> Any:
    if not is_sparse(x):
        raise TypeError("input is not sparse. use numpy.linalg.norm")

    def sums(power: Any, axis: int) -> Array:
        return as_plain_array(sum_(mapped(x, lambda values: np.abs(values) ** power), axis)).ravel()

    if axis is None and ord in (None, "f", "fro"):
        return np.linalg.norm(storage_of(x).distinct().triplets()[2])
    if axis is None and x.ndim == 2 and ord in (1, -1, np.inf, -np.inf):
        return (np.max if ord > 0 else np.min)(sums(1, 0 if abs(ord) == 1 else 1))
    if axis is None and x.ndim == 2 and ord == 2:
        return resolve(scipy.sparse.linalg.svds)(x, 1, return_singular_vectors=False)[0]
    if type(axis) is int and (ord is None or 0 < ord < np.inf):
        return sums(ord or 2, axis) ** (1 / (ord or 2))
    raise unsupported("this norm of a sparse matrix", "Use np.linalg.norm on .toarray()")
