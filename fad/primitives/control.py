"""Control flow in the IR: `scan`, `while` and `cond`, whose parameters hold programs.

Passes and back ends read an equation's parameters through `control_params`. The rules for derivatives and `vmap`
transform the programs, so they are written in `fad.transforms.control`, which attaches them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from typing_extensions import override

from fad.core.arrays import Array
from fad.core.ir import Equation, Program, Type
from fad.core.primitive import Flags, Params, Primitive, Rule
from fad.core.state import cells_of
from fad.primitives.rules import Unmapped

T = TypeVar("T")


class ScanParams(NamedTuple):
    """`body(*consts, *carry, *x)` gives `(*carry, *y)`, for each of `length` rows of the operands after the carry.

    A `counted` scan has one more operand, last, which the body does not take: the number of leading rows to run on,
    from 0 to `length`. The other rows of its stacked results hold anything at all.
    """

    body: Program
    length: int
    reverse: bool
    n_consts: int
    n_carry: int
    counted: bool = False

    @property
    def consts(self) -> slice:
        return slice(0, self.n_consts)

    @property
    def carry(self) -> slice:
        return slice(self.n_consts, self.n_consts + self.n_carry)

    @property
    def programs(self) -> tuple[Program, ...]:
        return (self.body,)

    def with_programs(self, programs: Sequence[Program], n_consts: int) -> ScanParams:
        return self._replace(body=programs[0], n_consts=n_consts)

    def split(self, operands: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
        """The constants, the carry and the scanned arrays."""
        scanned = operands[self.carry.stop : len(self.body.inputs)]
        return list(operands[self.consts]), list(operands[self.carry]), list(scanned)

    def count_in(self, operands: Sequence[T]) -> T | None:
        """The operand that gives the number of iterations, if there is one."""
        return operands[-1] if self.counted else None

    @property
    def rows(self) -> range:
        """The rows of the scanned arrays, in the order of the iterations. A count leaves out the higher ones."""
        return range(self.length)[:: -1 if self.reverse else 1]

    @property
    def output_types(self) -> list[Type]:
        types = self.body.output_types
        return types[: self.n_carry] + [Type((self.length, *t.shape), t.dtype) for t in types[self.n_carry :]]


class WhileParams(NamedTuple):
    """`body(*consts, *carry)` gives the next carry, for as long as `test(*consts, *carry)` is true.

    `limit` is a bound on the number of iterations, if one is known. It only helps reverse mode to plan its memory.
    """

    n_consts: int
    test: Program
    body: Program
    limit: int | None = None

    @property
    def consts(self) -> slice:
        return slice(0, self.n_consts)

    @property
    def carry(self) -> slice:
        return slice(self.n_consts, len(self.body.inputs))

    @property
    def programs(self) -> tuple[Program, ...]:
        return self.test, self.body

    def with_programs(self, programs: Sequence[Program], n_consts: int) -> WhileParams:
        return WhileParams(n_consts, programs[0], programs[1], self.limit)

    def split(self, operands: Sequence[T]) -> tuple[list[T], list[T]]:
        """The constants and the carry."""
        return list(operands[self.consts]), list(operands[self.carry])

    @property
    def output_types(self) -> list[Type]:
        return self.body.output_types


class CondParams(NamedTuple):
    """`branches[predicate](*consts)`. The predicate is the first operand, and the branches do not take it."""

    branches: tuple[Program, ...]

    @property
    def consts(self) -> slice:
        return slice(1, 1 + len(self.branches[0].inputs))

    @property
    def carry(self) -> slice:
        return slice(0, 0)

    @property
    def programs(self) -> tuple[Program, ...]:
        return self.branches

    def with_programs(self, programs: Sequence[Program], n_consts: int) -> CondParams:
        return CondParams(tuple(programs))

    def split(self, operands: Sequence[T]) -> tuple[T, list[T]]:
        """The predicate and the operands of the branches."""
        return operands[0], list(operands[1:])

    @property
    def output_types(self) -> list[Type]:
        return self.branches[0].output_types


ControlParams = ScanParams | WhileParams | CondParams
"""The parameters of any of the three. Each of the `programs` takes the operands from `consts.start` onwards. Those in
`consts` are the same in every iteration, and those in `carry` are replaced by the body's results."""

P = TypeVar("P", ScanParams, WhileParams, CondParams)
P_contra = TypeVar("P_contra", contravariant=True)


