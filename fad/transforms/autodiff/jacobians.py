"""Jacobians and Hessians: the function runs once, and its derivative is applied to batches of unit vectors."""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fad.capture import hooked
from fad.core import tree
from fad.core.arrays import Array, ArrayLike
from fad.core.context import staging_scope
from fad.core.errors import ArgumentError
from fad.core.ir import Type
from fad.core.tracing import as_tracer
from fad.primitives.movement import moved, reshaped, with_batch_axis
from fad.primitives.rules import zeros
from fad.transforms.arguments import Chosen, Variables, results, split_aux, to_user, variables
from fad.transforms.autodiff.forward import ForwardTrace
from fad.transforms.autodiff.reverse import Recording
from fad.transforms.autodiff.tape import Tape
from fad.transforms.batching.trace import BatchTrace
from fad.transforms.control.scan import plain_scan
from fad.transforms.special_points.watch import Watch
from fad.transforms.wrapping import P, result_of

_CHUNK_ELEMENTS = 1 << 22  # the limit on the size of any array that one batch of unit vectors makes
_FEW_INPUTS = 16  # up to this many, forward mode takes all the unit vectors in one batch and needs no tape

Argnums = int | Sequence[int]


class _Mode(enum.Enum):
    """How a Jacobian is computed. The value is the name that errors use."""

    FORWARD = "jacfwd"
    REVERSE = "jacrev"
    CHEAPER = "jacobian"


def spans(types: Sequence[Type]) -> list[tuple[Type, int, int]]:
    """Each type with its start and stop, when arrays of those types are laid end to end."""
    stops = itertools.accumulate(t.size for t in types)
    return [(t, stop - t.size, stop) for t, stop in zip(types, stops, strict=True)]


def _unit_vectors(trace: BatchTrace, start: ArrayLike, types: Sequence[Type]) -> list[Array]:
    """A batch of unit vectors, from number `start` onwards, in the space of all the arrays laid end to end."""
    numbers: Array = np.arange(trace.size)[:, None]
    if (scope := staging_scope.get()) is not None:  # have the program compute them, rather than store a constant
        numbers = as_tracer(numbers, scope)
    return [
        trace.wrap(reshaped((numbers + start == np.arange(a, b)).astype(t.dtype), (trace.size, *t.shape)))
        for t, a, b in spans(types)
    ]


def _stacked(trace: BatchTrace, images: Sequence[Array | None], types: Sequence[Type]) -> list[Array]:
    """Results of `trace` as arrays with the batch axis first. `None` becomes zeros."""
    values, mapped = trace.split([zeros(t) if x is None else x for x, t in zip(images, types, strict=True)])
    return [with_batch_axis(x, trace.size, m) for x, m in zip(values, mapped, strict=True)]


