"""State outside a program, such as a random generator's, threaded through it as an ordinary value.

A `Cell` names one piece of such state. An operation on it is pure: it takes the value from `read(cell)` and gives the
next one to `write(cell, value)`. Those two talk to the innermost *scope*:

- With no scope, they read and set the state itself.
- A `StatefulTrace` keeps the current value among its own tracers. Its program starts with a `load` equation for each
  cell and ends with a `store`, and nothing else learns of them, so a trace that is thrown away leaves no mark.
- `vmap` passes the value of the scope around it on, together with a `member` token that is mapped. The token tells an
  operation that the batch shares this state, so it must act once for each member.

Whatever runs such a program *discharges* it: the loads become inputs, and the stores become outputs. A loop then
carries the state, and `jit` sets it only after a run has succeeded. So no transform or pass needs to know of state. An
operation that runs again, as in a reverse pass, gets the same value again.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from fad.core.arrays import Array, ArrayLike
from fad.core.context import staging_scope
from fad.core.errors import UnsupportedError
from fad.core.ir import Atom, Literal, Program, Type, Var
from fad.core.primitive import Params, Primitive
from fad.core.tracing import Trace, bind, strip_constant

MEMBER = Type((), np.dtype(np.bool_))


class State(NamedTuple):
    """The value of a cell, and a token that is mapped by each `vmap` whose members share it."""

    value: Array
    member: ArrayLike = np.False_


class Cell:
    """A piece of state outside any program. Equal cells name the same state."""

    type: Type

    def peek(self) -> np.ndarray:
        """The present value, for a computation that has no effect."""
        raise NotImplementedError

    def get(self) -> np.ndarray:
        """The present value, for a run that will `set` the next."""
        return self.peek()

    def set(self, value: np.ndarray) -> None:
        raise NotImplementedError

    def abandon(self, value: np.ndarray) -> None:
        """The run that got this value has failed."""

    def split(self, state: State) -> tuple[Array, Array]:
        """The next shared value, and an independent one for each member of the batches that share `state`."""
        raise NotImplementedError


class Access(Primitive):
    """`load` or `store`. The interpreter hands these to the innermost scope."""

    effect = True


def _store(value: np.ndarray, *, cell: Cell) -> list[Array]:
    cell.set(value)
    return []


load = Access("load_state", lambda *, cell: [cell.get(), np.False_], lambda *, cell: [cell.type, MEMBER], multiple=True)
store = Access("store_state", _store, lambda value, *, cell: [], multiple=True)

replaying: ContextVar[bool] = ContextVar("replaying", default=False)
"""True while equations run only for fad to learn something, and so must show the user nothing."""


@contextlib.contextmanager
def replay() -> Iterator[None]:
    token = replaying.set(True)
    try:
        yield
    finally:
        replaying.reset(token)


class Scope:
    """Where the values of cells are kept while a function is traced. This base class keeps none."""

    stores_own = False

    def read(self, cell: Cell) -> State:
        return State(*bind(load, [], {"cell": cell}))

    def write(self, cell: Cell, value: Array) -> None:
        bind(store, [value], {"cell": cell})

    def before_control(self, primitive: Primitive, args: Sequence[Array], params: Params) -> None:
        """A loop, branch or checkpoint whose programs load or store cells is about to be applied."""


DIRECT = Scope()


class TracedScope(Scope):
    """The scope of one trace, whose function stands for many runs.

    A cell that the function has made or reset is its `own`, and is not shared with the scope around it. Until its value
    is read here, that is simply what the cell holds, and plain code may go on using it. Such a cell may outlive the
    function. So a scope that `stores_own` passes its last value on, unless a scope further out could not take it.
    """

    def __init__(self, trace: Trace, *, stores_own: bool) -> None:
        self.trace, self.parent, self.outer_members = trace, current_scope(), member_scope.get()
        self.stores_own = stores_own and all(scope.stores_own for scope in enclosing_scopes())
        self._is_speculative = getattr(trace, "is_speculative", False)
        self.own: set[Cell] = set()
        self._made: set[Cell] = set()
        self.states: dict[Cell, State] = {}
        self.lost: set[Cell] = set()  # those that were made in an inner scope, and whose values ended with it
        self._untouched: dict[Cell, np.ndarray] = {}  # what each of those cells really holds, which must not change
        self._reset: dict[Cell, np.ndarray] = {}  # what each cell from outside held before the function reset it

    def _from_parent(self, cell: Cell) -> State:
        raise NotImplementedError

    def read(self, cell: Cell) -> State:
        if cell not in self.states:
            self._untouched[cell] = cell.peek()
            self.states[cell] = State(self._untouched[cell]) if cell in self.own else self._from_parent(cell)
        if self.states[cell].value.shape != cell.type.shape:
            raise UnsupportedError("a Generator and a RandomState share their bit generator. Use just one of them")
        return self.states[cell]

    def write(self, cell: Cell, value: Array) -> None:
        self.states[cell] = self.read(cell)._replace(value=strip_constant(value))

    def made(self, cell: Cell) -> None:
        """The function has made this cell, and so would every run of it."""
        self.own.add(cell)
        self._made.add(cell)

    def is_plain(self, cell: Cell) -> bool:
        """Whether the cell itself holds its value here. It cannot where part of a trace may be undone."""
        return cell in self.own and cell not in self.states and not self._is_speculative

    def reset(self, cell: Cell) -> None:
        """The function is about to set the cell itself. That is undone when the trace ends, and stored in its place."""
        if self._is_speculative:
            raise UnsupportedError("seeding a generator again cannot be undone, so it cannot be staged")
        self._check_untouched([cell] if self.states.pop(cell, None) else [])
        if cell not in self._made:
            self._reset.setdefault(cell, cell.peek())
        self.own.add(cell)

    def _check_untouched(self, cells: Iterable[Cell]) -> None:
        if not all(np.array_equal(cell.peek(), self._untouched[cell]) for cell in cells):
            raise untraced_draw(self.trace.name)

    def final_values(self) -> dict[Cell, Array]:
        """What the scope around this one must store."""
        self._check_untouched(self.states)
        kept = [cell for cell in self.states if cell not in self.own or (self.stores_own and cell in self._made)]
        return {cell: self.read(cell).value for cell in [*kept, *self._reset]}

    def close(self) -> None:
        if isinstance(self.parent, TracedScope):
            self.parent.lost.update(self.lost)
            for cell in self._made & self.states.keys():
                (self.parent.made if self.stores_own else self.parent.lost.add)(cell)
        for cell, before in self._reset.items():
            cell.set(before)


def untraced_draw(transform: str) -> UnsupportedError:
    return UnsupportedError(
        f"the function draws random numbers under {transform} in a way that fad cannot trace, so one draw would be "
        "used every time. Call the methods of a NumPy generator from Python code, or draw outside and pass the numbers"
    )


member_scope: ContextVar[TracedScope | None] = ContextVar("member_scope", default=None)
"""The scope of the innermost `vmap` of the user's."""


