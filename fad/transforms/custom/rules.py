"""The user's rules as functions of flat lists: checking what they return, and getting each mode from the other."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from fad.array.operands import converted
from fad.capture import hooked
from fad.capture.analysis.closures import as_it_is_now
from fad.capture.runtime.random import random_function
from fad.core import tree
from fad.core.arrays import Array
from fad.core.errors import ArgumentError, MutationError
from fad.core.ir import Program, Type, Var, type_of
from fad.core.primitive import Flags, Primitive
from fad.core.signature import Skeleton, split_numbers
from fad.core.state import cells_of
from fad.core.tracing import Tracer, snapshot, strip_ended
from fad.core.values import as_value, is_inexact, is_number, is_traced
from fad.primitives.movement import sum_, with_batch_axis
from fad.primitives.random.draws import Stream
from fad.primitives.rules import zeros
from fad.transforms.arguments import private_value
from fad.transforms.autodiff.tape import LinearTape, transposed
from fad.transforms.batching.trace import run_batched
from fad.transforms.control.bodies import Body, Operands, numbers_like, path_of
from fad.transforms.control.callback import call_rule, closure_error, rebuilt
from fad.transforms.custom.closed_over import closed_over, rebinding
from fad.transforms.custom.writes import Findings, reuse_workspaces
from fad.transforms.masks import instantiate_all_zeros, merge, nonzero_mask, nonzeros, select

T = TypeVar("T")

Pullback = Callable[[Sequence[Array | None]], Sequence[Array | None]]
"""From the cotangents of the results to those of the operands. `None` is zero."""


class Rule(Protocol):
    """Both modes of a derivative. `forward` gives the results and their tangents, and `record` them and a pullback."""

    def forward(
        self, args: Sequence[Array], tangents: Sequence[Array | None]
    ) -> tuple[list[Array], list[Array | None]]: ...

    def record(self, args: Sequence[Array], needs_grad: Flags) -> tuple[list[Array], Pullback]: ...


class _Fixed:
    """Hides an argument of `nondiff_argnums` from pytrees, so that its numbers stay plain."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _plain(args: Sequence[Any]) -> list[Any]:
    return [x.value if type(x) is _Fixed else x for x in args]


