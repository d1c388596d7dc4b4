"""Compiled routines whose results are only indices, such as the neighbours that a k-d tree finds.

Indices have no derivative, so such a routine is given the values. In a program it is an equation that calls it again.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fad.capture.runtime import libraries
from fad.core import tree
from fad.core.errors import UnsupportedError
from fad.core.ir import Type, type_of
from fad.core.ownership import same_bits
from fad.core.tracing import ARRAY, WEAK, Kind, Tracer, example, known_value
from fad.core.values import is_number
from fad.primitives.checks import can_branch_on, check_assumption
from fad.primitives.elementwise import stop_gradient
from fad.transforms.control.callback import callback

_DATA = (str, type, np.dtype, slice)


def _is_array(x: Any) -> bool:
    return type(x) is not int and type(x) is not bool and is_number(x)


def _are_indices(x: Any) -> bool:
    if isinstance(x, np.ndarray | np.generic):
        return x.dtype.kind in "biu" or (x.dtype.kind == "O" and _are_indices(x.tolist()))
    if isinstance(x, list | tuple | set | frozenset | dict):
        return all(map(_are_indices, x.items() if isinstance(x, dict) else x))
    return type(x) in (int, bool)


def _split(result: Any) -> tuple[list[Any], Any]:
    """The arrays of a result, which a program can compute, and all else about it, which must not change."""
    leaves, structure = tree.flatten(result)
    rest = [type_of(x) if _is_array(x) else x.tolist() if type(x) is np.ndarray else x for x in leaves]
    return list(filter(_is_array, leaves)), (structure, rest)


class _Routine:
    """A call of `f`, as a function of the values of its traced arguments."""

    def __init__(self, f: Callable[..., Any], arguments: Any) -> None:
        self.f, self.__name__ = f, getattr(f, "__name__", "a compiled routine")
        leaves, self.structure = tree.flatten(arguments)
        self.leaves = [x._kind if type(x) is Tracer else x.copy() if type(x) is np.ndarray else x for x in leaves]
        self.types: Sequence[Type] = ()
        self.rest: Any = None

    def arguments(self, values: Sequence[Any]) -> list[Any]:
        """New copies of the leaves of the arguments."""
        arrays = map(np.array, values)
        leaves: list[tuple[Any, Any]] = [(x, next(arrays)) if type(x) is Kind else (None, x) for x in self.leaves]
        return [
            x.item() if kind is WEAK else x[()] if kind and kind is not ARRAY else copy.copy(x) if _is_array(x) else x
            for kind, x in leaves
        ]

    def run(self, leaves: list[Any]) -> Any:
        args, kwargs = tree.unflatten(self.structure, leaves)
        return self.f(*args, **kwargs)

    def __call__(self, values: Sequence[Any]) -> tuple[list[Any], None]:
        """Whether the result has the form that it had when traced, and then its arrays, or else zeros."""
        arrays, rest = _split(self.run(self.arguments(values)))
        if rest != self.rest:
            return [np.False_, *[np.zeros(t.shape, t.dtype)[()] for t in self.types]], None
        return [np.True_, *[np.array(x)[()] for x in arrays]], None


def indices_from(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`f(*args, **kwargs)`, if that only returns indices and changes no argument; otherwise `NotImplemented`."""
    tracers = [x for x in tree.leaves((args, kwargs)) if type(x) is Tracer]
    values = [example(x) for x in tracers]
    if not tracers or any(value is None for value in values):
        return NotImplemented
    routine = _Routine(f, (args, kwargs))
    result = routine.run(leaves := routine.arguments(values))
    pairs = zip(leaves, routine.arguments(values), strict=True)
    if not _are_indices(result) or not all(same_bits(a, b) for a, b in pairs if type(a) is np.ndarray):
        return NotImplemented
    if all(known_value(x) is not None for x in tracers):
        return result
    arrays, routine.rest = _split(result)
    routine.types = list(map(type_of, arrays))
    is_same, *found = callback(
        *map(stop_gradient, tracers), routine=routine, results=(type_of(np.True_), *routine.types)
    )
    message = f"the number of indices that {routine.__name__} finds varies, so it cannot run under vmap or scan"
    if not can_branch_on(is_same):
        check_assumption(is_same, f"{message}. Use a Python loop")
    elif not is_same:  # this records a guard, so that `jit` traces again for a result of another form
        raise UnsupportedError(f"{routine.__name__} gives other results each time. Call it outside the function")
    leaves, structure = tree.flatten(result)
    return tree.unflatten(structure, [found.pop(0) if _is_array(x) else x for x in leaves])


def _of_compiled_routine(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The indices that a routine returns, if it is not likely to keep its arguments, or to use them later.

    A method of an object might store them and return a status. SciPy's do not, and keep no other state.
    """
    is_scipys = str(getattr(type(getattr(f, "__self__", None)), "__module__", "")).startswith("scipy")
    is_scipys |= str(getattr(f, "__module__", "")).startswith("scipy")
    leaves = tree.leaves((args, kwargs))
    if any(callable(x) and not isinstance(x, type) for x in leaves):
        return NotImplemented
    if not is_scipys and (libraries.is_method(f) or not all(is_number(x) or isinstance(x, _DATA) for x in leaves)):
        return NotImplemented
    try:
        result = indices_from(f, *args, **kwargs)
    except (TypeError, ValueError):  # the error of the traced call says more
        return NotImplemented
    return result if is_scipys or type(result) not in (int, bool) else NotImplemented


libraries.set_index_route(_of_compiled_routine)
