"""Recording the function that a solver calls as one program, with what it closes over and every path that it takes.

The solver calls it at points that are not known when tracing, so each Python `if` on its arguments becomes a `cond`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from typing_extensions import override

from fad.capture.runtime.random import NoRandomDraws
from fad.core.arrays import Array
from fad.core.context import no_outer_writes_scope
from fad.core.errors import NoValueError
from fad.core.ir import Program, Type
from fad.core.primitive import Params, Primitive
from fad.core.sites import Site
from fad.core.staging import StagingTrace
from fad.core.tracing import WEAK
from fad.transforms.regions import Obstacle, explored, with_reason

NUMBER = Type((), np.dtype(np.float64))
"""An argument of this type, such as the time, is passed as a Python float."""


class _Recording(StagingTrace):
    @override
    def process(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        result = super().process(primitive, args, params)
        site = self._equations[-1].origin
        if type(site) is Site and site.order == 1:
            # A solver runs compiled, where no watch can see. So a switch on closed-over values alone runs now too.
            self.example(result)
        return result

    def run(self, f: Callable[..., Array], types: Sequence[Type]) -> tuple[Program, Sequence[Array]]:
        with self:
            inputs = [self.new_input(t) for t in types]
            for x in inputs:
                x._kind = WEAK if x._tag.type == NUMBER else x._kind
            token = no_outer_writes_scope.set(self)
            try:
                return self.finish([f(*inputs)])
            finally:
                no_outer_writes_scope.reset(token)


def record(
    f: Callable[..., Array], types: Sequence[Type], name: str, roots: Sequence[object]
) -> tuple[Program, Sequence[Array]]:
    """The program of `f`, and the outer tracers that it takes ahead of its arguments.

    `f` returns one array. `roots` are the user's objects that it uses, which are searched for random generators.
    """
    with NoRandomDraws(roots, name):
        try:
            return _Recording(name).run(f, types)
        except NoValueError as error:
            refusal = error
        try:
            return _Recording(name).run(lambda *args: explored(lambda: f(*args), is_tolerant=True), types)
        except Obstacle as obstacle:
            raise with_reason(refusal, obstacle) from None
