"""The AST rewrite: each call, operator, subscript and attribute goes through a function of `runtime.hooks`."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator
from typing import Any

from typing_extensions import override

from fad.capture.source.uses import COMPARISONS, depth_of, is_membership_test, reported_uses
from fad.core.overrides import OVERRIDES

HOOKS = "\0hooks"
"""A marker constant, replaced by the module of hooks after compiling, so hooked code needs no new global or cell."""

BINARY = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Pow: "pow",
    ast.Mod: "mod",
    ast.MatMult: "matmul",
    ast.BitOr: "or",
    ast.BitAnd: "and",
    ast.BitXor: "xor",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
}
UNARY = {ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"}
_NEVER_WRITE = frozenset({"print", "append", "extend"})


@functools.cache
def _pass_their_arguments_on() -> frozenset[str]:
    """The names of the functions whose result may alias an argument. NumPy's overrides are loaded by now."""
    views = [f for f, override in list(OVERRIDES.items()) if override.aliases and not override.allocates]
    names = [f.__name__ for f in views if str(getattr(f, "__module__", "")).startswith("numpy")]
    return frozenset({"enumerate", "zip", "reversed", *names})


def _last_name(node: ast.AST) -> str | None:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None


def _viewed(node: ast.AST | None) -> Iterator[str]:
    """The names of the variables and attributes whose arrays this expression may alias or be a view of."""
    if name := node and _last_name(node):
        yield name
    parts: list[Any] = []
    if isinstance(node, ast.Attribute | ast.Subscript | ast.Starred):
        parts = [node.value]
    elif isinstance(node, ast.Tuple | ast.List):
        parts = node.elts
    elif isinstance(node, ast.Dict):
        parts = node.values
    elif isinstance(node, ast.IfExp):
        parts = [node.body, node.orelse]
    elif isinstance(node, ast.Call):
        parts = [node.func, *(node.args if _last_name(node.func) in _pass_their_arguments_on() else [])]
    for part in parts:
        yield from _viewed(part)


def written_attributes(module: ast.AST) -> frozenset[str]:
    """The attributes whose arrays are updated anywhere in a file, perhaps far from the class that makes them."""
    found = set()
    for node in ast.walk(module):
        is_store = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
        target = node.target if isinstance(node, ast.AugAssign) else node if is_store else None
        while isinstance(target, ast.Subscript):
            target = target.value
        if isinstance(target, ast.Attribute):
            found.add(target.attr)
    return frozenset(found)


def _written(tree: ast.AST, attributes: frozenset[str]) -> set[str]:
    """The variables and attributes whose arrays may be written to. A wrong guess costs time, or gives a clear error."""
    written = set(attributes)
    aliases: list[tuple[set[str], set[str]]] = []
    for node in ast.walk(tree):
        targets: list[Any] = []
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            targets = [node]
        elif isinstance(node, ast.AugAssign):
            targets = [node.target]
        elif isinstance(node, ast.keyword) and node.arg == "out":
            targets = [node.value]
        elif isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):  # it is called for its effect
            targets = [] if _last_name(call.func) in _NEVER_WRITE else [call.func, *call.args]
        elif isinstance(node, ast.Assign):
            aliases += [(set(_viewed(target)), set(_viewed(node.value))) for target in node.targets]
        elif isinstance(node, ast.For):
            aliases.append((set(_viewed(node.target)), set(_viewed(node.iter))))
        written.update(*map(_viewed, targets))
    while more := {name for new, old in aliases if new & written for name in old} - written:
        written |= more
    return written


def _bound(tree: ast.AST) -> set[str]:
    """The names of all the variables and parameters that are bound anywhere in `tree`."""
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)}
    return names | {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}


def _member(name: str) -> ast.Attribute:
    return ast.Attribute(ast.Constant(HOOKS), name, ast.Load())


def _hook(name: str, place: ast.AST, *args: ast.expr) -> Any:
    call = ast.Call(_member(name), list(args), [])
    for node in (call, call.func, call.func.value):  # type: ignore[attr-defined]
        ast.copy_location(node, place)
    call.func.end_lineno, call.func.end_col_offset = call.lineno, call.col_offset  # or the call moves to its last line
    return call


