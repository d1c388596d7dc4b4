"""From the recorded body of a loop to a `scan` or a `while`. What depends on constants alone is computed at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fad.backends import compile_program
from fad.core.arrays import Array
from fad.core.context import staging_scope
from fad.core.interpreter import evaluate
from fad.core.ir import Atom, Program, Type, Var, type_of
from fad.core.primitive import FAILURES
from fad.core.staging import stage
from fad.core.tracing import Tracer, strip_constant
from fad.primitives.checks import check_that
from fad.primitives.control import ScanParams, WhileParams, scan_p, while_p
from fad.transforms.regions.merging import free_variables
from fad.transforms.regions.obstacles import Obstacle
from fad.transforms.regions.slicing import as_int64

COUNTER = Type((), np.dtype(np.int64))
_ZERO: Any = np.int64(0)

_LONGEST_TABLE = 1 << 20  # beyond this many iterations, the counter is carried and not read from a table
_LONGEST_COUNTED = 4096  # reverse mode reserves memory for all the iterations that a counted scan may run
_MOST_WORK = 2_000_000  # operations, to compute the constant part of a loop


class LoopProgram(NamedTuple):
    """`body(*consts, *carry, counter)` gives the next carry. If there is a `go`, it runs while that carry is true."""

    body: Program
    consts: Sequence[Array]
    init: Sequence[Array]
    go: int | None

    def apply(self, count: Any, bound: int | None) -> list[Array]:
        """The final carry, after at most `count` iterations, which is at most `bound`. Either may be `None`."""
        if self.go is not None or bound is None or (type(count) is Tracer and bound > _LONGEST_COUNTED):
            return self._as_while(count, bound)[:-1]
        n_consts, n = len(self.consts), len(self.init)
        if type(count) is not Tracer and count > _LONGEST_TABLE:
            body, _ = stage(lambda *xs: [*evaluate(self.body, xs), xs[-1] + 1], self.body.input_types, "a loop")
            params = ScanParams(body, count, False, n_consts, n + 1)
            return scan_p.apply([*self.consts, *self.init, _ZERO], params)[:-1]
        operands = [*self.consts, *self.init, np.arange(bound, dtype=np.int64)]
        if type(count) is Tracer:
            operands.append(count := as_int64(count))
            check_that(count <= bound, "a loop is longer than its bound", IndexError)
        return scan_p.apply(operands, ScanParams(self.body, bound, False, n_consts, n, type(count) is Tracer))

    def _as_while(self, count: Any, bound: int | None) -> list[Array]:
        """The final carry, and then the number of iterations."""
        count = None if count is None else as_int64(count)

        def goes_on(carry: Sequence[Any], counter: Any) -> Any:
            if count is None:
                return carry[self.go]  # type: ignore[index]
            return counter < count if self.go is None else carry[self.go] & (counter < count)

        def step(*args: Any) -> list[Array]:
            carry, counter = evaluate(self.body, args[:-1]), args[-2] + 1
            return [*carry, counter, goes_on(carry, counter)]

        start = [*self.init, _ZERO, goes_on(self.init, _ZERO)]
        body, captured = stage(step, [*self.body.input_types, type_of(np.True_)], "a loop")
        inputs = list(map(Var, body.input_types))
        params = WhileParams(len(captured) + len(self.consts), Program(inputs, [], inputs[-1:]), body, bound)
        return while_p.apply([*captured, *self.consts, *start], params)[:-1]

    def constant_part(self, without: Sequence[int]) -> tuple[LoopProgram, list[int]]:
        """The loop of the carries that depend on nothing traced, nor on those at `without`, and their positions."""
        body, n_consts = self.body, len(self.consts)
        carry = body.inputs[n_consts:-1]
        traced: set[Atom] = {*body.inputs[:n_consts], *[carry[k] for k in without]}
        traced.update(var for var, x in zip(carry, self.init, strict=True) if type(strip_constant(x)) is Tracer)
        while True:
            equations = []
            for equation in body.equations:
                if (equation.has_effect and equation.primitive.name != "check") or not traced.isdisjoint(
                    equation.inputs
                ):
                    traced.update(equation.outputs)
                else:
                    equations.append(equation)
            if not (more := {var for var, out in zip(carry, body.outputs, strict=True) if out in traced} - traced):
                break
            traced |= more
        kept = [k for k, var in enumerate(carry) if var not in traced]
        part = Program([*[carry[k] for k in kept], body.inputs[-1]], equations, [body.outputs[k] for k in kept])
        go = kept.index(self.go) if self.go in kept else None
        return LoopProgram(part, [], [strip_constant(self.init[k]) for k in kept], go), kept

    def multiplies_ints(self) -> bool:
        """Whether its integers may grow exponentially, as a factorial does."""
        growing = [e for e in self.body.equations if e.primitive.name in ("multiply", "power", "left_shift")]
        return any(e.outputs[0].type == COUNTER for e in growing)

    def computed(self, count: int | None) -> tuple[list[Array], int] | None:
        """The final carry of a constant loop, and its number of iterations. `None` if that would take long."""
        body, most = self.body, _MOST_WORK // (len(self.body.equations) + 2)
        token = staging_scope.set(None)
        try:
            if self.go is None and set(body.inputs[:-1]).isdisjoint(free_variables(body.equations, body.outputs)):
                assert count is not None
                return evaluate(body, [*self.init, _ZERO + (count - 1)]), count
            if self.go is None and (count is None or count > most):
                return None
            limit = most if count is None else min(count, most)
            program, _ = stage(lambda: self._as_while(limit, limit), [], "a loop")
            with np.errstate(all="ignore"):
                *carry, steps = compile_program(program, "numpy")()
        except FAILURES as error:
            raise Obstacle.of(error) from error
        finally:
            staging_scope.reset(token)
        return None if steps == most != count else (carry, int(steps))