class Call:
    """One call of a custom function.

    The primitive's operands come in three groups: the outer tracers that recording the function captured, the tracers
    that it or its rules close over, and its arguments. The first two are the *leading* operands.
    """

    result: Skeleton
    findings: Findings | None = None
    """Collects the writes to the arguments, until the call returns to the user's code."""
    known_writes: frozenset[int] | None = None
    """The positions of the arguments that were found written by then."""

    def __init__(self, owner: Any, name: str, nondiff: Sequence[int], args: tuple[Any, ...]) -> None:
        self.owner, self.name = owner, name
        if not all(-len(args) <= n < len(args) for n in nondiff):
            raise ArgumentError(f"nondiff_argnums is {tuple(nondiff)}, but {name} has {len(args)} arguments")
        self.free = tuple([i not in nondiff and i - len(args) not in nondiff for i in range(len(args))])
        # What is traced must be an operand, since a rule may run after the vmap or the loop around it has ended.
        args = tuple([x if free or is_traced(x) else _Fixed(x) for x, free in zip(args, self.free, strict=True)])
        reuse_workspaces(name, args)
        self.operands = Operands.of(args)
        self._given, self.findings = args, Findings()
        self._has_derivative = [free for x, free in zip(args, self.free, strict=True) for _ in split_numbers(x)[0]]
        self._n_captured = self._n_leading = 0
        self._closed_over: list[Tracer] = []
        self._types: list[Type] | None = None

    def take_operands(self) -> Operands:
        """Hand over the arguments, and forget their values: a program may keep this object, and must not keep those."""
        operands, self.operands = self.operands, self.operands._replace(values=[])
        return operands

    def finish(self, *, is_constant: bool) -> None:
        """Pass the writes to the arguments on to the caller's arrays, and forget those arrays."""
        findings, args = self.findings, self._given
        assert findings is not None
        self.findings, self._given, self.known_writes = None, (), frozenset(findings.written)
        findings.apply(self.owner, self.name, args, are_constant=is_constant)

    def apply_rule(
        self,
        rule: Callable[..., Any],
        leading: Sequence[Array],
        args: tuple[Any, ...],
        name: str,
        *,
        n_primal: int = 0,
        order: Sequence[int] | None = None,
    ) -> Any:
        """Call one of the user's rules, with the tracers that it closes over rebound to the `leading` operands.

        The first `n_primal` of `args` hold the function's arguments, in `order`. Unless the function was recorded, the
        rule runs in its place, so the rule's writes to them count as the function's.
        """
        findings = self.findings if n_primal and self._types is None else None

        def run(*args: Any) -> Any:
            with findings.watching(args[:n_primal], order) if findings else contextlib.nullcontext():
                return hooked(rule)(*_plain(args))

        with rebinding(self._closed_over, leading[self._n_captured :]):
            return call_rule(run, args, name)

    def fixed_first(self) -> list[int]:
        """The positions of the numbers in the arguments, with those in `nondiff_argnums` first."""
        return sorted(range(len(self._has_derivative)), key=self._has_derivative.__getitem__)

    def fixed(self, args: Sequence[Any]) -> list[Any]:
        """The arguments that are in `nondiff_argnums`."""
        return select([not free for free in self.free], args)

    def function(self, *args: Any) -> Any:
        findings = self.findings or Findings()
        with findings.watching(args):
            out = (hooked(self.owner.__wrapped__) if is_traced(args) else self.owner.__wrapped__)(*_plain(args))
        if self.known_writes is not None and not self.known_writes.issuperset(findings.written):
            raise MutationError(
                f"{self.name} writes to an argument that it left alone when it was traced, so the write would be lost. "
                "Write to a copy inside the function"
            )
        return out

    def expect(self, body: Body) -> tuple[list[Tracer], Program]:
        """Remember the recorded function's results. Gives the leading operands, and its program, which takes them."""
        program, n = body.program, len(body.captured)
        if any(type(cell) is Stream for cell in cells_of(program)):  # its rules would draw other numbers
            raise random_function(self.name)
        self._types, self.result, self._closed_over = program.output_types, body.result, closed_over(self.owner)
        self._n_captured, self._n_leading = n, n + len(self._closed_over)
        inputs = [*program.inputs[:n], *(Var(type_of(x)) for x in self._closed_over), *program.inputs[n:]]
        return [*body.captured, *map(snapshot, self._closed_over)], Program(inputs, program.equations, program.outputs)

    def leading(self, xs: Sequence[T]) -> Sequence[T]:
        return xs[: self._n_leading]

    def plain(self, values: Sequence[Array]) -> list[Array]:
        """Call the function itself, with no rule."""
        return self.results(self.function(*self.arguments(values)), self.name)

    def own(self, xs: Sequence[T], differentiated: Flags = ()) -> Sequence[T]:
        """Drop the leading operands. Raises if one that can have no derivative is `differentiated`."""
        if any(differentiated[: self._n_captured]):
            raise closure_error(self.name)
        if any(d and not allowed for d, allowed in zip(differentiated[self._n_leading :], self._has_derivative)):
            raise ArgumentError(
                f"an argument of {self.name} is in nondiff_argnums, but is being differentiated. Take it out of "
                "nondiff_argnums, or pass it through fad.stop_gradient"
            )
        return xs[self._n_leading :]

    def padded(self, cotangents: Sequence[Array | None]) -> list[Array | None]:
        """The cotangents of all the operands, from those of the function's arguments."""
        return [None] * self._n_leading + list(cotangents)

    def arguments(self, values: Sequence[Array]) -> tuple[Any, ...]:
        return rebuilt(self.operands, values)

    def results(self, out: Any, source: str) -> list[Array]:
        """The function's result, as `source` computed it."""
        if self._types is None:
            numbers, self.result = split_numbers(out)
            return [private_value(x) for x in numbers]
        numbers = numbers_like(self.result, out, f"the result of {source}")
        return [
            self.fitted(x, t, self.result, i, f"the result of {source}")
            for i, (x, t) in enumerate(zip(numbers, self._types, strict=True))
        ]

    def fitted(self, x: Any, like: Array | Type, skeleton: Skeleton, number: int, name: str) -> Array:
        """A leaf that a rule returned, checked against the shape of `like` and cast to its dtype."""
        value = strip_ended(as_value(x)) if is_number(x) else None
        if value is None or value.shape != like.shape:
            found = type(x).__name__ if value is None else f"of shape {value.shape}"
            raise ArgumentError(f"{name}{path_of(skeleton, number)} should have shape {like.shape}, but is {found}")
        return converted(private_value(value), like.dtype)

    def derivatives(
        self, given: Any, skeleton: Skeleton, likes: Sequence[Array | Type], name: str
    ) -> list[Array | None]:
        """A pytree of derivatives from a rule, as a flat list. `None` is zero, in place of a whole container too."""
        static = dict(skeleton.static)
        leaves = [x for i, x in enumerate(_leaves_or_none(skeleton.structure, given, name)) if i not in static]
        return [
            self.fitted(x, like, skeleton, i, name) if x is not None and is_inexact(like) else None
            for i, (x, like) in enumerate(zip(leaves, likes, strict=True))
        ]


