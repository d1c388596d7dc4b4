"""What runs on a worker: a derivative of the user's function on one shard, compiled once."""

from __future__ import annotations

import dataclasses
import functools
import os
import pickle
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fad.capture import hooked
from fad.capture.runtime.random import NoRandomDraws
from fad.core import tree
from fad.core.arrays import Array
from fad.core.ir import Type
from fad.core.signature import Skeleton
from fad.core.tracing import Kind
from fad.transforms.arguments import results
from fad.transforms.autodiff.forward import push_forward
from fad.transforms.autodiff.reverse import scalar_result, value_and_grad
from fad.transforms.autodiff.tape import Tape, pull_back
from fad.transforms.batching.trace import run_batched
from fad.transforms.control.callback import as_kind
from fad.transforms.control.rules import all_mapped
from fad.transforms.jit.wrapper import jit, make_program
from fad.transforms.masks import instantiate_all_zeros, merge, select

Flat = Callable[..., list[Array]]


class Opaque:
    """Wraps a value so that Dask does not search it for keys and tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How to make the parameters from a flat list, and the transforms to apply to the loss, innermost first."""

    skeleton: Skeleton
    kinds: tuple[Kind, ...]
    steps: tuple[tuple[Any, ...], ...]

    def then(self, step: tuple[Any, ...]) -> Recipe:
        return Recipe(self.skeleton, self.kinds, (*self.steps, step))

    def __repr__(self) -> str:
        return " of ".join([*(step[0] for step in reversed(self.steps)), "loss"])


def _jvp(f: Flat, given: Sequence[bool], *xs: Array) -> list[Array]:
    out, tangents = push_forward(f, xs[: len(given)], merge(given, xs[len(given) :]))
    return out + instantiate_all_zeros(tangents, out)


def _of_selected(f: Flat, needs_grad: Sequence[bool], xs: Sequence[Array]) -> Flat:
    return lambda *variables: f(*merge(needs_grad, variables, xs))


def _vjp(f: Flat, needs_grad: Sequence[bool], *xs: Array) -> list[Array]:
    variables = select(needs_grad, xs[: len(needs_grad)])
    cotangents = pull_back(_of_selected(f, needs_grad, xs), variables, xs[len(needs_grad) :], Tape("grad"))
    return instantiate_all_zeros(cotangents, variables)


def _value_and_grad(f: Flat, needs_grad: Sequence[bool], *xs: Array) -> list[Array]:
    value, gradient = value_and_grad(lambda variables: _of_selected(f, needs_grad, xs)(*variables)[0])(
        select(needs_grad, xs)
    )
    return [value, *gradient]


def _vmap(f: Flat, size: int, mapped: Sequence[bool], *xs: Array) -> list[Array]:
    out, flags = run_batched(f, size, mapped, xs)
    return all_mapped(out, size, flags, [True] * len(out))


_STEPS: dict[str, Flat] = {"jvp": _jvp, "vjp": _vjp, "value_and_grad": _value_and_grad, "vmap": _vmap}


def _transformed(f: Callable[..., Any], recipe: Recipe) -> Callable[[Sequence[Array], Any], list[Array]]:
    """The loss on one shard under the recipe's transforms, as a function of a flat list and the shard."""

    def on_shard(values: Sequence[Array], shard: Any) -> list[Array]:
        def loss(*xs: Array) -> list[Array]:
            with NoRandomDraws([f, shard], "sum_over", checks_writes=False):  # each task has a copy of the generator
                out = hooked(f)(recipe.skeleton.filled(map(as_kind, xs, recipe.kinds)), shard)
            return [scalar_result(results(out, "sum_over"), "sum_over")]

        flat: Flat = loss
        for name, *options in recipe.steps:
            flat = functools.partial(_STEPS[name], flat, *options)
        return flat(*values)

    return on_shard


@functools.lru_cache(maxsize=64)
def _compiled(pickled: bytes, recipe: Recipe) -> tuple[Callable[..., Any], threading.Lock, list[bool]]:
    """The jitted function, a lock for its first call, and a list that is empty until that call."""
    return jit(_transformed(pickle.loads(pickled), recipe)), threading.Lock(), []


_cache_lock = threading.Lock()


def _forget_locks() -> None:
    """These locks are held while the user's code runs, so a fork cannot wait for them as it does for `first_use`."""
    global _cache_lock
    _cache_lock = threading.Lock()
    _compiled.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_locks)


def partial_result(f: Opaque, call: Opaque, shard: Opaque) -> list[Array]:
    """The task that computes one shard's term. `f` holds the pickled loss, and `call` the recipe and its operands."""
    recipe, values = call.value
    with _cache_lock:
        function, first_call, called = _compiled(f.value, recipe)
    with first_call:  # the worker's other threads wait for its compilation
        if not called:
            called.append(True)
            return function(values, shard.value)
    return function(values, shard.value)


def result_types(f: Opaque, call: Opaque, shard: Opaque) -> list[Type]:
    """The task that finds the types of a recipe's results, for a sum that is being recorded."""
    recipe, types = call.value
    examples = [np.ones(t.shape, t.dtype)[()] for t in types]
    return make_program(_transformed(pickle.loads(f.value), recipe))(examples, shard.value).output_types


def assembled(local: Opaque, *remote: Any) -> Opaque:
    """A shard from the leaves that the client sent, and those that were already on the cluster."""
    structure, leaves, is_remote = local.value
    return Opaque(tree.unflatten(structure, merge(is_remote, remote, leaves)))


def held(value: Opaque) -> Opaque:
    """The task that keeps a value on the cluster. Unlike scattered data, it can be made again if its worker is lost."""
    return value


def added(a: list[Array], b: list[Array]) -> list[Array]:
    return [x + y for x, y in zip(a, b, strict=True)]
