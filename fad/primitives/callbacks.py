"""`debug_callback`: a call of the user's function with a program's real values, once each and in order.

Equations run more than once: in a reverse pass, for the members of a batch that only keep the others company, and in
`jit`'s next attempt after a failed guard. So the calls are numbered by a *ticket*, which is threaded through the
program as state (see `fad.core.state`), and one whose number has been served is skipped. A ticket is three integers:
the run, the sequence within it (each member of a batch may have its own), and the number of calls so far.
"""

from __future__ import annotations

import contextlib
import contextvars
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from typing_extensions import override

from fad.core import state
from fad.core.arrays import Array
from fad.core.context import current_trace, no_outer_writes_scope, staging_scope
from fad.core.ir import Type
from fad.core.primitive import Flags, Primitive
from fad.core.state import Cell, State, member_scope, replaying
from fad.primitives.movement import with_batch_axis
from fad.primitives.random.draws import diverged
from fad.primitives.rules import Unmapped

_runs = itertools.count(1)
_served: dict[int, dict[int, int]] = {}  # for each run in progress, how many calls each sequence has made


@dataclass
class Attempts:
    """Counts the calls in one call of a jitted function, whose attempts each start again from the beginning."""

    reached: int = 0
    made: int = 0
    error: BaseException | None = None  # from the user's function, and so no reason for another attempt


attempts: contextvars.ContextVar[Attempts | None] = contextvars.ContextVar("attempts", default=None)


class _Tickets(Cell):
    type = Type((3,), np.dtype(np.int64))

    @override
    def peek(self) -> np.ndarray:
        return np.zeros(*self.type)

    @override
    def get(self) -> np.ndarray:
        _served[run := next(_runs)] = {}
        return np.array([run, 0, 0], np.int64)

    @override
    def set(self, value: np.ndarray) -> None:
        _served.pop(int(value[0]), None)

    abandon = set

    @override
    def split(self, state: State) -> tuple[Array, Array]:
        return tuple(_split(*state, shape=()))

    def __repr__(self) -> str:
        return "callbacks"

    def __reduce__(self) -> str:
        return "TICKETS"


TICKETS = _Tickets()


@contextlib.contextmanager
def _untraced() -> Iterator[None]:
    variables: list[Any] = [current_trace, staging_scope, no_outer_writes_scope, member_scope, attempts]
    tokens = [variable.set(None) for variable in variables]
    try:
        yield
    finally:
        for variable, token in zip(variables, tokens, strict=True):
            variable.reset(token)


def _is_due(run: int, sequence: int, number: int) -> bool:
    served = _served.get(run)
    if served is None or number < served.get(sequence, 0) or replaying.get():
        return False
    served[sequence] = number + 1
    if (log := attempts.get()) is None:
        return True
    log.reached += 1
    is_new, log.made = log.reached > log.made, max(log.made, log.reached)
    return is_new


def _call(tickets: np.ndarray, _: Any, *args: Any, routine: Callable[..., Any], shape: tuple[int, ...]) -> list[Any]:
    following, axes = np.array(tickets), tickets.ndim - 1
    for index in np.ndindex(shape):
        ticket = following[index[:axes]]
        if _is_due(*ticket.tolist()):
            try:
                with _untraced():
                    routine([x[index] for x in args])
            except BaseException as error:
                if (log := attempts.get()) is not None:
                    log.error = error
                raise
        ticket[2] += 1
    return [following]


def _new_sequences(tickets: np.ndarray, _: Any, *, shape: tuple[int, ...]) -> list[Any]:
    following, new = np.array(tickets), np.zeros((*shape, 3), np.int64)
    for index in np.ndindex(shape):
        ticket = following[index[: tickets.ndim - 1]]
        new[index][:2] = ticket[0], hash(tuple(ticket.tolist()))
        ticket[2] += 1
    return [following, new]


def _batching(primitive: Callable[[], Primitive]) -> Callable[..., list[Any]]:
    """Members that share a ticket call one after another. `shape` is that of the whole batch."""

    def batch(size: int, mapped: Flags, tickets: Array, member: Array, *args: Array, **params: Any) -> list[Any]:
        if mapped[0] and mapped[1]:
            raise diverged()
        is_shared = not mapped[0] and len(tickets.shape) == 1
        tickets = tickets if is_shared else with_batch_axis(tickets, size, mapped[0])
        args = tuple([with_batch_axis(x, size, m) for x, m in zip(args, mapped[2:], strict=True)])
        params["shape"] = (size, *params["shape"])
        following, *others = primitive()(tickets, np.any(member), *args, **params)
        return [Unmapped(following) if is_shared else following, *others]

    return batch


debug_callback: Primitive = Primitive(
    "debug_callback", _call, lambda tickets, *_, **params: [tickets], _batching(lambda: debug_callback), multiple=True
)
debug_callback.effect = True

_split: Primitive = Primitive(
    "split_tickets",
    _new_sequences,
    lambda tickets, _, shape: [tickets, Type((*shape, 3), tickets.dtype)],
    _batching(lambda: _split),
    multiple=True,
)


def call_back(routine: Callable[[list[Any]], Any], args: Sequence[Array]) -> None:
    """Call `routine` on a list of the plain values of `args`, now or when the program runs."""
    (following,) = debug_callback(*state.read(TICKETS), *args, routine=routine, shape=())
    state.write(TICKETS, following)
