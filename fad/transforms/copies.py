"""Finding what a function wrote to the copies of its arguments that a transform gave it.

Copies do not share memory as the originals may, so a write to one of two overlapping arguments is refused.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from types import MemberDescriptorType, MethodType
from typing import Any, NamedTuple, Self

import numpy as np

from fad.array.views import root_of
from fad.capture import hooked
from fad.core import tree
from fad.core.errors import MutationError
from fad.core.ownership import same_bits
from fad.core.tracing import Tracer, strip_constant
from fad.core.values import as_value, is_number
from fad.transforms.overlap import find_overlap, is_array, overlaps_itself
from fad.transforms.wrapping import Wrapper

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
"""The `(args, kwargs)` of a call."""

_COLLECTIONS = (list, dict, set, collections.deque, bytearray)
_WRAPPING = (Wrapper, MethodType, functools.partial)


class Writer(Wrapper):
    """A function that may have asked, by `jit(in_place=True)`, for its writes to reach the caller's arrays."""

    _in_place: bool | None = True


class InPlace(Writer):
    """`f`, marked so that a transform of it knows that its writes are wanted."""

    def __init__(self, f: Callable[..., Any]) -> None:
        super().__init__(f, InPlace)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return hooked(self.__wrapped__)(*args, **kwargs)


def wants_writes(f: Any) -> bool:
    """Whether `f` is `jit(..., in_place=True)`, or a method, a `partial` or a transform of one."""
    while issubclass(type(f), _WRAPPING):
        if isinstance(f, Writer):
            return bool(f._in_place)
        f = f.__func__ if type(f) is MethodType else f.__wrapped__ if isinstance(f, Wrapper) else f.func
    return False


def nodes(x: Any) -> Iterator[Any]:
    """The containers and leaves of a pytree, each container ahead of its contents."""
    yield x
    if (node := tree.open_node(x)) is not None:
        for child in node[0]:
            yield from nodes(child)


def _node_paths(structure: tree.Structure, path: str) -> Iterator[str]:
    yield path
    for label, child in zip(structure.labels() if structure.kind else (), structure.children, strict=True):
        yield from _node_paths(child, path + label)