def _for_writing(node: Any) -> Any:
    """The rewritten expression. If it is an attribute, its array may now be promoted where it is held."""
    hook = getattr(getattr(node, "value", None), "func", None) if isinstance(node, ast.Attribute) else None
    if isinstance(hook, ast.Attribute) and isinstance(hook.value, ast.Constant) and hook.attr == "owner":
        hook.attr = "written_owner"
    return node


def _promoted(node: Any) -> Any:
    """The expression, with `promote_if_unaliased` around each array that it creates or puts straight in a container."""
    if isinstance(node, ast.List | ast.Tuple):
        node.elts = [element if isinstance(element, ast.Starred) else _promoted(element) for element in node.elts]
    elif isinstance(node, ast.Dict):
        node.values = list(map(_promoted, node.values))
    elif isinstance(node, ast.ListComp):
        node.elt = _promoted(node.elt)
    elif isinstance(node, ast.DictComp):
        node.value = _promoted(node.value)
    elif not isinstance(node, ast.Constant | ast.Name):
        return _hook("promote_if_unaliased", node, ast.copy_location(ast.List([_for_writing(node)], ast.Load()), node))
    return node


def _is_literal(node: ast.AST) -> bool:
    return all(
        isinstance(n, ast.Constant | ast.UnaryOp | ast.USub | ast.Slice | ast.Tuple | ast.Load) for n in ast.walk(node)
    )


