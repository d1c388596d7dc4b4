"""Liveness analysis of a function's variables: which of them may still be read, at each statement."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from fad.capture.source.generated import hook_called

Names = frozenset[str]

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
SCOPES = (*FUNCTIONS, ast.ClassDef)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
CONSUMERS = frozenset({"sum", "min", "max", "any", "all", "list", "tuple", "sorted", "prod", "fsum"})
_OUTLINED = ("collect", "of_list", "of_generator")  # the hooks that take a comprehension as a function


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes below `node`, without entering the functions and classes that it defines."""
    pending = list(ast.iter_child_nodes(node))
    while pending:
        yield (child := pending.pop())
        if not isinstance(child, SCOPES):
            pending += ast.iter_child_nodes(child)


def assigned(node: ast.AST) -> Names:
    """The variables that are bound or deleted below `node`, in its own scope and not a comprehension's."""
    names, nodes = set(), list(own_nodes(node))
    private = {name for part in nodes if isinstance(part, ast.comprehension) for name in ast.walk(part.target)}
    for part in nodes:
        if isinstance(part, ast.Name):
            if not isinstance(part.ctx, ast.Load) and part not in private:
                names.add(part.id)
        elif isinstance(part, ast.alias):
            names.add(part.asname or part.name.partition(".")[0])
        elif isinstance(part, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.ExceptHandler | ast.pattern):
            names.add(getattr(part, "name", None) or getattr(part, "rest", None) or "")
    return frozenset(names - {""})


def declared(nodes: Iterable[ast.AST], kind: type[ast.Global | ast.Nonlocal]) -> Names:
    return frozenset({name for part in nodes if isinstance(part, kind) for name in part.names})


def parameters(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> Names:
    return frozenset({arg.arg for arg in ast.iter_child_nodes(function.args) if isinstance(arg, ast.arg)})


def used(node: ast.AST) -> Names:
    """The variables that `node` may read, itself or through the functions that it defines."""
    if isinstance(node, ast.Name):
        return frozenset(() if isinstance(node.ctx, ast.Store) else [node.id])
    if isinstance(node, ast.Nonlocal):
        return frozenset(node.names)
    names = frozenset().union(*map(used, ast.iter_child_nodes(node)))
    if isinstance(node, FUNCTIONS):
        own = parameters(node) | assigned(node) - declared(own_nodes(node), ast.Nonlocal)
        return (names - own).union(used(node.args), *map(used, getattr(node, "decorator_list", [])))
    if isinstance(node, COMPREHENSIONS):
        own = frozenset().union(*[assigned(ast.Expr(part.target)) for part in node.generators])
        return (names - own) | used(node.generators[0].iter)
    return names


def callee_name(call: ast.Call) -> str | None:
    """The name by which a rewritten call, `resolve(name)(...)`, calls its function."""
    f = call.func.args[0] if isinstance(call.func, ast.Call) and call.func.args else None
    return f.id if isinstance(f, ast.Name) else f.attr if isinstance(f, ast.Attribute) else None


def closures(node: ast.AST) -> list[ast.AST]:
    """The functions, classes and generators that are made below `node`, and may run at any later time."""
    nodes = list(own_nodes(node))
    arguments = [
        x for call in nodes if isinstance(call, ast.Call) and callee_name(call) in CONSUMERS for x in call.args
    ]
    run_at_once = {x.args[0] if hook_called(x) == "fresh" else x for x in arguments}  # type: ignore[attr-defined]
    run_at_once = {x for x in run_at_once if isinstance(x, ast.GeneratorExp)}
    run_at_once |= {x for call in nodes if hook_called(call) in _OUTLINED for x in call.args[-1:]}  # type: ignore[attr-defined]
    return [x for x in nodes if isinstance(x, (*SCOPES, ast.GeneratorExp)) and x not in run_at_once]


class _Context(NamedTuple):
    """What is live everywhere in a block, and at the targets of its `break` and `continue`."""

    always: Names
    broken: Names = frozenset()
    continued: Names = frozenset()


class Liveness:
    """The live variables of one function. It errs towards calling a variable live."""

    def __init__(self, function: ast.FunctionDef) -> None:
        self.after: dict[ast.AST, Names] = {}
        """For each statement, once it has run."""
        self.at_head: dict[ast.AST, Names] = {}
        """For each loop, between two iterations."""
        self.at_entry: dict[ast.AST, Names] = {}
        """For each loop, when an iteration begins."""
        self.shared = declared(own_nodes(function), ast.Nonlocal).union(*map(used, closures(function)))
        """Those that other scopes can read, and that are therefore always live."""
        self._used: dict[ast.AST, Names] = {}
        self._block(function.body, self.shared, _Context(self.shared))

    def _uses(self, node: ast.AST) -> Names:
        if node not in self._used:
            self._used[node] = used(node)
        return self._used[node]

    def _block(self, statements: Sequence[ast.stmt], live: Names, context: _Context) -> Names:
        for statement in reversed(statements):
            self.after[statement] = live = live | context.always
            live = self._before(statement, live, context)
        return live | context.always

    def _before(self, node: ast.stmt, live: Names, context: _Context) -> Names:
        match node:
            case ast.If():
                return self._uses(node.test).union(*[self._block(b, live, context) for b in (node.body, node.orelse)])
            case ast.For() | ast.While():
                return self._loop(node, live, context)
            case ast.Break():
                return context.broken
            case ast.Continue():
                return context.continued
            case ast.Return() | ast.Raise():
                return self._uses(node)
            case ast.Assign() | ast.AnnAssign(value=ast.expr()):
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                return live.difference(*[assigned(ast.Expr(x)) for x in targets]) | self._uses(node)
            case ast.With():  # the manager may suppress an error, and so go on from anywhere to the end
                inside = self._block(node.body, live, context._replace(always=live))
                return inside.union(*map(self._uses, node.items))
        blocks = [
            x
            for part in [node, *ast.iter_child_nodes(node)]
            if part is node or not isinstance(part, ast.stmt)
            for name in ("body", "orelse", "finalbody")
            if isinstance(x := getattr(part, name, None), list)
        ]
        live |= self._uses(node)
        if blocks and not isinstance(node, SCOPES):  # `try` and `match`: any part may follow any other
            live |= context.broken | context.continued
            for block in blocks:
                self._block(block, live, context._replace(always=live))
        return live

    def _loop(self, node: ast.For | ast.While, live: Names, context: _Context) -> Names:
        head = self._block(node.orelse, live, context)
        if isinstance(node, ast.While):
            is_endless = isinstance(node.test, ast.Constant) and node.test.value
            head = context.always if is_endless else head | self._uses(node.test)
        while True:
            entry = self._block(node.body, head, _Context(context.always, live, head))
            if isinstance(node, ast.For):
                entry = (entry - assigned(ast.Expr(node.target))) | self._uses(node.target) | context.always
            if entry <= head:
                break
            head |= entry
        self.at_head[node], self.at_entry[node] = head, entry
        return head | self._uses(node.iter) if isinstance(node, ast.For) else head
