"""The native loop that steps through a table of instructions. It is compiled once, whatever the program.

An instruction is the words `function, chunks, patience, work, next, other, operands...`. A function that returns 0
goes on to `next`, 1 to `other`, and more ends the run with that status. The loop returns to Python for a host call,
and after a while in any case, so that Ctrl-C is seen. All state is in memory, so it can resume at any instruction.
"""

from __future__ import annotations

import ctypes
from functools import cache

import numpy as np

from fad.backends.llvm import threads
from fad.backends.llvm.builder import Function, Value, i64
from fad.backends.llvm.kernels import kernel_function
from fad.backends.llvm.machine import Library, Processor, compile_objects, host
from fad.backends.llvm.symbols import external
from fad.core.errors import BackendError
from fad.process.locks import first_use

FUNCTION, CHUNKS, PATIENCE, WORK, NEXT, OTHER, OPERANDS = range(7)
POOL, CODE, ARRAYS = 2, 3, 4  # slots of `bases`, after the kernels' own; the call's arrays follow, then the constants
UNSUITABLE = -1  # the status for an argument that is not a C-contiguous, aligned ndarray
FIRST_ERROR = 2
_FUEL = 200_000_000  # the work between two returns to Python: some tens of milliseconds

# Byte offsets in Python's and NumPy's objects, which their ABIs fix. The header is longer in a free-threaded build.
_HEAD = object.__basicsize__
_TYPE, _DATA, _FLAGS, _ITEMS = _HEAD - 8, _HEAD, _HEAD + 48, tuple.__basicsize__
_CONTIGUOUS_AND_ALIGNED = 0x101


def _check_object_layout() -> None:
    """Read a tuple of one array as `start` does, so that an unknown Python or NumPy gives an error and not a crash."""

    def word(item: object, offset: int) -> int:
        return ctypes.c_size_t.from_address(id(item) + offset).value

    array = np.empty(2)
    arrays, flags = (array,), ctypes.c_int.from_address(id(array) + _FLAGS).value
    found = word(arrays, _HEAD), word(arrays, _ITEMS), word(array, _TYPE), word(array, _DATA), flags
    if found != (1, id(array), id(np.ndarray), array.ctypes.data, array.flags.num):
        raise BackendError(
            "the 'llvm' back end does not know how this Python and NumPy lay out their objects. "
            'Use jit(f, backend="numpy")'
        )


def _start() -> Function:
    """`start(bases, arrays)` reads the data pointers from a tuple of arrays, and runs from the first instruction."""
    f = Function("i64", "ptr", "ptr")
    bases, arrays = f.parameters
    count, ndarray = f.load(f.at(arrays, _HEAD, "i8")), external(f, "ndarray", id(np.ndarray))
    with f.when(f.compare("sgt", count, 0)), f.loop(i64(0), count) as number:
        array = f.load(f.at(f.at(arrays, _ITEMS, "i8"), number), "ptr")
        with f.when(f.compare("ne", f.load(f.at(array, _TYPE, "i8"), "ptr"), ndarray)):
            f.leave(i64(UNSUITABLE))
        flags = f.binary("and", f.load(f.at(array, _FLAGS, "i8"), "i32"), _CONTIGUOUS_AND_ALIGNED)
        with f.when(f.compare("ne", flags, _CONTIGUOUS_AND_ALIGNED)):
            f.leave(i64(UNSUITABLE))
        f.store(f.at(f.at(bases, ARRAYS), number), f.load(f.at(array, _DATA, "i8")))
    f.finish(f.call("@resume", "i64", 0, bases, i64(0)))
    return f


def _resume() -> Function:
    """`resume(bases, position)` returns the position at which it stopped, or minus the status of a failed check."""
    f = Function("i64", "ptr", "i64")
    bases, position, fuel = f.parameters[0], f.variable(f.parameters[1]), f.variable(i64(_FUEL))
    code = f.load(f.at(bases, CODE), "ptr")
    with f.forever():
        here = f.at(code, f.load(position))
        function, operands = f.load(f.at(here, FUNCTION), "ptr"), f.at(here, OPERANDS)
        is_for_python = f.compare("eq", function, Value("ptr", 0, "null"))
        with f.when(f.binary("or", is_for_python, f.compare("slt", f.load(fuel), 0))):
            f.leave(f.load(position))
        f.store(fuel, f.binary("sub", f.load(fuel), f.load(f.at(here, WORK))))
        f.store(position, f.load(f.at(here, NEXT)))
        chunks = f.load(f.at(here, CHUNKS))
        with f.when(f.compare("sgt", chunks, 1)):
            pool, patience = f.load(f.at(bases, POOL), "ptr"), f.load(f.at(here, PATIENCE))
            status = f.call("@share", "i64", 0, pool, function, bases, operands, chunks, patience)
            with f.when(f.compare("ne", status, 0)):
                f.leave(f.binary("mul", status, -1))
        with f.when(f.compare("sle", chunks, 1)):
            status = f.call(function.name, "i64", 0, bases, operands, i64(0))
            with f.when(f.compare("ne", status, 0)):
                with f.when(f.compare("sge", status, FIRST_ERROR)):
                    f.leave(f.binary("mul", status, -1))
                f.store(position, f.load(f.at(here, OTHER)))
    f.finish(i64(0))
    return f


