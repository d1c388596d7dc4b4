"""The rewrite that lets fad run a function's loops and branches more than once, to stage them.

It follows the main rewrite. A statement stays in its own frame, inside `for _ in block: with block: ...`, so the
`block` decides how often it runs, and sees its exceptions. The variables that it assigns become cells, which the block
can read and set. `fad.transforms.regions` has the blocks.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator
from typing import Any

from typing_extensions import override

from fad.capture.source import liveness
from fad.capture.source.generated import expression, hook_called, statements
from fad.capture.source.liveness import SCOPES, Liveness, Names, assigned, callee_name, own_nodes

_LOOPS = (ast.For, ast.While)
_JUMPS = (ast.Break, ast.Continue, ast.Return)
_CHOOSING = (*_LOOPS, ast.If, ast.IfExp, ast.BoolOp, ast.Assert, ast.Match)
_SUSPENDING = (ast.Yield, ast.YieldFrom, ast.Await)
_INSPECTING = frozenset({"locals", "vars", "dir", "eval", "exec", "breakpoint"})
_SEQUENCES = frozenset(
    {"range", "enumerate", "zip", "reversed", "product", "ndindex", "pairwise", "count", "tqdm", "trange"}
)
_MOST_BLOCKS = 18  # the compiler allows 20 inside each other
_DEEPEST_BRANCH = 3  # a branch inside this many others is merged together with the one around it

_FRAME = "_frame = hooks.frame(lambda _cells=0: variables, nonlocals, has_globals)"
_FUNCTION = """
block = hooks.function(_frame, names)
for _ in block:
    with block:
        body
return block.result()
"""
_BRANCH = """
for block in hooks.branch(_frame, names, live):
    with block:
        body
"""
_FOR = """
block = hooks.for_loop(items, depth, _frame, facts)
for _ in block:
    with block:
        target = block.take_item()
        body
"""
_WHILE = """
block = hooks.while_loop(_frame, facts)
for _ in block:
    with block:
        if block.is_testing:
            block.test(condition)
        else:
            body
"""


def _leaves(node: ast.AST, in_loop: bool = False) -> Iterator[ast.AST]:
    """The jumps in a statement that lead out of it."""
    if isinstance(node, ast.Return) or (isinstance(node, _JUMPS) and not in_loop):
        yield node
    elif not isinstance(node, (*SCOPES, ast.expr)):
        for child in ast.iter_child_nodes(node):
            yield from _leaves(child, in_loop or (isinstance(node, _LOOPS) and child in node.body))


def _is_branch(node: ast.AST) -> bool:
    """Whether the statement may choose between paths, all of which come back to its end."""
    if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr):
        return any(isinstance(part, ast.IfExp | ast.BoolOp) for part in own_nodes(node))
    return isinstance(node, ast.If | ast.Assert | ast.Match) and not any(_leaves(node))


def _nested_blocks(node: ast.AST, branches: int = 0) -> int:
    """A bound on how many of the compiler's blocks will lie inside each other."""
    is_branch = branches < _DEEPEST_BRANCH and _is_branch(node)
    own = len(node.items) if isinstance(node, ast.With) else 3 * isinstance(node, ast.Try | ast.TryStar)
    inner = [x for x in ast.iter_child_nodes(node) if not isinstance(x, (*SCOPES, ast.expr))]
    deepest = max([_nested_blocks(x, branches + is_branch) for x in inner], default=0)
    return own + 2 * (is_branch or isinstance(node, _LOOPS)) + deepest


def _is_convertible(function: ast.FunctionDef) -> bool:
    for node in own_nodes(function):
        if isinstance(node, (*_SUSPENDING, ast.TryStar)) or (isinstance(node, ast.Name) and node.id in _INSPECTING):
            return False
        if isinstance(node, ast.Try) and node.finalbody and any(_leaves(node)):
            return False
    is_mangled = any(name.startswith("__") for name in assigned(function))
    return not is_mangled and _nested_blocks(function) + 2 <= _MOST_BLOCKS


def _prologue_length(body: list[ast.stmt]) -> int:
    """The number of leading statements that are the docstring, or that promote a parameter."""
    n = int(isinstance(body[0], ast.Expr) and isinstance(body[0].value, ast.Constant))
    while len(body) > n + 1 and hook_called(call := getattr(body[n + 1], "value", body[n])) == "promote_if_unaliased":
        if not isinstance(call.args[0], ast.Name) or not isinstance(getattr(body[n], "value", None), ast.List):  # type: ignore[union-attr]
            break
        n += 2
    return n


def loop_source(node: Any) -> tuple[ast.expr, int]:
    """What a rewritten `for` iterates over, with `range`, `zip` and the like made lazy, and its target's depth."""

    def lazy(call: Any) -> None:
        if isinstance(call, ast.Call) and hook_called(call.func) == "resolve" and callee_name(call) in _SEQUENCES:
            call.func.func.attr = "resolve_lazily"  # type: ignore[attr-defined]
            for argument in call.args:
                lazy(argument)

    items, depth = node.iter.args
    lazy(items)
    return items, depth.value


