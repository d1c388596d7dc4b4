"""The `data` of a LIL matrix with traced values: for each row, a list whose changes reach the matrix."""

from __future__ import annotations

from collections.abc import Iterable, MutableSequence, Sequence
from typing import Any

import numpy as np
from typing_extensions import override

from fad.array.operands import unsupported
from fad.overrides.scipy.sparse.storage import Storage


def _numbers(storage: Storage, values: Iterable[Any]) -> list[float]:
    storage.check_writable()
    return [float(storage.entries.add(x)) for x in values]


class _Row(MutableSequence[Any]):
    def __init__(self, storage: Storage, numbers: list[float]) -> None:
        self._storage, self._numbers = storage, numbers

    @override
    def __len__(self) -> int:
        return len(self._numbers)

    @override
    def __getitem__(self, key: Any) -> Any:
        found, value = self._numbers[key], self._storage.entries.one
        return list(map(value, found)) if isinstance(key, slice) else value(found)

    @override
    def __setitem__(self, key: Any, value: Any) -> None:
        is_slice = isinstance(key, slice)
        numbers = _numbers(self._storage, value if is_slice else [value])
        self._numbers[key] = numbers if is_slice else numbers[0]  # type: ignore[assignment]

    @override
    def __delitem__(self, key: Any) -> None:
        self._storage.check_writable()
        del self._numbers[key]

    @override
    def insert(self, index: int, value: Any) -> None:
        self[index:index] = [value]


class RowLists(Sequence[Any]):
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    @override
    def __len__(self) -> int:
        return len(self._storage.numbers.data)

    @override
    def __getitem__(self, row: Any) -> Any:
        return _Row(self._storage, self._storage.numbers.data[_one(row)])

    def __setitem__(self, row: Any, values: Iterable[Any]) -> None:
        self._storage.numbers.data[_one(row)] = _numbers(self._storage, values)


def _one(row: Any) -> int:
    if not hasattr(row, "__index__") or np.ndim(row):
        raise unsupported("several rows of the data of a LIL matrix at once", "Take one row at a time")
    return row.__index__()
