"""Calls a ufunc's own inner loop by address, for an elementwise primitive that has neither a kernel nor a formula.

The results are the library's, bit for bit. A loop reports an error by setting a Python exception. The routine clears
that, and the host repeats the call, so that the caller's thread raises it.
"""

from __future__ import annotations

import contextlib
import ctypes
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fad.backends.llvm.builder import Function, Value, constant, i64
from fad.backends.llvm.library.products import chunk_count
from fad.backends.llvm.library.routines import Arguments, address_of
from fad.backends.llvm.symbols import external
from fad.backends.loops.lowering import Block
from fad.backends.loops.nodes import BOOL, Node
from fad.backends.loops.plan import Buffer, LibraryCall, Strided
from fad.core.ir import Equation, Type
from fad.primitives.linalg.lapack import unwrap_capsule

_CAPSULE = "numpy_1.24_ufunc_call_info"  # NumPy changes this name when it changes the layout
_CYCLES = 50  # for an element, of one of the quicker special functions


class _CallInfo(ctypes.Structure):
    """What the capsule of `ufunc._get_strided_loop` points to."""

    _fields_ = (
        *((name, ctypes.c_size_t) for name in ("function", "context", "data")),
        ("needs_python", ctypes.c_bool),
    )


class _Loop(NamedTuple):
    capsule: object  # owns what the words point to
    words: tuple[int, int, int]


@cache
def _loop_of(ufunc: np.ufunc, dtypes: tuple[np.dtype[Any], ...]) -> _Loop | None:
    """The loop for exactly these operands and this result, if this NumPy gives it out and it runs without the GIL."""
    with contextlib.suppress(AttributeError, TypeError):
        resolved, capsule = ufunc._resolve_dtypes_and_context((*dtypes[:-1], None))  # type: ignore[attr-defined]
        ufunc._get_strided_loop(capsule)  # type: ignore[attr-defined]
        name, address = unwrap_capsule(capsule)
        if name == _CAPSULE and resolved == dtypes and not (info := _CallInfo.from_address(address)).needs_python:
            return _Loop(capsule, (info.function, info.context, info.data))
    return None


def by_inner_loop(block: Block, equation: Equation, operands: list[Node]) -> list[Node] | None:
    """The result of an elementwise equation, if its primitive is a ufunc with a loop for its dtypes."""
    ufunc = getattr(equation.primitive, "ufunc", None) or equation.primitive.impl
    if not isinstance(ufunc, np.ufunc) or not (result := equation.outputs[0].type).size:
        return None
    loop = _loop_of(ufunc, (*[x.dtype for x in operands], result.dtype))
    if loop is None:
        return None
    dense = [x if x.size == 1 else block.memory(block.broadcast(x, result.shape)) for x in operands]
    strides = [x.dtype.itemsize * (x.size > 1) for x in dense] + [result.dtype.itemsize]
    work = result.size * _CYCLES
    chunks = chunk_count(result.size, work)

    def make(inputs: list[Buffer], results: list[Buffer]) -> LibraryCall:
        arrays = [Strided(buffer, (), 0) for buffer in (*inputs, *results)]
        words = [*loop.words, result.size, chunks, *strides]
        return LibraryCall(ufunc.__name__, address_of(_run_loop, len(strides)), arrays, words, work, chunks)

    values, sound = block.call(make, dense, [result, Type((chunks,) * (chunks > 1), BOOL)])
    return block.confirmed(equation, block.reduce_all("minimum", sound) if chunks > 1 else sound, [values], operands)


def _run_loop(count: int) -> Function:
    """The routine, for `count` operands and results. Its last array says for each chunk whether all went well."""
    arguments = Arguments(count + 1)
    f, (function, context, data, size, chunks) = arguments.f, [arguments.word() for _ in range(5)]

    def python(name: str, result: str, *args: Value) -> Value:
        address = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
        return f.call(external(f, name, address).name, result, 0, *args)

    first = size * arguments.chunk // chunks
    length = f.variable((size * (arguments.chunk + 1) // chunks - first).value)
    starts = [array + first * arguments.next.word(k) for k, array in enumerate(arguments.arrays[:count])]
    pointers = f.variable(constant("i64", 0, count))
    for number, start in enumerate(starts):
        f.store(f.at(pointers, number), start.value)

    # A thread of the pool has no Python state. It needs one that outlasts the loop, or an exception would be dropped.
    is_foreign, held = (
        f.compare("eq", python("PyGILState_GetThisThreadState", "i64"), 0),
        f.variable(constant("i32", 0)),
    )
    with f.when(is_foreign):
        f.store(held, python("PyGILState_Ensure", "i32"))
        python("PyEval_SaveThread", "i64")
    status = f.call(function.pointer.name, "i32", 0, context.value, pointers, length, arguments.next.value, data.value)
    taken = python("PyGILState_Ensure", "i32")
    sound = f.binary("and", f.compare("eq", status, 0), f.compare("eq", python("PyErr_Occurred", "i64"), 0))
    python("PyErr_Clear", "void")
    python("PyGILState_Release", "void", taken)
    with f.when(is_foreign):
        python("PyEval_RestoreThread", "void", python("PyGILState_GetThisThreadState", "i64"))
        python("PyGILState_Release", "void", f.load(held, "i32"))
    f.store((arguments.arrays[count] + arguments.chunk).pointer, f.convert("zext", sound, "i8"))
    f.finish(i64(0))
    return f
