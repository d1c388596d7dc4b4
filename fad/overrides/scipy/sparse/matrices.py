"""The class that takes the place of a sparse matrix whose values are traced. `methods.py` gives it SciPy's methods."""

from __future__ import annotations

import abc
import contextlib
import functools
import hashlib
import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
import scipy.sparse
from typing_extensions import override

from fad.array.operands import operand, unsupported
from fad.array.shared_memory import export_memory, is_placeholder
from fad.capture.analysis.observer import observers
from fad.capture.runtime.placeholders import promote_if_unaliased
from fad.core import tree
from fad.core.context import current_trace
from fad.core.errors import EscapeError, MutationError
from fad.core.ownership import may_be_unaliased
from fad.core.sites import switches_for_caller
from fad.core.tracing import Tracer, strip_constant
from fad.overrides.scipy.sparse.lists import RowLists
from fad.overrides.scipy.sparse.products import SciPySparse
from fad.overrides.scipy.sparse.storage import LISTED, Storage
from fad.overrides.stdlib.builtins import STAND_INS

AnySparse = Any
"""A `Sparse` or a `SciPySparse`."""

Operand = Any
"""The other operand of a sparse matrix: an `AnySparse` or an `ArrayLike`."""

FORMATS = ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
CLASSES = tuple(getattr(scipy.sparse, "_".join(name)) for name in itertools.product(FORMATS, ("array", "matrix")))

_INDEX_ARRAYS = ("indices", "indptr", "row", "col", "coords", "offsets", "rows")
_OF_THE_PATTERN = frozenset({"shape", "ndim", "format", "blocksize", "maxprint", "getformat", "get_shape"})
_OF_THE_ENTRIES = frozenset({"nnz", "size", "getnnz", "has_sorted_indices", "has_canonical_format", "keys"})


class Sparse:
    """A sparse matrix of any of SciPy's classes, with traced values. Hooked code sees it as one of that class."""

    __array_ufunc__ = None
    __array_priority__ = 10.1
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, storage: Storage) -> None:
        self.storage = storage

    dtype = property(lambda self: self.storage.entries.dtype)

    @property
    @switches_for_caller()
    def data(self) -> Any:
        if self.format == "dok":
            raise AttributeError(f"'{scipy_class(self).__name__}' object has no attribute 'data'")
        self.storage.drop_zeros()
        return RowLists(self.storage) if self.format == "lil" else self.storage.array()

    @data.setter
    @switches_for_caller()
    def data(self, values: Any) -> None:
        if self.format in LISTED:
            raise unsupported("replacing the data of a LIL or DOK matrix", "Convert it with .tocsr() first")
        self.storage.check_writable()
        self.storage.drop_zeros()
        self.storage.set_data(values.copy() if type(values) is np.ndarray else operand(values))

    @switches_for_caller()
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "storage":
            raise AttributeError(name)
        storage = self.storage
        if not hasattr(storage.numbers, name):
            raise AttributeError(f"'{scipy_class(self).__name__}' object has no attribute '{name}'")
        if name in _OF_THE_ENTRIES or name in _INDEX_ARRAYS:
            storage.drop_zeros()
            if name in ("row", "col", "coords"):  # the user may write to them
                storage.is_distinct = False
        elif name not in _OF_THE_PATTERN:
            raise unsupported(f"the attribute {name} of a sparse matrix", "Use .toarray()")
        return getattr(storage.numbers, name)

    @override
    @switches_for_caller()
    def __setattr__(self, name: str, value: Any) -> None:
        if name in _INDEX_ARRAYS:
            self.storage.check_writable()
            self.storage.drop_zeros()
            setattr(self.storage.numbers, name, value if type(value) is tuple else np.asarray(value))
            self.storage.is_distinct = name == "rows"
        elif name in _OF_THE_PATTERN or name in _OF_THE_ENTRIES:
            raise unsupported(f"setting the {name} of a sparse matrix", "Make a new one")
        else:
            object.__setattr__(self, name, value)

    @switches_for_caller()
    def __iter__(self) -> Iterator[Any]:
        return iter(self.keys()) if self.format == "dok" else (self[i] for i in range(self.shape[0]))  # type: ignore[index]

    @switches_for_caller()
    def __len__(self) -> int:
        return self.nnz if self.format == "dok" else len(self.storage.numbers)

    @switches_for_caller()
    def __bool__(self) -> bool:
        return bool(self.storage.numbers) and bool(self.nnz)

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise unsupported("using a sparse matrix as an array, or passing it to this function,", "Use .toarray()")

    @override
    def __repr__(self) -> str:
        return f"Traced<{scipy_class(self).__name__} of {self.dtype}, shape {self.shape}>"


# An object can change its class only for one with the same layout, and SciPy's classes have three.
class _AbstractBase(abc.ABC):  # noqa: B024
    pass


class _Abstract(_AbstractBase, Sparse):
    pass


class _Keyed(Sparse, dict[Any, Any]):  # type: ignore[misc]
    @override
    def __getattribute__(self, name: str) -> Any:
        if name in vars(dict) and name not in vars(Sparse) and not name.startswith("_"):
            raise AttributeError(name)  # which leads to `__getattr__`, and past the empty dict
        return object.__getattribute__(self, name)


TRACED_CLASSES = (Sparse, _Abstract, _Keyed)


def is_sparse(a: object) -> bool:
    return type(a) in TRACED_CLASSES or scipy.sparse.issparse(a)


def scipy_class(a: AnySparse) -> type:
    return type(a.storage.numbers if type(a) in TRACED_CLASSES else a)