def _word(f: Function, number: int) -> Value:
    return f.load(f.at(f.parameters[1], number))


def _pointer(f: Function, number: int) -> Value:
    return f.at(f.load(f.at(f.parameters[0], _word(f, number)), "ptr"), _word(f, number + 1), "i8")


def _test() -> Function:
    """Operands: a pointer to a boolean."""
    f = kernel_function()
    f.finish(f.convert("zext", f.compare("ne", f.load(_pointer(f, 0), "i8"), 0), "i64"))
    return f


def _stages() -> Function:
    """Runs one chunk of each of several kernels. Operands: the positions of the first one and after the last."""
    f = kernel_function()
    bases, _, chunk = f.parameters
    code, position = f.load(f.at(bases, CODE), "ptr"), f.variable(_word(f, 0))
    with f.forever():
        here = f.at(code, f.load(position))
        f.call(f.load(f.at(here, FUNCTION), "ptr").name, "i64", 0, bases, f.at(here, OPERANDS), chunk)
        f.store(position, f.load(f.at(here, NEXT)))
        with f.when(f.compare("eq", f.load(position), _word(f, 1))):
            f.leave(i64(0))
    f.finish(i64(0))
    return f


def _own_bytes(f: Function, number: int) -> tuple[Value, Value]:
    """The start and the length of this chunk's share, from two operands: the bytes in all, and those of a chunk."""
    total, share = _word(f, number), _word(f, number + 1)
    start = f.intrinsic("smin", f.binary("mul", share, f.parameters[2]), total)
    return start, f.intrinsic("smin", f.binary("sub", total, start), share)


def _copy() -> Function:
    """Operands: the target, the source, and the numbers of bytes."""
    f = kernel_function()
    start, length = _own_bytes(f, 4)
    f.call("@memcpy", "ptr", 0, f.at(_pointer(f, 0), start, "i8"), f.at(_pointer(f, 2), start, "i8"), length)
    f.finish(i64(0))
    return f


def _clear() -> Function:
    """Operands: the target, and the numbers of bytes."""
    f = kernel_function()
    start, length = _own_bytes(f, 2)
    f.call("@memset", "ptr", 0, f.at(_pointer(f, 0), start, "i8"), Value("i32", 0, "0"), length)
    f.finish(i64(0))
    return f


def _fill() -> Function:
    """Operands: the target, the number of bytes, the size of an element, and one element. The filled part doubles."""
    f = kernel_function()
    target, total, filled = _pointer(f, 0), _word(f, 2), f.variable(_word(f, 3))
    f.call("@memcpy", "ptr", 0, target, f.at(f.parameters[1], 4), f.load(filled))
    with f.forever():
        done = f.load(filled)
        with f.when(f.compare("sge", done, total)):
            f.leave(i64(0))
        length = f.intrinsic("smin", done, f.binary("sub", total, done))
        f.call("@memcpy", "ptr", 0, f.at(target, done, "i8"), target, length)
        f.store(filled, f.binary("add", done, done))
    f.finish(i64(0))
    return f


def functions(processor: Processor) -> dict[str, Function]:
    own = _start, _resume, _test, _stages, _copy, _clear, _fill
    return {make.__name__[1:]: make() for make in own} | threads.functions(processor)


class Runtime:
    """ctypes releases the GIL while `start` and `resume` run."""

    def __init__(self) -> None:
        _check_object_layout()
        self.library = library = Library(compile_objects(functions(host()), {}, host()))
        word, pointer = ctypes.c_int64, ctypes.c_void_p
        self.start = ctypes.CFUNCTYPE(word, pointer, ctypes.py_object)(library.address("start"))
        self.resume = ctypes.CFUNCTYPE(word, pointer, word)(library.address("resume"))
        self.pool = threads.Pool(library.address("work"))
        # The threads outlive the interpreter, so their code and memory must too.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))


_runtime = cache(Runtime)


def runtime() -> Runtime:
    with first_use:  # or threads whose first calls overlap would each start a pool
        return _runtime()
