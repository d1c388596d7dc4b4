"""How each expression's value is used, so that the rewrite can report the uses that no other hook sees."""

from __future__ import annotations

import ast
from collections.abc import Iterator

COMPARISONS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"}

_SAFE = {
    ast.Call: "func args",  # these have hooks of their own
    ast.Attribute: "value",
    ast.Subscript: "value slice",
    ast.Slice: "lower upper step",
    ast.BinOp: "left right",
    ast.UnaryOp: "operand",
    ast.AugAssign: "value",
    ast.For: "iter",
    ast.comprehension: "iter",
    ast.withitem: "context_expr",
    ast.keyword: "value",
    ast.Assign: "value",  # these only pass the value on
    ast.AnnAssign: "value annotation",
    ast.NamedExpr: "value",
    ast.Expr: "value",
    ast.Return: "value",
    ast.Yield: "value",
    ast.Lambda: "body",
    ast.IfExp: "body orelse",
    ast.List: "elts",
    ast.Tuple: "elts",
    ast.ListComp: "elt",
    ast.GeneratorExp: "elt",
    ast.DictComp: "value",
    ast.Dict: "values",
    ast.arguments: "defaults kw_defaults",
    ast.arg: "annotation",
    ast.FunctionDef: "returns",
    ast.JoinedStr: "values",
    ast.FormattedValue: "format_spec",
    ast.ExceptHandler: "type",
    ast.Assert: "msg",
}
_OPENED = {
    ast.If: "test",
    ast.While: "test",
    ast.IfExp: "test",
    ast.Assert: "test",
    ast.comprehension: "ifs",
    ast.match_case: "guard",
    ast.BoolOp: "values",
    ast.YieldFrom: "value",
}
_COMPARED = {
    ast.Compare: "left comparators",
    ast.Dict: "keys",
    ast.DictComp: "key",
    ast.Set: "elts",
    ast.SetComp: "elt",
}
_STATELESS = (ast.Constant, ast.JoinedStr, ast.Compare, ast.Starred, ast.Slice, ast.FormattedValue)


def depth_of(target: ast.AST) -> int:
    """How many levels an assignment's target unpacks: 0 for `a`, 1 for `a, b` and 2 for `a, (b, c)`."""
    if isinstance(target, ast.Starred):
        return depth_of(target.value)
    return 1 + max(map(depth_of, target.elts), default=0) if isinstance(target, ast.Tuple | ast.List) else 0


def is_membership_test(node: ast.Compare) -> bool:
    return len(node.ops) == 1 and isinstance(node.ops[0], ast.In | ast.NotIn)


def _use(parent: ast.AST, field: str, position: int) -> str | None:
    kind = type(parent)
    match parent:
        case ast.Compare(ops=ops):
            if is_membership_test(parent) or all(isinstance(op, ast.Is | ast.IsNot) for op in ops):
                return None
            if all(type(op) in COMPARISONS for op in ops):  # they have hooks of their own
                return None
            if any(isinstance(op, ast.In | ast.NotIn) for op in ops):
                return "escaping"
        case ast.Starred():
            return "unpacking"
        case ast.UnaryOp(op=ast.Not()) | ast.keyword(arg=None):
            return "opening"
        case ast.Dict(keys=keys) if field == "values" and keys[position] is None:
            return "opening"
        case ast.AugAssign(target=ast.Attribute()):
            return "escaping"
    for table, hook in ((_SAFE, None), (_OPENED, "opening"), (_COMPARED, "comparing")):
        if field in table.get(kind, "").split():
            return hook
    return "escaping"


def _children(node: ast.AST) -> Iterator[tuple[str, int, ast.AST]]:
    for field, value in ast.iter_fields(node):
        for position, child in enumerate(value if isinstance(value, list) else [value]):
            if isinstance(child, ast.AST):
                yield field, position, child


def reported_uses(tree: ast.AST) -> dict[ast.AST, str]:
    """For each expression that needs one, the hook of `runtime.reporting` to put around it.

    A use that is not listed as safe is reported as an escape, and so is any syntax of a later Python.
    """
    uses = {}
    for parent in ast.walk(tree):
        is_template = type(parent).__name__ == "TemplateStr"  # its parts must stay as they are
        for field, position, child in () if is_template or isinstance(parent, ast.pattern) else _children(parent):
            is_value = isinstance(child, ast.expr) and isinstance(getattr(child, "ctx", ast.Load()), ast.Load)
            if is_value and not isinstance(child, _STATELESS):
                hook = _use(parent, field, position)
                # Each operand of `and` and `or` is opened already, and a second test would repeat its effects.
                if hook is not None and not (hook == "opening" and isinstance(child, ast.BoolOp)):
                    uses[child] = hook
    return uses
