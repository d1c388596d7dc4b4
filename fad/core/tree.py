"""Pytrees: nested tuples, lists, dicts, namedtuples, dataclasses and `None`, with anything else as a leaf."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from fad.core.errors import ArgumentError


class _Container(NamedTuple):
    open: Callable[[Any], tuple[Sequence[Any], Any]]  # returns the children, and the static data for `build`
    build: Callable[[Any, list[Any]], Any]
    labels: Callable[[Any], Sequence[str]] | None = None  # the children's names in a path; by default [0], [1], ...


class Structure(NamedTuple):
    """A pytree without its leaves. A leaf's own structure has no `kind`."""

    kind: type | None
    extra: Any
    children: tuple[Structure, ...]

    @property
    def n_leaves(self) -> int:
        if self.kind is None:
            return 1
        n = 0
        for child in self.children:
            n += 1 if child is LEAF else child.n_leaves
        return n

    def labels(self) -> Sequence[str]:
        named = _containers[self.kind].labels
        return named(self.extra) if named else [f"[{i}]" for i in range(len(self.children))]

    def paths(self) -> list[str]:
        """The path to each leaf in Python syntax, such as `['w'][0]`."""
        if self.kind is None:
            return [""]
        return [label + path for label, c in zip(self.labels(), self.children, strict=True) for path in c.paths()]

    def __repr__(self) -> str:
        if self.kind is None:
            return "*"
        if self.kind is type(None):
            return "None"
        named = _containers[self.kind].labels is not None
        parts = (f"{label}={c}" if named else repr(c) for label, c in zip(self.labels(), self.children, strict=True))
        return f"{self.kind.__name__}({', '.join(parts)})"


LEAF = Structure(None, None, ())

WRAPPERS: dict[type, Callable[[Any], Any]] = {}
"""For each type that may wrap a traced array, such as a pandas Series, a function that returns the leaf.

The leaf is the traced array if there is one, and otherwise the object itself.
"""


def unwrap(x: Any) -> Any:
    return WRAPPERS[type(x)](x) if type(x) in WRAPPERS else x


def _open_dict(d: dict[Any, Any]) -> tuple[list[Any], Any]:
    """Leaves come in the order of the sorted keys, but the dict is rebuilt in its own order."""
    try:
        keys = sorted(d)
    except TypeError:
        keys = sorted(d, key=repr)
    return [d[key] for key in keys], (tuple(keys), tuple(d), getattr(d, "default_factory", None))


def _mapping(kind: Any) -> _Container:
    def build(extra: Any, children: list[Any]) -> Any:
        keys, order, factory = extra
        values = dict(zip(keys, children, strict=True))
        result = kind(factory) if factory else kind()
        result.update((key, values[key]) for key in order)
        return result

    return _Container(_open_dict, build, lambda extra: [f"[{key!r}]" for key in extra[0]])


def _dataclass(kind: type) -> _Container:
    fields = [field.name for field in dataclasses.fields(kind)]

    def open_(x: Any) -> tuple[list[Any], Any]:
        others = [n for n in getattr(x, "__dict__", ()) if n not in fields]
        names = fields + [n for n in others if not isinstance(getattr(kind, n, None), functools.cached_property)]
        return [getattr(x, name) for name in names], tuple(names)

    def build(names: Any, children: list[Any]) -> Any:
        x: Any = object.__new__(kind)  # skips __post_init__, whose checks and conversions may not suit a gradient
        for name, child in zip(names, children, strict=True):
            object.__setattr__(x, name, child)
        return x

    return _Container(open_, build, lambda names: [f".{name}" for name in names])


def _namedtuple(kind: Any) -> _Container:
    return _Container(lambda x: (x, None), lambda _, c: kind._make(c), lambda _: [f".{n}" for n in kind._fields])


class _Containers(dict[Any, Any]):
    """Maps a type to its `_Container`, or to `None` for a leaf. Namedtuples and dataclasses are added on first use."""

    def __missing__(self, kind: type) -> _Container | None:
        found = None
        if issubclass(kind, tuple) and hasattr(kind, "_make"):
            found = _namedtuple(kind)
        elif dataclasses.is_dataclass(kind):
            found = _dataclass(kind)
        self[kind] = found
        return found


_containers = _Containers({kind: _mapping(kind) for kind in (dict, collections.OrderedDict, collections.defaultdict)})
_containers[tuple] = _Container(lambda x: (x, None), lambda _, children: tuple(children))
_containers[list] = _Container(lambda x: (x, None), lambda _, children: children)
_containers[type(None)] = _Container(lambda _: ((), None), lambda _, children: None)
_registered: set[type] = set()


def register(
    cls: type, flatten: Callable[[Any], tuple[Sequence[Any], Any]], unflatten: Callable[[Any, list[Any]], Any]
) -> None:
    """Make `cls` a container: `flatten(x)` gives `(children, static)`, and `unflatten(static, children)` undoes it.

    >>> class Spring:
    ...     def __init__(self, k): self.k = k
    >>> fad.tree.register(Spring, lambda s: ([s.k], None), lambda _, children: Spring(*children))
    >>> print(fad.grad(lambda s: s.k**2)(Spring(3.0)).k)
    6.0
    """
    _containers[cls] = _Container(flatten, unflatten)
    _registered.add(cls)


