"""Running a compiled program that draws random numbers or calls back.

The program is pure: it takes the state of each generator and returns the next. Generators are set only after a run
has succeeded, so an attempt that fails a guard draws nothing.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fad.core.errors import GuardFailed
from fad.core.ir import Program
from fad.core.primitive import FAILURES
from fad.core.state import Cell, cells_of, discharge, load
from fad.primitives.callbacks import Attempts, attempts
from fad.primitives.random.draws import Stream
from fad.primitives.random.engines import bits_of

_setting = threading.Lock()


def _renew_lock() -> None:
    """The thread that may have held the lock does not exist in a forked child."""
    global _setting
    _setting = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


class DrawnElsewhere(Exception):
    """Another thread, or a callback, drew from a generator during the run, and so got the same numbers."""


class _FromCallback(Exception):
    """Carries the error of a user's callback past the handlers of `FAILURES`, which would run the function again."""


@contextlib.contextmanager
def counting_callbacks() -> Iterator[None]:
    """Around all the attempts of one call, so that each callback runs only in the first that reaches it."""
    token = attempts.set(attempts.get() or Attempts())
    try:
        yield
    except _FromCallback as carrier:
        error = carrier.args[0]
    else:
        return
    finally:
        attempts.reset(token)
    raise error


def attempt(run: Callable[..., list[Any]], *args: Any) -> list[Any]:
    """`run(*args)`. If it fails, the next attempt skips the callbacks that this one reached."""
    if (log := attempts.get()) is None:
        return run(*args)
    start = log.reached
    try:
        return run(*args)
    except (GuardFailed, DrawnElsewhere, *FAILURES) as error:
        if error is log.error:
            raise _FromCallback(error) from None
        log.reached = start
        raise


class Cells:
    """The state that one variant uses. A generator that was an argument stands for whichever is passed in its place."""

    def __init__(self, program: Program, passed: Sequence[Any], fixed: set[Any]) -> None:
        """`fixed` are the bit generators that the function also knows in some other way than as one argument."""
        self.cells = cells_of(program)
        bits = [bits_of(x) for x in passed]
        self._required = [(i, x) for i, x in enumerate(passed) if bits[i] in fixed or bits.count(bits[i]) > 1]
        free = {bits[i]: i for i in range(len(passed)) if i not in dict(self._required)}
        self._arguments = [(k, free[c.bits]) for k, c in enumerate(self.cells) if type(c) is Stream and c.bits in free]
        loaded = {e.params["cell"] for e in program.equations if e.primitive is load}
        self._watched = [k for k, cell in enumerate(self.cells) if type(cell) is Stream and cell in loaded]
        self.program = program
        if self.cells:
            self.program = discharge(program, self.cells, len(program.inputs), with_members=False)

    def __bool__(self) -> bool:
        return bool(self.cells or self._required)

    def for_call(self, passed: Sequence[Any]) -> list[Cell]:
        if any(passed[i] is not x for i, x in self._required):
            raise GuardFailed
        if not self._arguments:
            return self.cells
        cells = self.cells.copy()
        for k, i in self._arguments:
            cells[k] = Stream(passed[i])
        if len(cells) > 1 and len(set(cells)) < len(cells):
            raise GuardFailed
        return cells

    def run(self, compiled: Callable[..., list[Any]], values: Sequence[Any], passed: Sequence[Any]) -> list[Any]:
        return attempt(self._run, compiled, values, self.for_call(passed))

    def _run(self, compiled: Callable[..., list[Any]], values: Sequence[Any], cells: list[Cell]) -> list[Any]:
        states = [cell.get() for cell in cells]
        try:
            results = compiled(*values, *states)
            with _setting:
                if any(cells[k].peek().tobytes() != states[k].tobytes() for k in self._watched):
                    raise DrawnElsewhere
                for cell, state in zip(cells, results, strict=False):
                    cell.set(np.asarray(state))
        except BaseException:
            for cell, state in zip(cells, states, strict=True):
                cell.abandon(state)
            raise
        return results[len(cells) :]
