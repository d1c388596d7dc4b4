"""A conservative proof that a call mutates no array, so that reverse mode need not copy the arrays that it saves.

The code must have no statement that writes, and must call NumPy only in ways that write nothing. Every value that it
can reach must be plain data or more such code, so that no operator or attribute runs unchecked code. Anything not
listed here fails the proof, which costs only the copies.
"""

from __future__ import annotations

import ast
import builtins
import functools
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from fad.capture.analysis.bytecode import contents, reads_of
from fad.capture.origins import USER, origin_of_namespace
from fad.capture.source.recompiling import first_line, statement_of
from fad.core.tracing import Tracer

_STATEMENTS = (ast.FunctionDef, ast.Return, ast.Assign, ast.For, ast.While, ast.If, ast.Expr, ast.Break, ast.Continue)
_DATA = frozenset({"T", "shape", "ndim", "size", "dtype", "real", "imag", "pi", "inf", "newaxis", "linalg"})

# How many arguments come before `out`, for NumPy's functions; a method of the same name has one fewer.
_BEFORE_OUT = {name: f.nin for name, f in vars(np).items() if type(f) is np.ufunc}
_BEFORE_OUT |= dict.fromkeys(("max", "min", "dot", "outer", "stack", "concatenate"), 2)
_BEFORE_OUT |= dict.fromkeys(("sum", "mean", "prod", "std", "var", "cumsum", "clip"), 3)
_WITHOUT_OUT = frozenset(
    {"arange", "array", "asarray", "astype", "diag", "diff", "einsum", "eye", "linspace", "ones", "where", "zeros"}
    | {"ravel", "reshape", "roll", "squeeze", "tensordot", "transpose", "cholesky", "inv", "norm", "slogdet", "solve"}
)

_ATOMS = frozenset({bool, int, float, complex, str, range, slice, type(None), np.float32, np.float64, np.int64, Tracer})
_HARMLESS = (np, abs, enumerate, float, int, len, list, max, min, range, reversed, sum, tuple, zip)
_MOST_VALUES = 1000  # looking at more could take longer than a copy


def _only_reads(call: ast.Call, outer_names: set[str], modules: set[str]) -> bool:
    """Whether a call writes nothing. If that assumes that one of `outer_names` is NumPy, it is added to `modules`."""
    if type(call.func) is not ast.Attribute:
        return True  # the callee itself is checked among the reachable values
    name, owner = call.func.attr, getattr(call.func.value, "id", None)
    if any(keyword.arg in ("out", None) for keyword in call.keywords) or ast.Starred in map(type, call.args):
        return False
    if name not in _BEFORE_OUT:
        return name in _WITHOUT_OUT
    n = max([i + 1 for i, arg in enumerate(call.args) if type(arg) is not ast.Constant], default=0)
    if n == _BEFORE_OUT[name] and hasattr(np.ndarray, name):
        modules.add(str(owner))
        return owner in outer_names
    return n <= _BEFORE_OUT[name]


@functools.lru_cache(maxsize=1024)
def _conditions(code: CodeType, statement: ast.stmt) -> set[str] | None:
    """The names that must be NumPy for the code to write nothing; `None` if it may write in any case."""
    functions = [
        node
        for node in ast.walk(statement)
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and getattr(node, "name", "<lambda>") == code.co_name
        and first_line(node) == code.co_firstlineno
    ]
    bodies = [f.body if isinstance(f, ast.FunctionDef) else [f.body] for f in functions]
    nodes = [node for body in bodies for part in body for node in ast.walk(part)]
    bound = {n.id for n in nodes if isinstance(n, ast.Name) and type(n.ctx) is ast.Store}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    outer_names, modules = {*reads_of(code).globals, *code.co_freevars} - bound, set[str]()
    callees = {node.func for node in nodes if isinstance(node, ast.Call)}
    for node in nodes:
        if (
            (isinstance(node, ast.stmt) and type(node) not in _STATEMENTS)
            or (isinstance(node, ast.Subscript | ast.Attribute) and type(node.ctx) is not ast.Load)
            or (isinstance(node, ast.Attribute) and node not in callees and node.attr not in _DATA)
            or (isinstance(node, ast.Call) and not _only_reads(node, outer_names, modules))
        ):
            return None
    return modules if functions else None


def _reached_by(f: FunctionType) -> Iterator[Any]:
    """The values that `f` reads besides its arguments. It yields `NotImplemented` to fail the proof."""
    code = f.__code__
    statement = statement_of(f) if origin_of_namespace(f.__globals__) is USER else None
    if statement is None or (modules := _conditions(code, statement)) is None:
        yield NotImplemented
        return
    named = [(name, f.__globals__.get(name, getattr(builtins, name, None))) for name in reads_of(code).globals]
    for name, value in [*named, *zip(code.co_freevars, map(contents, f.__closure__ or ()), strict=True)]:
        yield value if value is np or name not in modules else NotImplemented
    yield from (f.__defaults__, f.__kwdefaults__)


def changes_no_array(f: object, arguments: object) -> bool:
    """Whether it is certain that `f` changes no array when it is called on what `arguments` holds."""
    values: list[Any] = [f, arguments]
    functions: set[FunctionType] = set()
    for x in values:
        kind = type(x)
        if kind is tuple or kind is list:
            values += x[:_MOST_VALUES]
        elif kind is dict:
            values += list(x.items())[:_MOST_VALUES]
        elif kind is FunctionType:
            values += () if x in functions else _reached_by(x)
            functions.add(x)
        elif not (kind in _ATOMS or (kind is np.ndarray and not x.dtype.hasobject) or any(x is h for h in _HARMLESS)):
            return False
        if len(values) > _MOST_VALUES:
            return False
    return True
