"""The rewrite that lets traced Python scalars match `case True`, and raise errors where user code may catch them."""

from __future__ import annotations

import ast
from typing import Any

from typing_extensions import override

from fad.capture.source.rewriting import HOOKS

_ALIAS = ".hooks"  # a class pattern must start with a name, and no variable of the user's can have this one


def _hook(name: str, place: ast.AST, *args: ast.expr) -> ast.Call:
    call = ast.Call(ast.Attribute(ast.Attribute(ast.Constant(HOOKS), "scalars", ast.Load()), name, ast.Load()), [], [])
    for node in ast.walk(call):
        if isinstance(node, ast.expr):  # on one line, or the call would move to the last line of `place`
            ast.copy_location(node, place)
            node.end_lineno, node.end_col_offset = node.lineno, node.col_offset
    call.args = list(args)
    return call


def _suspends(node: ast.AST) -> bool:
    """Whether running `node` may suspend its function, so that other code runs in the meantime."""
    if isinstance(node, ast.Yield | ast.YieldFrom | ast.Await | ast.AsyncFor | ast.AsyncWith):
        return True
    is_scope = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
    return getattr(node, "is_async", False) or (not is_scope and any(map(_suspends, ast.iter_child_nodes(node))))


def _catching(body: list[ast.stmt]) -> list[ast.stmt]:
    """`body` inside `with Catching():`, except for the statements that suspend."""
    if body and not any(map(_suspends, body)):
        return [ast.copy_location(ast.With([ast.withitem(_hook("Catching", body[0]))], body), body[0])]
    statements = []
    for statement in body:
        if _suspends(statement):
            for field in {"body", "orelse", "finalbody"}.intersection(statement._fields):
                setattr(statement, field, _catching(getattr(statement, field)))
            statements.append(statement)
        else:
            statements += _catching([statement])
    return statements


def _settled(subject: ast.expr) -> ast.expr:
    """The subject of a `match`, with the hook that settles whether a number is an int on each of its items."""
    if isinstance(subject, ast.Starred):
        return subject
    if isinstance(subject, ast.List | ast.Tuple):
        subject.elts = list(map(_settled, subject.elts))
        return subject
    match subject:
        case ast.Call(ast.Attribute(ast.Constant(), "escaping"), [inner]):  # the main rewrite's hook on any subject
            subject.args = [_settled(inner)]
            return subject
    return _hook("settled", subject, subject)


class ScalarRewriter(ast.NodeTransformer):
    """Runs after the main rewrite, so that the calls that it adds get no hooks of their own."""

    @override
    def visit_Try(self, node: ast.Try | ast.TryStar) -> Any:
        self.generic_visit(node)
        if node.handlers:
            node.body = _catching(node.body)
        return node

    visit_TryStar = visit_Try

    @override
    def visit_With(self, node: ast.With) -> Any:
        self.generic_visit(node)
        if not _suspends(node):
            for item in node.items:
                item.context_expr = _hook("error_handling", item.context_expr, item.context_expr)
        return node

    @override
    def visit_MatchSingleton(self, node: ast.MatchSingleton) -> Any:
        """`case True` becomes a class pattern. A value pattern would call the subject's own `__eq__`."""
        if node.value is None:
            return node
        kind = ast.Attribute(ast.Name(_ALIAS, ast.Load()), f"Is{node.value}", ast.Load())
        return ast.copy_location(ast.MatchClass(kind, [], [], []), node)

    @override
    def visit_Match(self, node: ast.Match) -> Any:
        patterns = [part for case in node.cases for part in ast.walk(case.pattern)]
        self.generic_visit(node)
        classes = {ast.unparse(part.cls) for part in patterns if isinstance(part, ast.MatchClass)}
        if not classes.isdisjoint({"int", "float"}):
            node.subject = _settled(node.subject)
        if not any(isinstance(part, ast.MatchSingleton) and part.value is not None for part in patterns):
            return node
        hooks = ast.Attribute(ast.Constant(HOOKS), "scalars", ast.Load())
        return [ast.copy_location(ast.Assign([ast.Name(_ALIAS, ast.Store())], hooks), node.subject), node]