class ControlRules(Protocol[P_contra]):
    """The rules of one control primitive. Each is as `Primitive` describes it, but takes the typed parameters."""

    def run(self, args: Sequence[Array], params: P_contra, /) -> list[Array]:
        """Compute the results from plain arrays."""

    def batch(
        self, size: int, mapped: Flags, args: Sequence[Array], params: P_contra, /
    ) -> Sequence[Array | Unmapped]: ...

    def active(self, needs_grad: Flags, params: P_contra, /) -> Flags: ...

    def forward(
        self, args: Sequence[Array], tangents: Sequence[Array | None], params: P_contra, /
    ) -> tuple[list[Array], list[Array | None]]: ...

    def record(self, args: Sequence[Array], needs_grad: Flags, params: P_contra, /) -> tuple[list[Array], Any]: ...

    def adds_to(self, params: P_contra, /) -> slice | None: ...

    def vjp(
        self,
        g: list[Array | None],
        needs_grad: Flags,
        residual: Any,
        args: Sequence[Array],
        params: P_contra,
        totals: Sequence[Array | None],
        /,
    ) -> Sequence[Array | None]:
        """`residual` is from `record`. `totals` are the cotangents so far of the operands in `adds_to`, if any."""


class HigherOrderPrimitive(Primitive):
    """A primitive whose parameters hold programs or functions. A subclass defines `run`, `types` and `batched`."""

    differentiable = True
    run: Rule
    types: Rule
    batched: Rule

    def __init__(self, name: str) -> None:
        super().__init__(name, self.run, self.types, self.batched, multiple=True)

    @override
    def jvp(self, tangents: Sequence[Array | None], out: Any, args: Sequence[Array], params: Params) -> Any:
        return self.forward(args, tangents, params)[1]


class ControlFlow(HigherOrderPrimitive, Generic[P]):
    """`scan`, `while` or `cond`. It passes each call on to its `rules`, with the parameters as a typed record."""

    rules: ControlRules[P]
    """Set by `fad.transforms.control`."""
    apply_with_state: Rule
    """`apply`, for programs that load and store cells. Set by `fad.transforms.control.state`."""

    def __init__(self, name: str, params_class: type[P]) -> None:
        super().__init__(name)
        self.params_class: type[P] = params_class

    def apply(self, args: Sequence[Array], params: P) -> list[Array]:
        return self.apply_with_state(args, params) if cells_of(*params.programs) else self(*args, **params._asdict())

    def run(self, *args: Array, **params: Any) -> list[Array]:
        return self.rules.run(args, self.params_class(**params))

    def types(self, *_: Type, **params: Any) -> list[Type]:
        return self.params_class(**params).output_types

    def batched(self, size: int, mapped: Flags, *args: Array, **params: Any) -> Sequence[Array | Unmapped]:
        return self.rules.batch(size, mapped, args, self.params_class(**params))

    @override
    def active(self, needs_grad: Flags, params: Params) -> Flags:
        return self.rules.active(needs_grad, self.params_class(**params))

    @override
    def forward(self, args: Sequence[Array], tangents: Sequence[Array | None], params: Params) -> tuple[Any, Any]:
        return self.rules.forward(args, tangents, self.params_class(**params))

    @override
    def record(self, args: Sequence[Array], needs_grad: Flags, params: Params) -> tuple[Any, Any]:
        return self.rules.record(args, needs_grad, self.params_class(**params))

    @override
    def adds_to(self, params: Params) -> slice | None:
        return self.rules.adds_to(self.params_class(**params))

    def vjp(
        self,
        g: list[Array | None],
        needs_grad: Flags,
        out: Any,
        args: Sequence[Array],
        params: Params,
        totals: Sequence[Array | None] = (),
    ) -> Sequence[Array | None]:
        return self.rules.vjp(g, needs_grad, out, args, self.params_class(**params), totals)


scan_p = ControlFlow("scan", ScanParams)
while_p = ControlFlow("while", WhileParams)
cond_p = ControlFlow("cond", CondParams)


def control_params(equation: Equation) -> ControlParams | None:
    """The typed parameters of a `scan`, `while` or `cond`; `None` for any other equation."""
    primitive = equation.primitive
    return primitive.params_class(**equation.params) if isinstance(primitive, ControlFlow) else None