def is_spmatrix(a: AnySparse) -> bool:
    """Whether `a` is of the older kind, for which `*` is the matrix product."""
    return issubclass(scipy_class(a), scipy.sparse.spmatrix)


def is_constant(a: AnySparse) -> bool:
    """Whether `a` is one of SciPy's own matrices, with plain values."""
    return _unwrapped(a) is a


def storage_of(a: AnySparse) -> Storage:
    """The storage of `a`, or of a copy if it is constant."""
    if a.ndim > 2:
        raise unsupported("a sparse array of more than two dimensions", "Use .toarray()")
    return Storage.of_constant(a) if is_constant(a) else a.storage


def as_sparse(storage: Storage) -> AnySparse:
    """A result as the user gets it, which is SciPy's own matrix if its values are a plain array."""
    return storage.to_scipy() if type(storage.data) is np.ndarray else Sparse(storage)


def writable_storage(a: AnySparse) -> Storage:
    """The storage of `a`, for a traced write. A constant matrix turns into a `Sparse`, so every alias sees it."""
    if is_constant(a):
        _check_local(a)
        if not _owns_its_data(a):
            raise MutationError(
                "a traced value is written into a sparse matrix whose data another matrix or array shares, where it "
                "would not be seen. Write into a .copy()"
            )
        storage = storage_of(a)
        if a.format not in LISTED:
            storage.set_data(a.data.copy())
        _turn(a, storage)
    a.storage.check_writable()
    return a.storage


def _owns_its_data(a: SciPySparse) -> bool:
    fields = a.__dict__
    if a.format in LISTED or a.dtype.kind not in "fc":
        return may_be_unaliased(fields, "_dict" if a.format == "dok" else "data")
    fields["data"] = promote_if_unaliased(fields, "data")
    is_owner = type(fields["data"]) is Tracer
    fields["data"] = strip_constant(fields["data"])
    return is_owner


def _check_local(a: SciPySparse) -> None:
    if type(a) not in CLASSES or any(observer.is_outer(a) for observer in observers.get()):
        raise MutationError(
            "a traced value is written into a sparse matrix from outside the function, or of a class of your own. "
            "Write into a .copy(), or into a matrix that the function makes"
        )


def _turn(a: SciPySparse, storage: Storage) -> None:
    _check_local(a)
    others = {name: x for name, x in vars(a).items() if name not in vars(storage.numbers) and name[0] != "_"}
    for kind in TRACED_CLASSES:
        with contextlib.suppress(TypeError):
            a.__class__ = kind
    if type(a) not in TRACED_CLASSES:
        raise unsupported(f"writing into a constant {type(a).__name__}", "Build it from (data, (row, col))")
    a.__dict__.clear()
    a.__dict__.update(others, storage=storage)
    _turn_back(weakref.ref(a))


def _turn_back(reference: Callable[[], Any]) -> None:
    """Once every transform has ended, make a matrix that is still in use SciPy's again, with its present values."""
    if (a := reference()) is None:
        return
    if (trace := current_trace.get()) is not None and not trace.ended:
        trace.at_exit.append(functools.partial(_turn_back, reference))
        return
    try:
        matrix = a.storage.to_scipy()
    except EscapeError:  # it was made under `jit` or `vmap`, and has no values
        return
    if matrix is not None:
        del vars(a)["storage"]
        vars(a).update(vars(matrix))
        a.__class__ = type(matrix)


def _unwrapped(a: AnySparse) -> AnySparse:
    """What hooks ask of a sparse argument: itself if it is constant, and otherwise another `Sparse` for its storage.

    One of SciPy's matrices is not constant once a traced array has been assigned to its `data`.
    """
    if type(a) not in TRACED_CLASSES:
        if type(data := vars(a).get("data")) is not Tracer:
            return a
        if is_placeholder(data):
            a.data = export_memory(data)
            return a
        _turn(a, Storage.of(a, data, is_distinct=getattr(a, "has_canonical_format", True)))
    return Sparse(a.storage)


class _Pattern:
    """The static part of a `Sparse` as a pytree. It is a dict's key, so a loop checks that its carry keeps it."""

    def __init__(self, storage: Storage, format: str) -> None:
        self._numbers, self._format = storage.numbers.copy(), format
        self._flags = {"may_hold_zeros": storage.may_hold_zeros, "is_distinct": storage.is_distinct}

    def filled(self, data: Any) -> AnySparse:
        if np.shape(data) != self._numbers.data.shape:
            raise unsupported("a batch or a Jacobian of sparse matrices", "Return the matrix's .data or .toarray()")
        storage = Storage.of(self._numbers.copy(), data, **self._flags).in_format(self._format)
        return Sparse(storage) if type(data) is Tracer else storage.to_scipy()

    @override
    def __repr__(self) -> str:
        coo = self._numbers.tocoo()
        places = hashlib.sha256(np.stack([coo.row, coo.col]).astype(int).tobytes()).hexdigest()[:16]
        return f"{self._format} pattern {places} of shape {coo.shape}"


def _flatten(a: Sparse) -> tuple[list[Any], None]:
    storage = a.storage.in_format("csr") if a.format in LISTED else a.storage
    return [{_Pattern(storage, a.format): storage.entries.take(storage.numbers.data)}], None


def _unflatten(_: None, children: list[Any]) -> AnySparse:
    ((pattern, data),) = children[0].items()
    return pattern.filled(data)


tree.WRAPPERS.update(dict.fromkeys([*TRACED_CLASSES, *CLASSES], _unwrapped))
for _kind in TRACED_CLASSES:
    tree.register(_kind, _flatten, _unflatten)
    STAND_INS[_kind] = scipy_class
