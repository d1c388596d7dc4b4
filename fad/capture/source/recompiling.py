"""Recompiles a function from its source with hooks. The source is trusted only if it compiles to the running code."""

from __future__ import annotations
import __future__

import ast
import copy
import functools
import linecache
import symtable
import sys
import warnings
import weakref
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from fad.capture.origins import INSTALLED, USER, origin_of_namespace
from fad.capture.source.code_objects import nested_codes
from fad.capture.source.control import ControlRewriter
from fad.capture.source.effects import EffectRewriter
from fad.capture.source.rewriting import HOOKS, Rewriter, written_attributes
from fad.capture.source.scalars import ScalarRewriter
from fad.capture.source.sourceless import Namespace, with_callees_named
from fad.core.context import active_stager
from fad.process.locks import first_use

_FLAGS = __future__.annotations.compiler_flag

# By id, since code objects compare by value, which is slow and ignores the file. An entry goes when its code does.
_hooked: dict[int, tuple[CodeType | None, bool]] = {}
_staging: dict[int, tuple[CodeType | None, bool]] = {}
_originals: dict[int, CodeType] = {}
_module_attributes: dict[int, set[tuple[str, str]]] = {}
_statements: dict[int, ast.stmt] = {}


class _Source(NamedTuple):
    statements: list[ast.stmt]
    imported: tuple[str, ...]  # the compiler treats `name.f()` differently if the same unit imports `name`
    modules: frozenset[str]
    written: frozenset[str]


_hooks: Any = None
_staging_hooks: Any = None


def set_hooks(module: Any) -> None:
    """Set the module of hooks. It imports this one to hook the functions that it meets, so it cannot be imported."""
    global _hooks
    _hooks = module


def set_staging_hooks(module: Any) -> None:
    """Set the module of hooks for the *staging* version of a function, whose loops and branches are rewritten too."""
    global _staging_hooks
    _staging_hooks = module


def _remember(table: dict[int, Any], code: CodeType, value: Any) -> None:
    table[id(code)] = value
    weakref.finalize(code, table.pop, id(code), None).atexit = False


def _texts(filename: str, namespace: dict[str, Any]) -> Iterator[str]:
    """Candidates for a file's source: as `linecache` has it, as it is on disk now, and the argument of `python -c`."""
    yield "".join(linecache.getlines(filename, namespace))
    linecache.checkcache(filename)
    yield "".join(linecache.getlines(filename, namespace))
    if filename == "<string>" and len(sys.orig_argv) > len(sys.argv):
        yield sys.orig_argv[-len(sys.argv)]


@functools.lru_cache(maxsize=32)
def _parse(text: str) -> _Source:
    module = ast.parse(text)
    statements = module.body
    symbols = symtable.symtable(text, "<source>", "exec").get_symbols()
    imports = [alias for statement in statements if isinstance(statement, ast.Import) for alias in statement.names]
    modules = frozenset([alias.asname or alias.name.partition(".")[0] for alias in imports])
    imported = tuple([symbol.get_name() for symbol in symbols if symbol.is_imported()])
    return _Source(statements, imported, modules, written_attributes(module))


def _filled_in(code: CodeType, hooks: Any) -> CodeType:
    """`code` with each `HOOKS` constant replaced by the module of hooks."""

    def filled(constant: Any) -> Any:
        if isinstance(constant, CodeType):
            return _filled_in(constant, hooks)
        return hooks if type(constant) is str and constant == HOOKS else constant

    return code.replace(co_consts=tuple(map(filled, code.co_consts)))


@functools.lru_cache(maxsize=256)
def _versions(
    text: str, number: int, filename: str, flags: int, whole: bool, asserts: bool, stages: bool
) -> dict[CodeType, CodeType]:
    """Maps the code of each function in the top-level statement `number` of `text` to its hooked version."""
    source = _parse(text)
    imports = [ast.parse(f"import {name}").body[0] for name in source.imported if whole]
    unit = ast.Module([*imports, copy.deepcopy(source.statements[number])], [])
    if asserts:
        sys.modules["_pytest.assertion.rewrite"].rewrite_asserts(unit, text.encode(), filename)
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    plain = compile(unit, filename, "exec", flags, dont_inherit=True)
    rewriter = Rewriter(unit, source.modules, source.written)
    unit = ScalarRewriter().visit(rewriter.visit(unit))
    if stages:
        unit = ControlRewriter().visit(EffectRewriter().visit(unit))
    compiled = compile(ast.fix_missing_locations(unit), filename, "exec", flags, dont_inherit=True)
    hooked = _filled_in(compiled, _staging_hooks if stages else _hooks)
    pairs = list(zip(_definitions(plain), _definitions(hooked), strict=True))
    if any(_identity(old) != _identity(new) for old, new in pairs[1:]):
        return {}
    for old, new in pairs:
        _remember(_originals, new, old)
        _remember(_module_attributes, new, rewriter.module_attributes)
        _remember(_staging if stages else _hooked, new, (None, False))
    return dict(pairs)