def _leaves_or_none(structure: tree.Structure, given: Any, name: str) -> list[Any]:
    if given is None or structure.kind is None or not structure.n_leaves:
        return [given] * structure.n_leaves
    parts = zip(tree.children_like(structure, given, name), structure.children, structure.labels(), strict=True)
    return [leaf for part, child, label in parts for leaf in _leaves_or_none(child, part, name + label)]


def _with_zeros(skeleton: Skeleton, derivatives: Sequence[Array | None], likes: Sequence[Array | Type]) -> Any:
    """Derivatives as a rule gets them: arrays of zeros, and `None` for the leaves that are not numbers."""
    blank = skeleton._replace(static=tuple((i, None) for i, _ in skeleton.static))
    return blank.filled(instantiate_all_zeros(derivatives, likes))


def _pair(out: Any, name: str, parts: str) -> Any:
    if not isinstance(out, tuple | list) or len(out) != 2:
        raise ArgumentError(f"{name} must return a pair, {parts}")
    return out


class JvpRule:
    """The rule of `custom_jvp`. Reverse mode transposes it."""

    def __init__(self, call: Call) -> None:
        self.call, self.__name__ = call, call.name

    def forward(
        self, args: Sequence[Array], tangents: Sequence[Array | None]
    ) -> tuple[list[Array], list[Array | None]]:
        call, name = self.call, f"the jvp rule of {self.call.name}"
        values, tangents = call.own(args, nonzero_mask(tangents)), call.own(tangents)
        primals, directions = call.arguments(values), _with_zeros(call.operands.skeleton, tangents, values)
        given = *call.fixed(primals), tuple(select(call.free, primals)), tuple(select(call.free, directions))
        pair = call.apply_rule(
            call.owner._rules[0], call.leading(args), given, name, n_primal=len(given) - 1, order=call.fixed_first()
        )
        out, tangent = _pair(pair, name, "(result, tangent)")
        out = call.results(out, name)
        return out, call.derivatives(tangent, call.result, out, f"the tangent from {name}")

    def record(self, args: Sequence[Array], needs_grad: Flags) -> tuple[list[Array], Pullback]:
        with LinearTape(f"reverse mode through the jvp rule of {self.call.name}") as tape:
            tangents = [tape.new_input(zeros(x)) for x in select(needs_grad, args)]
            out, tangent = self.forward(args, merge(needs_grad, tangents))
            out, variables = tape.split(out)[0], tape.split(tangent)[1]
        return out, lambda g: merge(needs_grad, tape.backward(list(zip(variables, g, strict=True)), once=False))