def name_of(f: Any, arguments: Arguments, position: int, *, node: bool = False) -> str:
    """A leaf of the arguments as `f` spells it, such as `state['u']`. With `node`, the position is among `nodes`."""
    try:
        parameters = list(inspect.signature(f).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    positional, named = tree.flatten(arguments)[1].children
    paths = ["arguments"] * node
    for group, labels in (
        (positional, names + [f"args[{i}]" for i in range(len(names), len(arguments[0]))]),
        (named, sorted(arguments[1])),
    ):
        paths += ["arguments"] * node
        for label, child in zip(labels, group.children, strict=False):
            paths += _node_paths(child, label) if node else [label + path for path in child.paths()]
    return f"`{paths[position]}`"


def function_name(f: Any) -> str:
    return getattr(f, "__name__", "a function")


def overlap_error(f: Any, transform: str, written: str, other: str) -> MutationError:
    return MutationError(
        f"{function_name(f)} writes to its argument {written}, which shares memory with {other}. Under {transform} "
        "they are separate arrays, so the write would not show in both. Pass a .copy()"
    )


def container_error(f: Any, arguments: Arguments, position: int) -> MutationError:
    return MutationError(
        f"{function_name(f)} changes the contents of its argument {name_of(f, arguments, position, node=True)}, but "
        "in_place=True can only write to arrays. Return the new contents, or keep them in arrays, which may be 0-d"
    )


def _items(x: Any) -> list[Any]:
    return [*x, *x.values()] if issubclass(type(x), dict) else [*x] if issubclass(type(x), _COLLECTIONS) else []


def contents(x: Any) -> list[Any]:
    """What `x` holds: its items, its attributes, and their items. Compare two such lists with `differ`."""
    kind, found = type(x), _items(x)
    if kind in _COLLECTIONS or kind is tuple or is_number(x):
        return found
    attributes = dict(vars(x)) if kind.__dictoffset__ else {}
    for base in kind.__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if type(slot) is MemberDescriptorType:
                with contextlib.suppress(AttributeError):
                    attributes[name] = slot.__get__(x)
    for name, value in attributes.items():
        if not isinstance(getattr(kind, name, None), functools.cached_property):
            found += name, value, *_items(value)
    return found


def differ(before: Sequence[Any], after: Sequence[Any]) -> bool:
    return len(before) != len(after) or not all(map(operator.is_, before, after))


class Containers:
    """The contents of the containers in a pytree, noted so that changes to them can be found later."""

    def __init__(self, pytree: Any) -> None:
        self._before = {
            i: (x, contents(x))
            for i, x in enumerate(nodes(pytree))
            if type(x) is not tuple and x is not None and tree.open_node(x) is not None
        }

    def changed(self) -> list[int]:
        """The positions, among `nodes(pytree)`, of the containers that have changed."""
        return [i for i, (x, before) in self._before.items() if differ(before, contents(x))]


def was_written(copy: Any, original: Any) -> bool:
    """Whether `copy`, which began with the value of `original` and at version 0 if traced, has been written to."""
    if type(copy) is not Tracer:
        return not same_bits(np.asarray(as_value(copy)), np.asarray(strip_constant(as_value(original))))
    root = root_of(copy)
    if not root._version:
        return False
    if root._tag is not None or root is not copy:
        return True
    # Handing a constant's memory to NumPy counts as a new version even if NumPy only reads it.
    now, before = strip_constant(root), strip_constant(as_value(original))
    return type(now) is Tracer or type(before) is Tracer or not same_bits(np.asarray(now), np.asarray(before))


class InnerWrite(NamedTuple):
    """A transform inside the function copied an argument, and the function that it ran wrote to that copy."""

    transform: str
    written: list[int]
    beside: list[int]
    """The other arguments that the inner function was given, which must not overlap the written ones."""


_innermost: ContextVar[Copies | None] = ContextVar("copies", default=None)


class Copies:
    """A context for running `f` on `leaves`, which are `originals` with some arrays replaced by copies or tracers.

    On exit, `written` has the positions of the leaves that `f` wrote to. If an array was copied once and passed in
    several places, only the first of them is listed.
    """

    def __init__(
        self,
        f: Any,
        transform: str,
        originals: list[Any],
        leaves: list[Any],
        name: Callable[[int], str],
        *,
        others: Any = (),
        plain: bool = False,
    ) -> None:
        """`others` is a pytree with any other arrays that `f` gets. `plain` says that a copy may be an ndarray."""
        self._f, self._transform, self._name, self._others, self._plain = f, transform, name, others, plain
        self.originals, self.leaves, self._n_named = originals, leaves, len(leaves)
        self.written: list[int] = []
        self.inner: list[InnerWrite] = []

    @classmethod
    def of_call(cls, f: Any, transform: str, originals: Arguments, passed: Arguments, *, plain: bool = False) -> Self:
        name = functools.partial(name_of, f, originals)
        return cls(f, transform, tree.leaves(originals), tree.leaves(passed), name, plain=plain)

    def name(self, position: int) -> str:
        return self._name(position) if position < self._n_named else "another argument"

    def __enter__(self) -> Self:
        self._outer, self._token = _innermost.get(), _innermost.set(self)
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        _innermost.reset(self._token)
        if kind is not None:
            return
        written = []
        for i, x in enumerate(self.leaves):
            if (x._version or x._view if type(x) is Tracer else self._plain) and self._is_written(i):
                written.append(i)
        if not written and not self.inner:
            return
        first = self.first_positions()
        self.written = [i for i in written if i in first]
        for write in [InnerWrite(self._transform, self.written, sorted(first)), *self.inner]:
            arrays = [self.originals[i] for i in write.beside]
            chosen = {i for i in write.written if is_array(self.originals[i])}
            for i in chosen:
                if overlaps_itself(self.originals[i]):
                    raise overlap_error(self._f, self._transform, self.name(i), "itself")
            if pair := find_overlap(arrays, [k for k, i in enumerate(write.beside) if i in chosen]):
                raise overlap_error(self._f, self._transform, *[self.name(write.beside[k]) for k in pair])
            if self._outer is not None and chosen:
                self._outer._note(write.transform, [self.originals[i] for i in chosen], arrays)

    def _is_written(self, position: int) -> bool:
        x, original = self.leaves[position], self.originals[position]
        return x is not original and is_array(x) and was_written(x, original)

    def first_positions(self) -> set[int]:
        """The positions of the arrays, less those where the function got an array for the second time."""
        pending, seen, self._others = [self._others], {}, ()
        while pending:  # not `tree.leaves`, since arguments that no transform flattens may contain themselves
            if is_array(x := pending.pop()):
                self.leaves.append(x)
                self.originals.append(x)
            elif id(x) not in seen and (node := tree.open_node(x)) is not None:
                seen[id(x)] = x
                pending += node[0]
        return set({id(x): i for i, x in reversed(list(enumerate(self.leaves))) if is_array(x)}.values())

    def _note(self, transform: str, written: list[Any], beside: list[Any]) -> None:
        """Record an `InnerWrite`, given the arrays themselves. Only this call knows if their originals overlap."""

        def storage(x: Any) -> int:
            return id(root_of(x) if type(x) is Tracer else x)

        positions = {storage(self.leaves[i]): i for i in self.first_positions()}
        mine, others = ([positions[s] for s in set(map(storage, xs)) if s in positions] for xs in (written, beside))
        if mine and (write := InnerWrite(transform, sorted(mine), sorted(others))) not in self.inner:
            self.inner.append(write)
