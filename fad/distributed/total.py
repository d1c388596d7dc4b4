"""`sum_over`, and the primitive that sends each of its derivatives to the workers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from typing_extensions import override

from fad.core.arrays import Array
from fad.core.errors import ArgumentError, BackendError
from fad.core.ir import Type
from fad.core.primitive import Flags, Params
from fad.core.values import as_result
from fad.distributed.worker import Recipe
from fad.primitives.control import HigherOrderPrimitive
from fad.primitives.elementwise import chain
from fad.transforms.control.bodies import Operands
from fad.transforms.masks import instantiate_all_zeros, merge, nonzero_mask, nonzeros

if TYPE_CHECKING:
    from fad.distributed.cluster import Cluster


class _SumOver(HigherOrderPrimitive):
    """A derivative of a sum is the sum of the derivatives, so each rule only adds a step to the workers' recipe."""

    def run(self, *args: Array, cluster: Cluster, recipe: Recipe) -> list[Array]:
        return cluster.total(recipe, args)

    def types(self, *types: Type, cluster: Cluster, recipe: Recipe) -> Sequence[Type]:
        return cluster.types(recipe, types)

    def _after(self, params: Params, step: tuple[Any, ...], *args: Array) -> list[Array]:
        """The same sum with one more transform applied to it."""
        return self(*args, cluster=params["cluster"], recipe=params["recipe"].then(step))

    @override
    def forward(self, args: Sequence[Array], tangents: Sequence[Array | None], params: Params) -> tuple[Any, Any]:
        given = nonzero_mask(tangents)
        both = self._after(params, ("jvp", given), *args, *nonzeros(tangents))
        return both[: len(both) // 2], both[len(both) // 2 :]

    @override
    def record(self, args: Sequence[Array], needs_grad: Flags, params: Params) -> tuple[Any, Any]:
        if params["recipe"].steps:
            return super().record(args, needs_grad, params)
        value, *gradient = self._after(params, ("value_and_grad", needs_grad), *args)  # one round trip for both
        return [value], gradient

    def vjp(self, g: Any, needs_grad: Flags, out: Any, args: Sequence[Array], params: Params) -> Sequence[Array | None]:
        if not params["recipe"].steps:
            return merge(needs_grad, [chain(part, g[0]) for part in out])
        return merge(needs_grad, self._after(params, ("vjp", needs_grad), *args, *instantiate_all_zeros(g, out)))

    def batched(self, size: int, mapped: Flags, *args: Array, **params: Any) -> Sequence[Any]:
        return self._after(params, ("vmap", size, mapped), *args)


_sum_over = _SumOver("sum_over")


def _total(cluster: Cluster, params: Any) -> Array:
    given = Operands.of(params)
    recipe = Recipe(given.skeleton, tuple(given.kinds), ())
    return as_result(_sum_over(*given.values, cluster=cluster, recipe=recipe)[0])


def sum_over(f: Callable[[Any, Any], Any], shards: Any, client: Any) -> Callable[[Any], Any]:
    """The function `params -> sum(f(params, shard) for shard in shards)`, computed by the workers of `client`.

    `f` returns one real number. `shards` is a list of arrays, pytrees or futures; or a Dask array, or a tuple or dict
    of them, whose blocks of rows are the shards. They are placed once, and the result works under every transform.

    >>> from distributed import Client
    >>> local = dict(host="127.0.0.1", dashboard_address="127.0.0.1:0", worker_dashboard_address="127.0.0.1:0")
    >>> with Client(n_workers=1, **local) as client:
    ...     loss = fad.distributed.sum_over(lambda m, x: np.sum((x - m) ** 2), [np.ones(2), np.zeros(3)], client)
    ...     print(*fad.value_and_grad(loss)(0.0))
    2.0 -4.0
    """
    try:
        from fad.distributed.cluster import Cluster
    except ImportError as error:
        raise BackendError(
            'sum_over needs Dask. Install the "distributed" extra: pip install ".[distributed]" in a checkout of fad'
        ) from error
    if not callable(f):
        raise ArgumentError(f"sum_over needs a function f(params, shard), but got {type(f).__name__}")
    return functools.partial(_total, Cluster(f, shards, client))