def in_chunks(
    images: Callable[[BatchTrace, ArrayLike], Sequence[Array | None]], n: int, codomain: list[Type], largest: int
) -> list[Array]:
    """The images of `n` vectors under a linear map, stacked along a first axis, and computed in batches.

    `images(trace, start)` gives one batch, from vector number `start` onwards. `largest` is the size of the largest
    array that it makes for one vector, which decides how many go in a batch.
    """
    n_chunks = max(math.ceil(n / max(_CHUNK_ELEMENTS // max(largest, n, 1), 1)), 1)
    size = math.ceil(n / n_chunks)

    def chunk(start: ArrayLike) -> list[Array]:
        with BatchTrace(size, "a Jacobian") as trace:
            return _stacked(trace, images(trace, start), codomain)

    if n_chunks == 1:
        return chunk(0)
    if staging_scope.get() is None:
        return [np.concatenate(parts)[:n] for parts in zip(*map(chunk, range(0, n, size)), strict=True)]
    _, chunks = plain_scan(lambda _, start: (None, chunk(start)), None, np.arange(0, n, size))
    return [x.reshape(x.shape[0] * size, *x.shape[2:])[:n] for x in chunks]


def unit_images(linear: Callable[..., Any], domain: list[Type], codomain: list[Type], largest: int) -> list[Array]:
    """The images under `linear` of all the unit vectors of `domain`, stacked along a first axis. See `in_chunks`."""
    n = sum(t.size for t in domain)
    return in_chunks(lambda trace, start: linear(_unit_vectors(trace, start, domain)), n, codomain, largest)


def _blocks(images: Sequence[Array], domain: Sequence[Type], *, forward: bool) -> list[list[Array]]:
    """For each result and each argument, the block of shape `result.shape + argument.shape`."""

    def block(x: Array, t: Type, a: int, b: int) -> Array:
        rows, shape = x[a:b] if len(domain) > 1 else x, x.shape[1:]
        return reshaped(moved(rows, 0, len(shape)), shape + t.shape) if forward else reshaped(rows, t.shape + shape)

    table = [[block(x, *span) for span in spans(domain)] for x in images]
    return table if forward else [[row[i] for row in table] for i in range(len(domain))]


def _is_real(x: Variables) -> bool:
    return all(value.dtype.kind != "c" for value in x.values)


def _by_forward_mode(f: Callable[..., Any], inputs: Variables, has_aux: bool) -> tuple[Variables, Any, Any]:
    """`jvp` inside `vmap`, with no tape. Only the tangents are batched, so `f` may branch on its values."""
    with BatchTrace(sum(t.size for t in inputs.types), "a Jacobian", forbids_outer_writes=False) as batch:
        tangents = _unit_vectors(batch, 0, inputs.types)
        with ForwardTrace("jacfwd") as trace, Watch(trace) as watch:
            tracers = watch.inputs(map(trace.wrap, inputs.values, tangents))
            out, aux = split_aux(hooked(f)(*inputs.traced(tracers)), has_aux)
            outputs = results(out, "jacfwd")
            _, tangents_out = trace.finish(watch.results(outputs.values))
        images = _stacked(batch, tangents_out, outputs.types)
    return outputs, _blocks(images, inputs.types, forward=True), tree.map(to_user, aux)


def _by_tape(f: Callable[..., Any], inputs: Variables, has_aux: bool, mode: _Mode) -> tuple[Variables, Any, Any]:
    """Record `f` once, then walk the tape forward or backward for each batch of unit vectors."""
    run = Recording(f, inputs, Tape(mode.value), has_aux)
    ins, outs = inputs.types, run.outputs.types
    if mode is _Mode.CHEAPER:
        fewer_inputs = sum(t.size for t in ins) <= sum(t.size for t in outs)
        mode = _Mode.FORWARD if _is_real(inputs) and (fewer_inputs or not _is_real(run.outputs)) else _Mode.REVERSE
    if not _is_real(inputs if mode is _Mode.FORWARD else run.outputs):
        raise ArgumentError(
            "jacfwd needs real arguments and jacrev real results. Split complex values into real and imaginary parts"
        )
    linear, domain, codomain = (run.push, ins, outs) if mode is _Mode.FORWARD else (run.pull, outs, ins)
    largest = max([run.tape.largest_size(), *(t.size for t in codomain)])
    blocks = _blocks(unit_images(linear, domain, codomain, largest), domain, forward=mode is _Mode.FORWARD)
    return run.outputs, blocks, next(iter(run.aux), None)


def _jacobian(
    f: Callable[..., Any],
    argnums: Argnums,
    has_aux: bool,
    transform: Callable[..., Any],
    mode: _Mode,
    with_value: bool = False,
) -> Any:
    chosen = Chosen(argnums)

    @result_of(transform, f, argnums=argnums, has_aux=has_aux)
    def jacobian_of_f(*args: Any, **kwargs: Any) -> Any:
        partial, primals = chosen.bound(f, args, kwargs)
        inputs = variables(primals, mode.value)
        if mode is _Mode.FORWARD and _is_real(inputs) and sum(t.size for t in inputs.types) <= _FEW_INPUTS:
            outputs, blocks, aux = _by_forward_mode(partial, inputs, has_aux)
        else:
            outputs, blocks, aux = _by_tape(partial, inputs, has_aux, mode)
        rows = [chosen.unpacked(inputs.derivative(row)) for row in blocks]
        result = outputs.replaced(rows, [None] * len(outputs.leaves))
        if with_value:
            return ((outputs.value(), aux) if has_aux else outputs.value()), result
        return (result, aux) if has_aux else result

    return jacobian_of_f


def jacfwd(f: Callable[P, Any], argnums: Argnums = 0, *, has_aux: bool = False) -> Callable[P, Any]:
    """The Jacobian by forward mode, at a cost that grows with the number of inputs. See `jacobian`.

    >>> fad.jacfwd(lambda t: t * np.array([1.0, 2.0]))(3.0)
    array([1., 2.])
    """
    return _jacobian(f, argnums, has_aux, jacfwd, _Mode.FORWARD)


def jacrev(f: Callable[P, Any], argnums: Argnums = 0, *, has_aux: bool = False) -> Callable[P, Any]:
    """The Jacobian by reverse mode, at a cost that grows with the number of outputs. See `jacobian`.

    >>> fad.jacrev(lambda x: x[:1] * x[1])(np.array([2.0, 3.0]))
    array([[3., 2.]])
    """
    return _jacobian(f, argnums, has_aux, jacrev, _Mode.REVERSE)


def jacobian(f: Callable[P, Any], argnums: Argnums = 0, *, has_aux: bool = False) -> Callable[P, Any]:
    """The Jacobian, by whichever mode is cheaper.

    Each leaf of the result holds a pytree like the argument, with blocks of shape `result.shape + argument.shape`.

    >>> fad.jacobian(lambda x: x**2)(np.array([1.0, 2.0]))
    array([[2., 0.],
           [0., 4.]])
    """
    return _jacobian(f, argnums, has_aux, jacobian, _Mode.CHEAPER)


def value_and_jacobian(
    f: Callable[P, Any], argnums: Argnums = 0, *, has_aux: bool = False
) -> Callable[P, tuple[Any, Any]]:
    """Like `jacobian`, but the new function returns `(value, jacobian)`, or `((value, aux), jacobian)`.

    >>> fad.value_and_jacobian(lambda x: x**2)(np.array([3.0]))
    (array([9.]), array([[6.]]))
    """
    return _jacobian(f, argnums, has_aux, value_and_jacobian, _Mode.CHEAPER, with_value=True)


def hessian(f: Callable[P, Any], argnums: Argnums = 0, *, has_aux: bool = False) -> Callable[P, Any]:
    """The Jacobian of the Jacobian, by forward over reverse mode.

    >>> fad.hessian(lambda x: x[0] * x[1] ** 2)(np.array([1.0, 2.0]))
    array([[0., 4.],
           [4., 2.]])
    """
    return jacfwd(jacrev(f, argnums, has_aux=has_aux), argnums, has_aux=has_aux)