class Rewriter(ast.NodeTransformer):
    """Rewrites one top-level statement. New nodes take the positions of old ones, so tracebacks stay right."""

    def __init__(self, statement: ast.AST, modules: frozenset[str], attributes: frozenset[str]) -> None:
        self._modules, self._written = modules - _bound(statement), _written(statement, attributes)
        self._uses = reported_uses(statement)
        self.module_attributes: set[tuple[str, str]] = set()
        """Each `module.name` that was left with no hook, for speed. An observer notes them on entry."""
        self._shared = {n for s in ast.walk(statement) if isinstance(s, ast.Global | ast.Nonlocal) for n in s.names}

    @override
    def visit(self, node: ast.AST) -> Any:
        new = super().visit(node)
        return _hook(self._uses[node], node, new) if node in self._uses else new

    @override
    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        node.func = _hook("resolve", node.func, node.func)
        return node

    @override
    def visit_BinOp(self, node: ast.BinOp) -> Any:
        self.generic_visit(node)
        if type(node.op) not in BINARY or (_is_literal(node.left) and _is_literal(node.right)):
            return node
        return _hook(BINARY[type(node.op)], node, node.left, node.right)

    @override
    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        self.generic_visit(node)
        return (
            node if type(node.op) not in UNARY or _is_literal(node) else _hook(UNARY[type(node.op)], node, node.operand)
        )

    @override
    def visit_Compare(self, node: ast.Compare) -> Any:
        self.generic_visit(node)
        other = node.comparators[0]
        if all(type(op) in COMPARISONS for op in node.ops):
            if len(node.ops) == 1:
                return _hook(COMPARISONS[type(node.ops[0])], node, node.left, other)
            node.left, *node.comparators = [_hook("Link", x, x) for x in (node.left, *node.comparators)]
            return node
        if is_membership_test(node):
            test = _hook("contains", node, node.left, other)
            return test if type(node.ops[0]) is ast.In else ast.copy_location(ast.UnaryOp(ast.Not(), test), node)
        if (
            len(node.ops) == 1
            and isinstance(node.ops[0], ast.Is | ast.IsNot)
            and getattr(other, "value", 0) is not None
        ):
            test = _hook("identical", node, node.left, other)
            return test if type(node.ops[0]) is ast.Is else ast.copy_location(ast.UnaryOp(ast.Not(), test), node)
        return node

    @override
    def visit_For(self, node: ast.For | ast.comprehension) -> Any:
        self.generic_visit(node)
        if getattr(node, "is_async", False):
            node.iter = _hook("escaping", node.iter, node.iter)
        else:
            node.iter = _hook("iterable", node.iter, node.iter, ast.Constant(depth_of(node.target)))
        return node

    visit_comprehension = visit_For

    @override
    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        self.generic_visit(node)
        is_count = ast.Constant(isinstance(node.value, ast.Constant))
        if isinstance(node.target, ast.Attribute):
            holder = node.target.value
            if isinstance(holder, ast.Call) and _last_name(holder.func) == "owner":
                holder = holder.args[0]
            node.target.value = _hook("updating_attribute", holder, holder, is_count)
            return node
        if isinstance(node.target, ast.Subscript):  # already rewritten to `target(x)[key]`
            container: Any = node.target.value
            operation = _member("i" + BINARY[type(node.op)])
            update = _hook("updating", node, container.args[0], node.target.slice, operation, is_count)
            return ast.copy_location(ast.Expr(ast.copy_location(ast.Call(update, [node.value], []), node)), node)
        old = ast.copy_location(ast.Name(node.target.id, ast.Load()), node.target)
        new = _hook("i" + BINARY[type(node.op)], node, old, node.value)
        return ast.copy_location(ast.Assign([node.target], new), node)

    @override
    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Store):
            node.value = _hook("target", node.value, _for_writing(node.value))
        elif isinstance(node.ctx, ast.Load):
            return _hook("getitem", node, node.value, node.slice)
        return node

    @override
    def visit_Attribute(self, node: ast.Attribute) -> Any:
        if isinstance(node.value, ast.Name) and node.value.id in self._modules:
            if isinstance(node.ctx, ast.Load):
                self.module_attributes.add((node.value.id, node.attr))
            return node
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = _hook("owner", node.value, node.value)
        elif isinstance(node.ctx, ast.Store):
            node.value = _hook("retyping" if node.attr in ("dtype", "strides") else "owner", node.value, node.value)
        return node

    @override
    def visit_withitem(self, node: ast.withitem) -> Any:
        self.generic_visit(node)
        node.context_expr = _hook("manager", node.context_expr, node.context_expr)
        return node

    @override
    def visit_Assign(self, node: ast.Assign | ast.AnnAssign) -> Any:
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        is_written = not self._written.isdisjoint([name for target in targets for name in _viewed(target)])
        self.generic_visit(node)
        if node.value is None:
            return node
        names = [n.id for t in targets for n in ast.walk(t) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
        if is_written and self._shared.isdisjoint(names):
            node.value = _promoted(node.value)
        if not (depth := max(map(depth_of, targets))):
            return node
        node.value = _hook("unpacking" if len(targets) == 1 else "opening", node.value, node.value, ast.Constant(depth))
        return [node, *self._promotions(names, node)] if is_written else node

    visit_AnnAssign = visit_Assign

    @override
    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        self.generic_visit(node)
        start = 0 if ast.get_docstring(node) is None else 1
        names = [arg.arg for arg in (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs)]
        node.body[start:start] = self._promotions(names, node.body[min(start, len(node.body) - 1)])
        return node

    def _promotions(self, names: list[str], place: ast.AST) -> list[ast.stmt]:
        """Statements that promote to placeholders those of the variables `names` that may be written to."""
        statements: list[ast.stmt] = []
        for name in names:
            if name in self._written and name not in self._shared and name != "self":
                # In two steps, so that the variable no longer refers to the array while it is being promoted.
                old, new = (ast.copy_location(ast.Name(name, use), place) for use in (ast.Load(), ast.Store()))
                boxed = ast.copy_location(ast.List([old], ast.Load()), place)
                for value in (boxed, _hook("promote_if_unaliased", place, old)):
                    statements.append(ast.copy_location(ast.Assign([new], value), place))
        return statements

    @override
    def generic_visit(self, node: ast.AST) -> Any:
        """Skips `match` patterns, which allow no calls, and annotations, which may be kept as text."""
        if isinstance(node, ast.pattern):
            return node
        kept = {field: getattr(node, field) for field in ("annotation", "returns") if hasattr(node, field)}
        vars(node).update(dict.fromkeys(kept))
        super().generic_visit(node)
        vars(node).update(kept)
        return node
