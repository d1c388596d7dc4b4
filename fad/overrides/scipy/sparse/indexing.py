"""Reading and writing the elements, rows, blocks and diagonals of a sparse matrix, at places that are not traced."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from fad.array.operands import holds_tracer, operand, unsupported
from fad.core.arrays import Array
from fad.core.sites import switches_for_caller
from fad.core.tracing import Tracer, concrete, strip_constant
from fad.overrides.scipy.sparse.dense import as_matrix, as_plain_array
from fad.overrides.scipy.sparse.matrices import (
    AnySparse,
    Operand,
    as_sparse,
    is_constant,
    is_sparse,
    storage_of,
    writable_storage,
)
from fad.overrides.scipy.sparse.products import SciPySparse
from fad.overrides.scipy.sparse.storage import LISTED, Storage, with_data

_INTEGERS = (int, np.intp, np.int32)


def plain_key(key: Any) -> Any:
    """An index with the values of its traced integers and masks, which under `jit` are guarded."""
    if type(key) is tuple:
        return key if all(type(part) in _INTEGERS for part in key) else tuple(map(plain_key, key))
    if type(key) is slice:
        return slice(*map(plain_key, (key.start, key.stop, key.step)))
    if not holds_tracer(key):
        return key
    if is_sparse(key) or (key := operand(key)).dtype.kind not in "biu":
        raise IndexError("only integers, slices and integer or boolean arrays are valid indices")
    return concrete(key)


def _is_element(key: Any) -> bool:
    return type(key) is tuple and len(key) == 2 and type(key[0]) in _INTEGERS and type(key[1]) in _INTEGERS


def _distinct(a: AnySparse) -> Storage:
    storage = storage_of(a)
    is_known = not storage.is_distinct and a.format != "coo" and storage.numbers.has_canonical_format
    return storage if is_known else storage.distinct()


def selected(a: AnySparse, select: Callable[[SciPySparse], Any]) -> Any:
    """What `select` picks from `a`: an element, an array of them, or a sparse matrix."""
    storage = _distinct(a)
    numbers = select(storage.numbers)
    if scipy.sparse.issparse(numbers):
        return as_sparse(storage.holding(numbers))
    if not isinstance(numbers, np.ndarray):
        return storage.entries.one(numbers)
    values = storage.entries.take(numbers)
    return as_matrix(values) if isinstance(numbers, np.matrix) else values


def getitem(self: AnySparse, key: Any) -> Any:
    key = plain_key(key)
    return self[key] if is_constant(self) else selected(self, lambda numbers: numbers[key])


def diagonal(self: AnySparse, k: int = 0) -> Array:
    return selected(self, lambda numbers: numbers.diagonal(plain_key(k)))


def _numbered(storage: Storage, value: Operand) -> Any:
    """Add the values that are about to be written to the matrix's entries, and return their numbers."""
    if not is_sparse(value):
        return storage.entries.add(as_plain_array(value))
    source = storage_of(value).distinct().in_format("coo")
    storage.may_hold_zeros |= source.may_hold_zeros
    return with_data(source.numbers.copy(), storage.entries.add(source.entries.take(source.numbers.data)))


def _for_writing(a: AnySparse, value: Operand) -> Storage:
    storage = writable_storage(a)
    if (distinct := _distinct(a)) is not storage:
        storage.become(distinct)
    if storage.data is not None:
        storage.array()  # now, since it may number the entries afresh
    storage.may_hold_zeros |= a.format in LISTED and holds_tracer(value)
    return storage


def _plain_value(x: Operand) -> Operand | None:
    if not holds_tracer(x):
        return x
    return None if is_sparse(x) or type(x := strip_constant(operand(x))) is Tracer else x


def setitem(self: AnySparse, key: Any, x: Operand) -> None:
    key = plain_key(key)
    if is_constant(self) and (value := _plain_value(x)) is not None:
        self[key] = value
        return
    storage = _for_writing(self, x)
    is_entry = storage.data is not None and _is_element(key) and self.format in ("csr", "csc")
    if is_entry and (number := storage.numbers[key]) and not is_sparse(x) and operand(x).size == 1:
        storage.array()[int(number) - 1] = operand(x).reshape(())
        return
    numbers = _numbered(storage, x)
    storage.write(lambda matrix: matrix.__setitem__(key, numbers))


def setdiag(self: AnySparse, values: Any, k: int = 0) -> None:
    storage = _for_writing(self, values)
    numbers = _numbered(storage, values)
    storage.write(lambda matrix: matrix.setdiag(numbers, plain_key(k)))


def resize(self: AnySparse, *shape: Any) -> None:
    storage = writable_storage(self)
    numbers = storage.numbers.copy()
    numbers.resize(*plain_key(shape))
    storage.become(storage.holding(numbers))


def _keyed(a: AnySparse, name: str) -> AnySparse:
    if a.format != "dok":
        raise unsupported(f".{name}() of a sparse matrix that is not a DOK matrix", "Use .todok()")
    return a


def get(self: AnySparse, key: Any, default: Any = 0.0) -> Any:
    number = storage_of(_keyed(self, "get")).numbers.get(plain_key(key), 0)
    return self.storage.entries.one(number) if number else default


def delitem(self: AnySparse, key: Any) -> None:
    del writable_storage(_keyed(self, "__delitem__")).numbers[plain_key(key)]


def pop(self: AnySparse, key: Any, /, *default: Any) -> Any:
    storage = writable_storage(_keyed(self, "pop"))
    number = storage.numbers.pop(plain_key(key), *[None] * len(default))
    return default[0] if number is None else storage.entries.one(number)


@switches_for_caller()
def setdefault(self: AnySparse, key: Any, default: Any = None) -> Any:
    if plain_key(key) not in _keyed(self, "setdefault"):
        setitem(self, key, default)
    return getitem(self, key)


@switches_for_caller()
def contains(self: AnySparse, key: Any) -> bool:
    return plain_key(key) in _keyed(self, "__contains__").keys()  # noqa: SIM118


@switches_for_caller()
def items(self: AnySparse) -> list[tuple[Any, Array]]:
    return [(key, self[key]) for key in _keyed(self, "items").keys()]  # noqa: SIM118


@switches_for_caller()
def values(self: AnySparse) -> list[Array]:
    return [value for _, value in items(self)]
