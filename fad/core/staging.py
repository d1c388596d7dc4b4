"""Staging: the trace that records operations as a `Program` instead of running them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from types import TracebackType
from typing import Any, Self

import numpy as np
from typing_extensions import override

from fad.core import nans
from fad.core.arrays import Array
from fad.core.context import staging_scope
from fad.core.errors import GuardFailed, NoValueError
from fad.core.examples import Eviction
from fad.core.interpreter import run_equation
from fad.core.ir import Atom, Equation, Literal, Program, Type, Var, type_of
from fad.core.ownership import Snapshots
from fad.core.primitive import FAILURES, Primitive
from fad.core.sites import SWITCHES, Site, is_site_running, is_switch, site_of, watcher
from fad.core.tracing import Trace, Tracer, concrete, example, snapshot, strip_ended


def _check_guard(x: Any, *, expected: Any) -> list[Any]:
    if not np.array_equal(x, expected):
        raise GuardFailed
    return []


guard = Primitive("guard", _check_guard, lambda x, expected: [], multiple=True)
"""Raises `GuardFailed` unless its operand has the value that Python branched on while the program was traced."""
guard.effect = True


@functools.lru_cache(maxsize=1024)
def _output_types(primitive: Primitive, *types: Type) -> list[Type]:
    return primitive.output_types(types, {})


def capture_key(x: Tracer) -> tuple[int, int, int]:
    """A key that is equal for tracers of the same value. It uses `id`, so one of the tracers must be kept alive."""
    return x._owner.serial, id(x._inner), id(x._tag)


class StagingTrace(Trace):
    """Records a `Program`. The tag of each of its tracers is the `Var` or `Literal` that the tracer represents.

    Tracers of outer traces that the function closes over become extra inputs, ahead of the declared ones.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._inputs: list[Var] = []
        self._equations: list[Equation] = []
        self._snapshots = Snapshots(shared=True)
        self._numbers: dict[bytes, Literal] = {}
        self._captured: dict[tuple[int, int, int], tuple[Var, Tracer]] = {}
        self._outer_tracers: dict[Var, Tracer] = {}
        self._examples: dict[Var, Array] = {}  # the values that are known, or have been computed for a guard
        self._varying: set[Var] = set()  # those of them that depend on an input
        self._eviction = Eviction()
        self._producers: dict[Var, int] = {}
        self._indexed = 0
        self._guarded: set[Var] = set()
        self._outer = staging_scope.get()

    def new_input(self, type_: Type, example: Array | None = None) -> Tracer:
        """Declare an input. If it has an example value, the function may branch on it, and each branch adds a guard."""
        var = Var(type_)
        self._inputs.append(var)
        if example is not None:
            self._examples[var] = example
            self._varying.add(var)
        return Tracer(self, None, var, *type_)

    @override
    def process(self, primitive: Primitive, args: Sequence[Array], params: Mapping[str, Any]) -> Any:
        # `bind` has already refreshed any views, so each `_tag` is current.
        inputs = tuple([x._tag if type(x) is Tracer and x._owner is self else self._atom(x) for x in args])
        primitive = primitive.recorded_as
        types = [a.type for a in inputs]
        output_types = primitive.output_types(types, params) if params else _output_types(primitive, *types)
        outputs = tuple(map(Var, output_types))
        origin = (primitive.name in SWITCHES and self._site(primitive, args, params)) or nans.origin()
        self._equations.append(Equation(primitive, inputs, outputs, params, origin))
        if primitive.multiple:
            return [Tracer(self, None, var, *var.type) for var in outputs]
        return Tracer(self, None, outputs[0], *output_types[0])

    def _site(self, primitive: Primitive, args: Sequence[Array], params: Mapping[str, Any]) -> Site | None:
        """The site of a switch. A derivative finds those of its own operations, but cannot see inside a loop's body."""
        watch = watcher.get()
        is_known = is_site_running() or (watch is not None and watch.serial < self.serial)
        return site_of(primitive, args) if is_known and is_switch(primitive, args, params) else None

    def _atom(self, x: Array) -> Atom:
        if type(x) is np.float64:  # share literals, since an unrolled loop records the same few many times
            bits = x.tobytes()
            return self._numbers.get(bits) or self._numbers.setdefault(bits, Literal(x))
        x = strip_ended(x)
        if type(x) is not Tracer:
            return Literal(self._snapshots.take(x))
        if x._owner is self:
            return x._tag
        key = capture_key(x)
        if key not in self._captured:
            var, kept = self._captured[key] = Var(type_of(x)), snapshot(x)
            self._examples[var] = self._outer_tracers[var] = kept
        return self._captured[key][0]

    def finish(self, results: Sequence[Array]) -> tuple[Program, list[Tracer]]:
        """The program, and the outer tracers that it takes ahead of its own inputs."""
        outputs = [self._atom(x) for x in results]
        captured = list(self._captured.values())
        program = Program([var for var, _ in captured] + self._inputs, self._equations, outputs)
        return program, [tracer for _, tracer in captured]

    @override
    def lift(self, x: Array) -> Tracer:
        return Tracer(self, None, self._atom(x), x.shape, x.dtype)

    @override
    def parts(self, tracer: Tracer) -> tuple[str, ...]:
        return ()

    @override
    def concrete(self, tracer: Tracer) -> Any:
        var = tracer._tag
        if isinstance(var, Literal):
            return var.value
        value = self._through_example(var, concrete)
        if value is None:
            raise self.refuse(no_single_value(f"inside {self.name}"))
        if var in self._varying and var not in self._guarded:
            self._guarded.add(var)
            params = {"expected": self._snapshots.take(value)}
            self._equations.append(Equation(guard, (var,), (), params, nans.origin()))
        return value

    @override
    def example(self, tracer: Tracer) -> Any:
        return tracer._tag.value if isinstance(tracer._tag, Literal) else self._through_example(tracer._tag, example)

    def _through_example(self, var: Var, ask: Callable[[Array], Any]) -> Any:
        """`ask` applied to the example value of `var`, which is computed on demand; `None` if it has none."""
        token = staging_scope.set(self._outer)
        try:
            return ask(self._examples[var]) if self._compute(var) else None
        # In eager code an earlier line raises this, and no guard would record that it was caught.
        except FAILURES as error:
            self.refuse(error)
            raise
        finally:
            staging_scope.reset(token)

    def size(self) -> int:
        """The number of equations so far."""
        return len(self._equations)

    def producer(self, var: Var) -> Equation | None:
        """The equation that assigns `var`; `None` for an input."""
        self._index()
        return self._equations[self._producers[var]] if var in self._producers else None

    def captured_as(self, var: Var) -> Tracer | None:
        """The outer tracer for which `var` stands, if any."""
        return self._outer_tracers.get(var)

    def has_example(self, var: Var) -> bool:
        return var in self._examples

    def is_guarded(self, var: Var) -> bool:
        return var in self._guarded

    def _index(self) -> None:
        for number in range(self._indexed, len(self._equations)):
            self._producers.update(dict.fromkeys(self._equations[number].outputs, number))
        self._indexed = len(self._equations)

    def _compute(self, target: Var) -> bool:
        """Compute the example value of `target` by running the equations it depends on; False if an input has none."""
        self._index()
        needed: set[int] = set()
        pending = [target]
        while pending:
            var = pending.pop()
            if var in self._examples:
                continue
            if var not in self._producers:
                return False
            if (number := self._producers[var]) not in needed:
                needed.add(number)
                pending += [a for a in self._equations[number].inputs if isinstance(a, Var)]
        if needed:
            self._run([self._equations[number] for number in sorted(needed)])
        return True

    def _run(self, equations: list[Equation]) -> None:
        last_reader = {a: equation for equation in equations for a in equation.inputs if isinstance(a, Var)}
        self._eviction.begin(last_reader, [var for equation in equations for var in equation.outputs])
        with np.errstate(all="ignore"):
            for equation in equations:
                run_equation(equation, self._examples)
                if not self._varying.isdisjoint(equation.inputs):
                    self._varying.update(equation.outputs)
                if not equation.has_effect:
                    self._eviction.allow(equation.outputs)
                used = [a for a in (*equation.inputs, *equation.outputs) if isinstance(a, Var)]
                for var in self._eviction.release([a for a in used if last_reader.get(a, equation) is equation]):
                    del self._examples[var]

    @override
    def __enter__(self) -> Self:
        self._token = staging_scope.set(self)
        return super().__enter__()

    @override
    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        staging_scope.reset(self._token)
        self._examples.clear()
        super().__exit__(kind, error, traceback)


def no_single_value(where: str) -> NoValueError:
    """The error for Python needing a concrete value where there is none. `where` is, say, "inside scan"."""
    return NoValueError(
        "Python needs the value of a traced array (for a size, a key, or a branch that cannot be staged), but "
        f"{where} it has no single value. Index an array with a fixed length, as in np.take(x, i + np.arange(2)); "
        "choose with np.where or fad.cond; or loop with fad.while_loop"
    )


def stage(f: Callable[..., Sequence[Array]], types: Sequence[Type], name: str) -> tuple[Program, list[Tracer]]:
    """Trace `f`, from arrays of `types` to a list of arrays. Returns the program and the tracers it closed over."""
    with StagingTrace(name) as trace:
        return trace.finish(f(*[trace.new_input(t) for t in types]))
