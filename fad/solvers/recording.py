"""Recording the function that a solver calls as one program, with what it closes over and every path that it takes.

The solver calls it at points that are not known when tracing, so each Python `if` on its arguments becomes a `cond`.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from typing_extensions import override

from fad.capture.runtime.random import NoRandomDraws
from fad.core.arrays import Array
from fad.core.context import no_outer_writes_scope
from fad.core.errors import FadError, NoValueError
from fad.core.interpreter import evaluate
from fad.core.ir import Program, Type, Var
from fad.core.primitive import Params, Primitive
from fad.core.sites import Site
from fad.core.staging import StagingTrace, stage
from fad.core.tracing import WEAK, Tracer
from fad.primitives.checks import check
from fad.primitives.rules import zeros
from fad.transforms.control.cond import cond

NUMBER = Type((), np.dtype(np.float64))
"""An argument of this type, such as the time, is passed as a Python float."""

_MOST_FORKS = 64


class _Fork(BaseException):  # so that the user's `except Exception` does not catch it
    """The function branched on a traced boolean, the exception's argument, for which the path has no answer."""


class _Path(StagingTrace):
    """One run of a function, in which its `if`s get the given answers."""

    def __init__(self, name: str, answers: Sequence[bool], *, guards: bool) -> None:
        """With `guards`, a condition on closed-over values alone is decided by those values, behind a guard."""
        super().__init__(name)
        self._answers, self._guards = list(answers), guards

    @override
    def process(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        result = super().process(primitive, args, params)
        site = self._equations[-1].origin
        if type(site) is Site and site.order == 1:
            # A solver runs compiled, where no watch can see. So a switch on closed-over values alone runs now too.
            self.example(result)
        return result

    @override
    def concrete(self, tracer: Tracer) -> Any:
        is_condition = isinstance(tracer._tag, Var) and tracer.dtype.kind == "b" and tracer._tag.type.size == 1
        if not is_condition or (self._guards and self.example(tracer) is not None):
            return super().concrete(tracer)
        if not self._answers:
            raise _Fork(np.all(tracer))
        return np.full(tracer.shape, self._answers.pop(0))[()]

    def run(self, f: Callable[..., Array], types: Sequence[Type]) -> tuple[Array, bool]:
        """`(result, False)`, or `(condition, True)` for the first condition that has no answer."""
        inputs = [self.new_input(t) for t in types]
        for x in inputs:
            x._kind = WEAK if x._tag.type == NUMBER else x._kind
        token = no_outer_writes_scope.set(self)
        try:
            return f(*inputs), False
        except _Fork as fork:
            return fork.args[0], True
        finally:
            no_outer_writes_scope.reset(token)


def record(
    f: Callable[..., Array], types: Sequence[Type], name: str, roots: Sequence[object]
) -> tuple[Program, Sequence[Array]]:
    """The program of `f`, and the outer tracers that it takes ahead of its arguments.

    `f` returns one array. `roots` are the user's objects that it uses, which are searched for random generators.
    """
    forks, guards = itertools.count(1), no_outer_writes_scope.get() is None
    results: list[Type] = []  # of the paths that return

    def explore(answers: tuple[bool, ...]) -> Callable[[Sequence[Array]], Array]:
        """The rest of `f` after these answers, as a function of its arguments."""
        try:
            with _Path(name, answers, guards=guards) as path:
                out, is_condition = path.run(f, types)
                program, captured = path.finish([out])
        except Exception as error:
            if not answers or isinstance(error, FadError):
                raise
            return functools.partial(fail, error)

        def run(args: Sequence[Array]) -> Array:
            return evaluate(program, [*captured, *args])[0]

        if not is_condition:
            results.extend(program.output_types)
            return run
        if next(forks) > _MOST_FORKS:
            raise NoValueError(
                f"the function given to {name} branches on its arguments in more than {_MOST_FORKS} ways. "
                "Choose with np.where or fad.cond, and loop with fad.while_loop"
            )
        yes, no = explore((*answers, True)), explore((*answers, False))
        return lambda args: cond(run(args), lambda: yes(args), lambda: no(args))

    def fail(error: Exception, args: Sequence[Array]) -> Array:
        """Defer a path's error until the program takes that path, which it may never do."""
        if not results:
            raise error
        kind = type(error) if type(error).__module__ == "builtins" else RuntimeError
        check(np.False_, error=kind, message=str(error))
        return zeros(results[0])

    with NoRandomDraws(roots, name):
        return stage(lambda *args: [explore(())(args)], types, name)
