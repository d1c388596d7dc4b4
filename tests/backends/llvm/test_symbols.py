"""A C function that the system lacks is an error and never a crash, and Windows lacks none that compiled code calls."""

import ctypes

import llvmlite.binding as llvm
import numpy as np
import pytest

import fad
from fad.backends.llvm import operations, runtime
from fad.backends.llvm.builder import Function, constant, element_of
from fad.backends.llvm.machine import Library, Processor, compile_objects, host
from fad.backends.llvm.symbols import undefined_symbols
from fad.backends.llvm.vector_math import FUNCTIONS
from fad.errors import BackendError

# Each is exported by ucrtbase.dll, also with the suffix f.
UCRT = "acos acosh asin asinh atanh cbrt ceil cos floor fmod pow rint sin tan trunc"


def calling(name):
    f = Function("double", "double")
    f.finish(f.call(f"@{name}", "double", 0, f.parameters[0]))
    return f


def test_a_missing_function_is_an_error():
    with pytest.raises(BackendError, match=r"'no_such_function'.*numpy"):
        Library(compile_objects({"f": calling("no_such_function")}, {}, host()))


def test_jit_reports_a_missing_function(monkeypatch):
    find = llvm.address_of_symbol
    monkeypatch.setattr(llvm, "address_of_symbol", lambda name: None if name == "cbrt" else find(name))
    with pytest.raises(BackendError, match="'cbrt'"):
        fad.jit(np.cbrt, backend="llvm")(np.ones(3))


@pytest.mark.parametrize(
    "triple", ["x86_64-linux-gnu", "powerpc64-linux-gnu", "x86_64-pc-windows-msvc-elf", "arm64-apple-darwin"]
)
def test_the_names_are_read_from_each_format(triple):
    objects = compile_objects({"f": calling("g")}, {"g": calling("outside")}, Processor(triple, "", ""))
    assert undefined_symbols(objects[:1]) == {"g"}
    assert undefined_symbols(objects) == {"outside"}


def test_windows_has_every_function_that_an_op_calls():
    functions = {}
    for dtype in map(np.dtype, "fd"):
        element = element_of(dtype)
        for name in {*operations._FLOAT, *FUNCTIONS} - {"where", "complex"}:
            f = functions[f"{name}_{element}"] = Function("i64", element, "ptr")
            count = getattr(np, name).nin if hasattr(np, name) else 1 + (name == "scale")
            args = [f.parameters[0], f.load(f.parameters[1], element)][:count]
            f.store(f.parameters[1], operations.apply(f, name, dtype, *args))
            f.finish(constant("i64", 0))
    needed = undefined_symbols(compile_objects(functions, {}, Processor("x86_64-pc-windows-msvc-elf", "x86-64", "")))
    assert needed <= {name + suffix for name in UCRT.split() for suffix in ("", "f")}


def test_an_unknown_object_layout_is_an_error(monkeypatch):
    monkeypatch.setattr(runtime, "_DATA", runtime._DATA + ctypes.sizeof(ctypes.c_void_p))
    with pytest.raises(BackendError, match="lay out"):
        runtime.Runtime()
