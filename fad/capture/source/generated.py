"""Templates for the code that the rewrite of control flow adds to a function."""

from __future__ import annotations

import ast
import functools
from typing import Any

from fad.capture.source.rewriting import HOOKS


@functools.cache
def _parsed(template: str) -> list[ast.stmt]:
    return ast.parse(template).body


def statements(template: str, place: ast.AST, **parts: Any) -> list[ast.stmt]:
    """The statements of `template`, on the first line of `place`.

    In it, `hooks` is the module of hooks, and each name in `parts` stands for a node, a list of statements, a constant,
    or, as a string, a variable. A variable that starts with `_` gets a dot in its place, so that it is not the user's.
    """
    position = {name: getattr(place, name) for name in ("lineno", "col_offset")}
    position |= {"end_lineno": position["lineno"], "end_col_offset": position["col_offset"]}
    if getattr(place, "end_lineno", None) == position["lineno"]:
        position["end_col_offset"] = place.end_col_offset  # type: ignore[attr-defined]

    def variable(name: str) -> str:
        return parts.get(name) or (f".{name[1:]}" if name.startswith("_") else name)

    def filled(node: Any) -> Any:
        if isinstance(node, list):
            return [x for new in map(filled, node) for x in (new if isinstance(new, list) else [new])]
        if isinstance(node, ast.Expr) and isinstance(block := parts.get(getattr(node.value, "id", "")), list):
            return block
        if isinstance(node, ast.Name):
            part = parts.get(node.id, HOOKS if node.id == "hooks" else "")
            if isinstance(part, ast.AST):
                return part
            if type(part) is str and part != HOOKS:
                return ast.Name(variable(node.id), node.ctx, **position)
            return ast.Constant(part, **position)
        if isinstance(node, ast.arg):
            return ast.arg(variable(node.arg), **position)
        if not isinstance(node, ast.AST):
            return node
        fields = {name: filled(value) for name, value in ast.iter_fields(node)}
        return type(node)(**fields, **(position if "lineno" in node._attributes else {}))

    return filled(_parsed(template))


def expression(template: str, place: ast.AST, **parts: Any) -> Any:
    """As `statements`, for a template that is one expression."""
    return statements(template, place, **parts)[0].value  # type: ignore[attr-defined]


def hook_called(node: ast.AST) -> str | None:
    """The name of the hook that `node` calls, if it is such a call."""
    is_call = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
    return node.func.attr if is_call and getattr(node.func.value, "value", None) == HOOKS else None  # type: ignore[attr-defined]
