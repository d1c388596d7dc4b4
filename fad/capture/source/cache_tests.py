"""Finds the comparisons in a function's source that look like the test of a hand-written cache."""

from __future__ import annotations

import ast

_EQUALITIES = frozenset({"array_equal", "array_equiv", "equal", "allclose", "isclose"})


def _names(node: ast.AST) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name)} - {"self", "np", "numpy"}


def _stores(statement: ast.AST, shared: set[str]) -> dict[str, set[str]]:
    """For each place that outlasts a call, the variables whose values are kept in it."""
    stores: dict[str, set[str]] = {}
    for function in ast.walk(statement):
        if isinstance(function, ast.FunctionDef) and function.name not in ("__init__", "__post_init__"):
            for node in [n for n in ast.walk(function) if isinstance(n, ast.Assign)]:
                for place in [p for target in node.targets for p in getattr(target, "elts", [target])]:
                    if isinstance(place, ast.Subscript) and ast.unparse(place.slice) in (":", "..."):
                        place = place.value
                    elif isinstance(place, ast.Name) and place.id not in shared:
                        continue
                    stores.setdefault(ast.unparse(place), set()).update(_names(node.value))
    return stores


def cache_tests(statement: ast.AST, shared: set[str]) -> set[ast.AST]:
    """The comparisons, in an `if`, of a variable with a place where the code keeps it, as in `if x == self.last`."""
    found: set[ast.AST] = set()
    stores = _stores(statement, shared)
    for node in [n for branch in ast.walk(statement) if isinstance(branch, ast.If) for n in ast.walk(branch.test)]:
        if isinstance(node, ast.Compare) and len(node.ops) == 1 and isinstance(node.ops[0], ast.Eq | ast.NotEq):
            sides = [node.left, *node.comparators]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in _EQUALITIES:
            sides = node.args[:2]
        else:
            continue
        if any(stores.get(ast.unparse(a), set()) & _names(b) for a in sides for b in sides if a is not b):
            found.add(node)
    return found