def current_scope() -> Scope:
    """The innermost scope. A staging trace that has none records each `load` and `store` as it comes."""
    staging, members = staging_scope.get(), member_scope.get()
    if staging is None or staging.ended or (members is not None and members.trace.serial > staging.serial):
        return members or DIRECT
    return getattr(staging, "scope", DIRECT)


def enclosing_scopes() -> list[Scope]:
    """The scope of each staging trace and each `vmap` that is running, innermost first."""
    found: list[tuple[int, Scope]] = []
    staging: Any = staging_scope.get()
    while staging is not None and not staging.ended:
        found.append((staging.serial, getattr(staging, "scope", DIRECT)))
        staging = staging._outer
    members = member_scope.get()
    while members is not None:
        found.append((members.trace.serial, members))
        members = members.outer_members
    return [scope for _, scope in sorted(found, key=lambda pair: -pair[0])]


def read(cell: Cell) -> State:
    return current_scope().read(cell)


def write(cell: Cell, value: Array) -> None:
    current_scope().write(cell, value)


def access(primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
    """Interpret a `load` or a `store`."""
    scope = DIRECT if replaying.get() else current_scope()
    if primitive is load:
        return scope.read(params["cell"])
    scope.write(params["cell"], *args)
    return []


def cells_of(*programs: Program) -> list[Cell]:
    """The cells that the programs load or store. Their loops and branches have already been discharged."""
    found = [e.params["cell"] for program in programs for e in program.equations if type(e.primitive) is Access]
    return list(dict.fromkeys(found))


def discharge(program: Program, cells: Sequence[Cell], position: int, *, with_members: bool = True) -> Program:
    """The pure program that takes the values of `cells` at `position` among its inputs, and returns their next first.

    `with_members`, it takes their member tokens ahead of all its inputs.
    """
    values = [Var(cell.type) for cell in cells]
    members = [Var(MEMBER) for _ in cells] if with_members else []
    current: dict[Cell, Atom] = dict(zip(cells, values, strict=True))
    tokens: dict[Cell, Atom] = dict(zip(cells, members, strict=False))
    renamed: dict[Atom, Atom] = {}
    equations = []
    for equation in program.equations:
        if not renamed.keys().isdisjoint(equation.inputs):
            equation = equation._replace(inputs=tuple([renamed.get(a, a) for a in equation.inputs]))
        if equation.primitive is load:
            cell = equation.params["cell"]
            renamed.update(zip(equation.outputs, (current[cell], tokens.get(cell) or Literal(np.False_)), strict=True))
        elif equation.primitive is store:
            (current[equation.params["cell"]],) = equation.inputs
        else:
            equations.append(equation)
    inputs = [*members, *program.inputs[:position], *values, *program.inputs[position:]]
    return Program(inputs, equations, [*current.values(), *[renamed.get(a, a) for a in program.outputs]])
