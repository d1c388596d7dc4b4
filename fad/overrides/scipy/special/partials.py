"""Elementwise primitives that `Elementwise` cannot state: with several results, many operands or static parameters."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from typing_extensions import override

from fad.core.arrays import Array, ArrayLike
from fad.core.ir import Type
from fad.core.overrides import implements
from fad.core.primitive import Flags, Params, Primitive, Rule
from fad.primitives.elementwise import as_dtype, batch_broadcasting, broadcast_shapes, chain
from fad.primitives.linalg.stacks import total
from fad.primitives.movement import broadcast_to

Partials = Callable[..., Sequence[ArrayLike]]
"""`partials(i, out, *operands, **params)` is the derivative of each result with respect to operand `i`."""


class ByPartials(Primitive):
    """A primitive that broadcasts its operands and returns a list. `impl` may return one array or a tuple of them."""

    differentiable = True

    def __init__(self, name: str, impl: Rule, partials: Partials) -> None:
        def listed(*args: Any, **params: Any) -> list[Any]:
            out = impl(*args, **params)
            return list(out) if type(out) is tuple else [out]

        def abstract(*types: Type, **params: Any) -> list[Type]:
            shape = broadcast_shapes(*[t.shape for t in types])
            return [Type(shape, y.dtype) for y in listed(*[np.empty(0, t.dtype) for t in types], **params)]

        def batch(size: int, mapped: Flags, *args: Array, **params: Any) -> Any:
            return batch_broadcasting(self, mapped, args, params)

        super().__init__(name, listed, abstract, batch, multiple=True)
        self.partials = partials

    @override
    def jvp(self, tangents: Sequence[Array | None], out: Any, args: Sequence[Array], params: Params) -> list[Any]:
        terms = [
            [chain(d, partial) for partial in self.partials(i, out, *args, **params)]
            for i, d in enumerate(tangents)
            if d is not None
        ]
        sums: list[Any] = [total(*column) for column in zip(*terms, strict=True)]
        return [broadcast_to(as_dtype(d, y.dtype), y.shape) for d, y in zip(sums, out, strict=True)]


def by_partials(ufunc: np.ufunc) -> Callable[[Partials], Partials]:
    """A decorator that makes a function the `Partials` of one of SciPy's ufuncs."""

    def register(partials: Partials) -> Partials:
        primitive = ByPartials(ufunc.__name__, ufunc, partials)
        implements(ufunc)(primitive if ufunc.nout > 1 else lambda *args: primitive(*args)[0])
        return partials

    return register


def in_blocks(f: Callable[..., np.ndarray]) -> Callable[..., Any]:
    """The `impl` that calls `f` on short float64 or complex128 vectors, for an `f` with large temporaries."""

    @functools.wraps(f)
    def impl(*args: Any, **params: Any) -> Any:
        arrays = np.broadcast_arrays(*args)
        flat = [x.ravel().astype(np.promote_types(x.dtype, float)) for x in arrays]
        result = np.empty(arrays[0].size, np.result_type(*arrays))
        with np.errstate(all="ignore"):
            for start in range(0, result.size, 1024):
                result[start : start + 1024] = f(*[x[start : start + 1024] for x in flat], **params)
        return result.reshape(arrays[0].shape)[()]

    return impl


def raised(orders: tuple[Any, ...], i: int) -> tuple[Any, ...]:
    """`orders`, with 1 added to the one at position `i`."""
    return (*orders[:i], orders[i] + 1, *orders[i + 1 :])
