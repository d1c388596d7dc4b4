"""The rewrite that reports what staging must know, and no other hook sees: new containers, stores and deletions.

It also turns list comprehensions, and generators that are consumed at once, into loops that can be staged.
"""

from __future__ import annotations

import ast
import copy
from typing import Any

from typing_extensions import override

from fad.capture.source.control import loop_source
from fad.capture.source.generated import expression, hook_called, statements
from fad.capture.source.liveness import CONSUMERS, callee_name, closures, own_nodes

_OF_THE_FRAME = frozenset({"super", "locals", "vars", "dir", "eval", "exec", "__class__"})
_EACH = "hooks.each(_emit, items, depth, lambda _item: [body for target in (_item,)])"
_OF_GENERATOR = "hooks.of_generator(function, elements) if hooks.consumes(same) else otherwise"
_REDUCING = CONSUMERS | {"mean", "array"}


def _can_be_outlined(node: ast.ListComp | ast.GeneratorExp) -> bool:
    """Whether the comprehension means the same inside a lambda, with each iteration in a scope of its own."""
    for part in own_nodes(node):
        if isinstance(part, ast.NamedExpr | ast.Await | ast.Yield | ast.YieldFrom) or getattr(part, "is_async", False):
            return False
        if isinstance(part, ast.Name) and part.id in _OF_THE_FRAME:
            return False
    return not closures(node)


def _reduced(call: ast.Call) -> ast.ListComp | ast.GeneratorExp | None:
    """The only argument of a call such as `sum(...)`, if it is a comprehension that can be outlined."""
    if callee_name(call) not in _REDUCING or len(call.args) != 1 or call.keywords:
        return None
    terms = call.args[0]
    return terms if isinstance(terms, ast.ListComp | ast.GeneratorExp) and _can_be_outlined(terms) else None


def _is_dotted_name(node: ast.expr) -> bool:
    """Whether it is `name` or `module.name`, which can be evaluated twice."""
    return isinstance(node.value if isinstance(node, ast.Attribute) else node, ast.Name)


def _outlined(node: ast.ListComp | ast.GeneratorExp) -> ast.expr:
    """A function that passes each element to its argument."""
    body = expression("_emit(element)", node.elt, element=node.elt)
    for part in reversed(node.generators):
        items, depth = loop_source(part)
        body = expression(_EACH, node, items=items, depth=depth, body=body, target=part.target)
        body.args[3].body.generators[0].ifs = part.ifs
    return expression("lambda _emit: body", node, body=body)


class EffectRewriter(ast.NodeTransformer):
    """Runs last, so that the calls that it adds get no hooks of their own."""

    def __init__(self) -> None:
        self._in_function = False  # a class's body is a scope that a lambda cannot see into

    def _scope(self, node: Any) -> Any:
        outer, self._in_function = self._in_function, not isinstance(node, ast.ClassDef)
        node.body = self.visit(node.body) if isinstance(node, ast.Lambda) else self._block(node.body)
        self._in_function = outer
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_Lambda = visit_ClassDef = _scope

    def _block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        return self.generic_visit(ast.Module(body, [])).body  # type: ignore[attr-defined]

    def _display(self, node: Any) -> Any:
        self.generic_visit(node)
        is_target = isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
        return node if is_target else expression("hooks.fresh(new)", node, new=node)

    visit_List = visit_Dict = visit_Set = visit_DictComp = visit_SetComp = visit_GeneratorExp = _display

    @override
    def visit_ListComp(self, node: ast.ListComp) -> Any:
        if not self._in_function or not _can_be_outlined(node):
            return self._display(node)
        return expression("hooks.collect(elements)", node, elements=_outlined(self.generic_visit(node)))  # type: ignore[arg-type]

    @override
    def visit_Call(self, node: ast.Call) -> Any:
        if hook_called(node) == "promote_if_unaliased" and isinstance(node.args[0], ast.List):
            self.generic_visit(node.args[0])  # the box must not be kept
            return node
        if not self._in_function or (terms := _reduced(node)) is None:
            return self.generic_visit(node)
        function = node.func.args[0]  # type: ignore[attr-defined]
        if isinstance(terms, ast.ListComp):
            parts = {"function": self.visit(function), "elements": _outlined(self.generic_visit(terms))}
            return expression("hooks.of_list(function, elements)", node, **parts)
        if not _is_dotted_name(function):
            return self.generic_visit(node)
        otherwise, same = self.generic_visit(copy.deepcopy(node)), copy.deepcopy(function)
        elements = _outlined(self.generic_visit(terms))
        return expression(_OF_GENERATOR, node, function=function, elements=elements, same=same, otherwise=otherwise)

    @override
    def visit_Attribute(self, node: ast.Attribute) -> Any:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Store):
            if hook_called(proxy := node.value):
                proxy.args[0] = expression("hooks.changing(x)", proxy, x=proxy.args[0])  # type: ignore[attr-defined]
            else:
                node.value = expression("hooks.changing(x)", proxy, x=proxy)
        return node

    @override
    def visit_Delete(self, node: ast.Delete) -> Any:
        if all(isinstance(target, ast.Name) for target in node.targets):
            return node
        return [*statements("hooks.deleting()", node), self.generic_visit(node)]

    @override
    def generic_visit(self, node: ast.AST) -> Any:
        """Skips `match` patterns, which allow no calls, and annotations, which may be kept as text."""
        if isinstance(node, ast.AnnAssign):
            node.target, node.value = self.visit(node.target), node.value and self.visit(node.value)
            return node
        return node if isinstance(node, ast.pattern) else super().generic_visit(node)