class VjpRule:
    """The rule of `custom_vjp`. Forward mode transposes its pullback."""

    def __init__(self, call: Call) -> None:
        self.call, self.__name__ = call, call.name

    def record(self, args: Sequence[Array], needs_grad: Flags) -> tuple[list[Array], Pullback]:
        call, leading, values = self.call, self.call.leading(args), self.call.own(args, needs_grad)
        fwd, bwd = (f"the {which} rule of {call.name}" for which in ("fwd", "bwd"))
        pair = call.apply_rule(call.owner._rules[0], leading, call.arguments(values), fwd, n_primal=len(call.free))
        out, residuals = _pair(pair, fwd, "(result, residuals)")
        out, saved = call.results(out, fwd), Operands.of((*call.fixed(call.arguments(values)), residuals))
        types, likes = [type_of(x) for x in out], [type_of(x) for x in values]
        backward = as_it_is_now(call.owner._rules[1])

        def pullback(g: Sequence[Array | None]) -> list[Array | None]:
            given = *rebuilt(saved, saved.values), _with_zeros(call.result, g, types)
            result = call.apply_rule(backward(), leading, given, bwd)
            if not isinstance(result, tuple | list) or len(result) != sum(call.free):
                raise ArgumentError(
                    f"{bwd} must return a tuple with a cotangent for each of {sum(call.free)} arguments; for one, (g,)"
                )
            result = tuple(merge(call.free, result))
            return call.padded(call.derivatives(result, call.operands.skeleton, likes, f"the result of {bwd}"))

        return out, pullback

    def forward(
        self, args: Sequence[Array], tangents: Sequence[Array | None]
    ) -> tuple[list[Array], list[Array | None]]:
        out, pullback = self.record(args, nonzero_mask(tangents))
        floating = [is_inexact(x) for x in out]
        name = f"forward mode through the bwd rule of {self.call.name}"
        types = [type_of(x) for x in select(floating, out)]
        return out, merge(floating, transposed(lambda *g: pullback(merge(floating, g)), types, tangents, name))


class BatchedRule:
    """A rule applied to each member of a batch. All of its results are mapped."""

    def __init__(self, primitive: Primitive, rule: Any, size: int, mapped: Flags, program: Program) -> None:
        self.primitive, self.rule, self.size, self.mapped, self.program = primitive, rule, size, mapped, program
        self.__name__ = rule.__name__

    def _each(self, f: Callable[..., Any], args: Sequence[Array], more: Sequence[Array | None], flags: Flags) -> Any:
        """`f(args, more)` for each member, where `more` and the resulting pytree may hold `None`."""
        skeletons: list[Skeleton] = []

        def flat(*xs: Array) -> list[Array]:
            out, skeleton = split_numbers(f(xs[: len(args)], merge(nonzero_mask(more), xs[len(args) :])))
            skeletons.append(skeleton)
            return out

        given = nonzero_mask(more)
        out, mapped = run_batched(flat, self.size, [*self.mapped, *select(given, flags)], [*args, *nonzeros(more)])
        return skeletons[0].filled(with_batch_axis(x, self.size, m) for x, m in zip(out, mapped, strict=True))

    def forward(
        self, args: Sequence[Array], tangents: Sequence[Array | None]
    ) -> tuple[list[Array], list[Array | None]]:
        return self._each(self.rule.forward, args, tangents, self.mapped)

    def record(self, args: Sequence[Array], needs_grad: Flags) -> tuple[list[Array], Pullback]:
        def pullback(g: Sequence[Array | None]) -> list[Array | None]:
            # The forward rule runs here, since its residuals cannot outlive the batch trace that made them.
            each = self._each(lambda xs, gs: self.rule.record(xs, needs_grad)[1](gs), args, g, (True,) * len(g))
            return [x if x is None or m else sum_(x, axes=(0,)) for x, m in zip(each, self.mapped, strict=True)]

        return self.primitive(*args, rule=self, inline=self.program), pullback
