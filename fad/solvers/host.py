"""Calls between a program and plain Python: the host calls a program, and a program calls the host."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from fad.core.arrays import Array, ArrayLike
from fad.core.ir import Program, Type
from fad.solvers.solving import compiled
from fad.transforms.control.callback import callback

T = TypeVar("T")

FLAG = Type((), np.dtype(bool))


def on_host(program: Program, consts: Sequence[Any]) -> Callable[..., Any]:
    """Compile a program into a plain function for the host to call, with its leading inputs bound to `consts`."""
    run, types = compiled(program), program.input_types[len(consts) :]
    return lambda *args: run(*consts, *[np.asarray(x, t.dtype).reshape(t.shape) for x, t in zip(args, types)])[0]


class Host:
    """A call on plain arrays, such as one of SciPy, as one equation of a program. `f` must be picklable."""

    def __init__(self, f: Callable[..., Sequence[Any]], results: Sequence[Type], name: str) -> None:
        self.f, self.results, self.__name__ = f, tuple(results), name

    def __call__(self, values: Sequence[Any]) -> tuple[list[Any], None]:
        out = zip(self.f(*values), self.results, strict=True)
        return [np.array(x, t.dtype).reshape(t.shape)[()] for x, t in out], None

    def bind(self, *args: Array) -> list[ArrayLike]:
        return callback(*args, routine=self, results=self.results)


def untraced(f: Callable[..., Any], *args: Any) -> Any:
    """`f(*args)` outside any running transform, so that `f` may apply transforms of its own to plain arrays."""
    return contextvars.Context().run(np.errstate(all="ignore")(f), *args)


class Latest:
    """The result for the latest arrays, so that consecutive calls to the host can share work. It is not pickled."""

    def __init__(self) -> None:
        self._entry: tuple[list[bytes], Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Latest, ()

    def of(self, arrays: Sequence[Any], compute: Callable[[], T]) -> T:
        key, entry = [x.tobytes() for x in arrays], self._entry
        if entry is None or entry[0] != key:
            entry = self._entry = None  # so that two large results do not exist at once
            entry = self._entry = key, compute()
        return entry[1]

    def forget(self) -> None:
        self._entry = None