def _definitions(code: CodeType) -> list[CodeType]:
    """`code` and the user's functions and classes in it: not comprehensions, nor the lambdas that the rewrite adds."""
    parts = [x for x in nested_codes(code) if not x.co_name.endswith(("comp>", "genexpr>"))]
    return [x for x in parts if not (x.co_argcount and x.co_varnames[0].startswith("."))]


def _identity(code: CodeType) -> tuple[Any, ...]:
    return code.co_qualname, code.co_firstlineno, code.co_freevars, code.co_varnames[: code.co_argcount]


def first_line(node: ast.stmt | ast.Lambda) -> int:
    return min([part.lineno for part in [node, *getattr(node, "decorator_list", [])]])


def _recompiled(code: CodeType, namespace: dict[str, Any], stages: bool) -> CodeType | None:
    asserts = "@pytest_ar" in namespace
    for text in _texts(code.co_filename, namespace):
        try:
            for number, statement in enumerate(_parse(text).statements):
                if first_line(statement) <= code.co_firstlineno <= (statement.end_lineno or 0):
                    for whole in (True, False):  # IPython compiles each statement of a cell on its own
                        flags = code.co_flags & _FLAGS
                        found = _versions(text, number, code.co_filename, flags, whole, asserts, stages)
                        if code in found:
                            _remember(_statements, code, statement)
                            return found[code]
        except (SyntaxError, ValueError, RecursionError):  # not this code's source, or too deep to rewrite
            continue
    return None


def _hooked_code(code: CodeType, namespace: dict[str, Any], stages: bool) -> tuple[CodeType | None, bool]:
    """The code to run in place of `code`, if any, and whether it lacks a source and so needs a `Namespace`."""
    is_hooked = id(code) in _originals
    if is_hooked and not (stages and has_all_hooks(code)):
        return None, False
    with first_use, warnings.catch_warnings():  # locked, since the warning filters belong to the whole process
        warnings.simplefilter("ignore")  # the user has seen the compiler's warnings once
        if (hooked := _recompiled(original_code(code), namespace, stages)) is not None or is_hooked:
            return hooked, False
    if (renamed := with_callees_named(code)) is not None:
        for old, new in zip(nested_codes(code), nested_codes(renamed), strict=True):
            _remember(_originals, new, old.replace())  # a copy, or the two would keep each other alive
    return renamed, True


def with_hooks(f: FunctionType) -> FunctionType:
    """The hooked version of `f`, or the `sourceless` fallback. `f` itself if it is already hooked, or cannot be."""
    stages = active_stager.get() is not None
    known = _staging if stages else _hooked
    if id(f.__code__) not in known:
        _remember(known, f.__code__, _hooked_code(f.__code__, f.__globals__, stages))
    code, lacks_source = known[id(f.__code__)]
    if code is None or (lacks_source and type(f.__globals__) is not dict):
        return f
    namespace = Namespace(f.__globals__, _hooks.resolve) if lacks_source else f.__globals__
    return copy_of(f, code, namespace, f.__closure__)


def copy_of(
    f: FunctionType, code: CodeType, namespace: dict[str, Any], closure: tuple[CellType, ...] | None
) -> FunctionType:
    new = FunctionType(code, namespace, None, f.__defaults__, closure)
    new.__kwdefaults__ = f.__kwdefaults__
    return new


def with_hooks_if_any(f: Any) -> Any:
    """`f`, hooked if it is a Python function of the user's or of an installed package."""
    return with_hooks(f) if type(f) is FunctionType and origin_of_namespace(f.__globals__) in (USER, INSTALLED) else f


def statement_of(f: FunctionType) -> ast.stmt | None:
    """The top-level statement of its file that defines `f`, if its source is known."""
    with_hooks(f)
    return _statements.get(id(f.__code__))


def original_code(code: CodeType) -> CodeType:
    """The unhooked code for `code`. A function that is defined inside a hooked one has hooked code from the start."""
    return _originals.get(id(code), code)


def has_all_hooks(code: CodeType) -> bool:
    """Whether `code` was rewritten from its source, so that every read that it makes is reported."""
    return id(code) in _module_attributes


def module_attributes(code: CodeType) -> set[tuple[str, str]]:
    """Each `module.name` that hooked code may read with no hook."""
    return _module_attributes[id(code)]