class _Function:
    """Converts the statements of one function."""

    def __init__(self, node: ast.FunctionDef) -> None:
        self._node, self._live, self._numbers = node, Liveness(node), itertools.count()
        self._variables = assigned(node) - liveness.declared(own_nodes(node), ast.Global)
        self._blocks: list[str] = []  # the loops around the current statement, after the function's own block if any
        self._branches = 0
        self.cells: set[str] = set()
        self.has_blocks = False

    def _names(self, node: ast.AST) -> Names:
        self.cells |= (names := assigned(node) & self._variables)
        return names

    def _new_block(self) -> str:
        self.has_blocks = True
        return f".block{next(self._numbers)}"

    def converted(self, body: list[ast.stmt]) -> list[ast.stmt]:
        """The function's body. It is a block itself if it has more than one way to return."""
        last = body[-1]
        chooses = any(isinstance(x, ast.IfExp | ast.BoolOp) for x in own_nodes(last)) and isinstance(last, ast.Return)
        if not chooses and not any(isinstance(x, ast.Return) and x is not last for x in own_nodes(self._node)):
            return self._block(body)
        self._blocks.append(block := self._new_block())
        return statements(_FUNCTION, body[0], block=block, names=self._names(self._node), body=self._block(body))

    def _block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        return [new for node in body for new in self._statement(node)]

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        if isinstance(node, _LOOPS):
            return self._loop(node)
        if isinstance(node, _JUMPS) and self._blocks:
            if isinstance(node, ast.Return):
                return self._returning(node.value, node)
            leave = "block.leave()\ncontinue" if isinstance(node, ast.Break) else "continue"
            return statements(leave, node, block=self._blocks[-1])
        if not _is_branch(node) or self._branches == _DEEPEST_BRANCH:
            return [self._with_parts_converted(node)]
        names = self._names(node)
        self._branches += 1
        body = [self._with_parts_converted(node)]
        self._branches -= 1
        live = names & self._live.after[node]
        return statements(_BRANCH, node, block=self._new_block(), names=names, live=live, body=body)

    def _returning(self, value: Any, place: ast.AST) -> list[ast.stmt]:
        return statements("block.leave_with(value)\ncontinue", place, block=self._blocks[-1], value=value)

    def _with_parts_converted(self, node: Any) -> Any:
        if isinstance(node, ast.If) and len(node.orelse) == 1 and isinstance(node.orelse[0], ast.If):
            node.body, node.orelse = self._block(node.body), [self._with_parts_converted(node.orelse[0])]
        elif not isinstance(node, SCOPES):
            for part in [node, *getattr(node, "handlers", []), *getattr(node, "cases", [])]:
                for name in {"body", "orelse", "finalbody"}.intersection(part._fields):
                    setattr(part, name, self._block(getattr(part, name)))
        return node

    def _loop(self, node: ast.For | ast.While) -> list[ast.stmt]:
        names, live, block = self._names(node), self._live, self._new_block()
        jumps = {type(jump) for statement in node.body for jump in _leaves(statement)}
        sets = [names & found[node] for found in (live.at_entry, live.at_head, live.after)]
        later = sets[2] | (names & frozenset().union(*map(liveness.used, node.orelse)))
        facts = names, sets[0], sets[1], later, names & live.shared, ast.Break in jumps or ast.Return in jumps
        self._blocks.append(block)
        parts: dict[str, Any] = {"block": block, "facts": facts, "body": self._block(node.body)}
        self._blocks.pop()
        if isinstance(node, ast.For):
            items, depth = loop_source(node)
            new = statements(_FOR, node, items=items, depth=depth, target=node.target, **parts)
        else:
            new = statements(_WHILE, node, condition=node.test, **parts)
        if ast.Return in jumps:
            body = self._returning(expression("block.result()", node, block=block), node)
            new += statements("if block.has_returned():\n    body", node, block=block, body=body)
        if node.orelse:
            (otherwise,) = statements("if block.is_exhausted():\n    body", node, block=block, body=node.orelse)
            live.after[otherwise] = live.after[node]
            new += self._statement(otherwise)
        return new


class ControlRewriter(ast.NodeTransformer):
    """Converts each function of a statement. One that cannot be converted keeps its loops and branches as they are."""

    @override
    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> Any:
        nodes = list(own_nodes(node))
        nonlocals, has_globals = liveness.declared(nodes, ast.Nonlocal), bool(liveness.declared(nodes, ast.Global))
        last = node.body[-1]
        has_paths = any(isinstance(x, _CHOOSING) or (isinstance(x, ast.Return) and x is not last) for x in nodes)
        start, nested = _prologue_length(node.body), [x for x in nodes if isinstance(x, SCOPES)]
        # The cells that inner functions assign are made known, so that they count as this call's own.
        cells = {name for x in nested for part in ast.walk(x) if isinstance(part, ast.Nonlocal) for name in part.names}
        cells = (cells and cells & (assigned(node) | liveness.parameters(node))) | nonlocals
        has_blocks, place = False, node.body[min(start, len(node.body) - 1)]
        if isinstance(node, ast.FunctionDef) and has_paths and node.body[start:] and _is_convertible(node):
            function = _Function(node)
            node.body[start:] = function.converted(node.body[start:])
            cells, has_blocks = cells | function.cells, function.has_blocks
        if has_blocks or cells or has_globals:
            variables = ast.Tuple([ast.Name(name, ast.Load()) for name in sorted(cells)], ast.Load())
            node.body[start:start] = statements(
                _FRAME, place, variables=variables, nonlocals=nonlocals, has_globals=has_globals
            )
        if node.args.kwarg is not None:
            node.body[start:start] = statements("hooks.fresh(options)", place, options=node.args.kwarg.arg)
        for inner in nested:
            self.visit(inner)
        return node

    visit_AsyncFunctionDef = visit_FunctionDef