def is_standard_container(kind: type) -> bool:
    """Whether this type is a container that fad opens by itself, with no function of the user's."""
    return _containers[kind] is not None and kind not in _registered


def functions_of(kind: type) -> list[Callable[..., Any]]:
    """The `flatten` and `unflatten` that were registered for a type, if any."""
    return [_containers[kind].open, _containers[kind].build] if kind in _registered else []


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """The leaves of a pytree, and the structure that `unflatten` needs.

    >>> fad.tree.flatten({"w": 1.0, "b": (2.0, None)})
    ([2.0, 1.0], dict(['b']=tuple(*, None), ['w']=*))
    """
    found: list[Any] = []
    return found, _collect(tree, found)


def _collect(tree: Any, found: list[Any]) -> Structure:
    container = _containers[type(tree)]
    if container is None:
        found.append(unwrap(tree) if WRAPPERS else tree)
        return LEAF
    children, extra = container.open(tree)
    parts = []
    for child in children:  # before Python 3.12 a comprehension costs a call, and every transform comes here
        parts.append(_collect(child, found))
    return tuple.__new__(Structure, (type(tree), extra, tuple(parts)))


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """The pytree with this structure and these leaves.

    >>> fad.tree.unflatten(fad.tree.flatten([0, (0, 0)])[1], "abc")
    ['a', ('b', 'c')]
    """
    leaves = list(leaves)
    if len(leaves) != structure.n_leaves:
        raise ArgumentError(f"{structure} takes {structure.n_leaves} leaves, but got {len(leaves)}")
    return assemble(structure, iter(leaves))


def assemble(structure: Structure, leaves: Iterator[Any]) -> Any:
    """`unflatten` without the check, taking only as many leaves as it needs."""
    kind = structure.kind
    if kind is None:
        return next(leaves)
    parts = []
    for child in structure.children:
        parts.append(next(leaves) if child is LEAF else assemble(child, leaves))
    return _containers[kind].build(structure.extra, parts)


def leaves(tree: Any) -> list[Any]:
    """The leaves of a pytree, in order.

    >>> fad.tree.leaves([1.0, {"a": 2.0}])
    [1.0, 2.0]
    """
    found: list[Any] = []
    _gather((tree,), found)
    return found


def _gather(trees: Iterable[Any], found: list[Any]) -> None:
    for tree in trees:
        if (container := _containers[type(tree)]) is None:
            found.append(unwrap(tree) if WRAPPERS else tree)
        else:
            _gather(container.open(tree)[0], found)


def open_node(x: Any) -> tuple[Sequence[Any], Any] | None:
    """The children and the static data of a container; `None` for a leaf."""
    container = _containers[type(x)]
    return None if container is None else container.open(x)


def holds_wrapper(tree: Any) -> bool:
    """Whether `flatten` would take a traced array out of one of the `WRAPPERS`."""
    container = _containers[type(tree)]
    return unwrap(tree) is not tree if container is None else any(holds_wrapper(x) for x in container.open(tree)[0])


def is_leaf(x: Any) -> bool:
    return _containers[type(x)] is None and (not WRAPPERS or unwrap(x) is x)


def children_like(structure: Structure, tree: Any, name: str) -> Sequence[Any]:
    """The children of `tree`, whose top-level container must match that of `structure`. `name` is for the error."""
    container = _containers[type(tree)]
    children, extra = container.open(tree) if type(tree) is structure.kind else ((), None)
    same = type(tree) is structure.kind and len(children) == len(structure.children)
    if same and container.labels is not None:
        same = container.labels(extra) == structure.labels()
    if not same:
        found = type(tree).__name__ if container is None and not hasattr(tree, "shape") else flatten(tree)[1]
        raise ArgumentError(f"{name} should have the structure {structure}, but is {found} (* marks an array)")
    return children


def flatten_like(structure: Structure, tree: Any, name: str) -> list[Any]:
    """The subtree of `tree` at each leaf of `structure`, like JAX's `flatten_up_to`. `name` is for the error."""
    if structure.kind is None:
        return [unwrap(tree)]
    parts = zip(structure.children, children_like(structure, tree, name), structure.labels(), strict=True)
    return [leaf for inner, child, label in parts for leaf in flatten_like(inner, child, name + label)]


def map(f: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply `f` to each leaf of `tree`, together with what the other trees hold in the same place.

    >>> fad.tree.map(lambda w, g: w - 0.5 * g, {"w": 1.0}, {"w": 4.0})
    {'w': -1.0}
    """
    first, structure = flatten(tree)
    rest = [flatten_like(structure, other, f"tree {n}") for n, other in enumerate(others, 2)]
    return unflatten(structure, [f(*row) for row in zip(first, *rest, strict=True)])
