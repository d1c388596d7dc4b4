"""Refuses random draws in a function that is traced once but runs many times, since every run would repeat them."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable
from types import FunctionType, TracebackType
from typing import Any

import numpy as np
from typing_extensions import override

from fad.array.views import outer_write
from fad.capture.analysis.observer import ReadObserver, observers
from fad.capture.analysis.outer_state import GENERATORS
from fad.core import tree
from fad.core.errors import UnsupportedError

_LARGEST_CHECKED = 1 << 16  # bytes; copying a larger array could take longer than the transform does


def _comparable(state: Any) -> Any:
    if type(state) is dict:
        return [_comparable(part) for part in state.values()]
    return state.tobytes() if type(state) is np.ndarray else state


def _state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.RandomState):
        return _comparable(generator.get_state(legacy=False))
    if isinstance(generator, np.random.SeedSequence):
        return generator.n_children_spawned
    bits = getattr(generator, "bit_generator", generator)
    return _comparable(bits.state), getattr(bits.seed_seq, "n_children_spawned", 0)


def _shared_generators() -> list[Any]:
    """The global generators behind the functions of `np.random` and `random`."""
    return [np.random.normal.__self__, random.random.__self__]  # type: ignore[attr-defined]


class NoRandomDraws(ReadObserver):
    """A context manager that raises on exit if a generator that the function has read has changed its state.

    With `checks_writes`, it also raises if a small outer plain array has changed, since that write happened once where
    the user expects one for each run.
    """

    def __init__(self, roots: Iterable[Any], transform: str, *, checks_writes: bool = True) -> None:
        self._transform, self._checks_writes = transform, checks_writes
        self._arrays: list[tuple[np.ndarray, bytes]] = []
        self._states: dict[Any, Any] = {}
        self._reseeded: set[Any] = set()
        super().__init__([*(roots := list(roots)), *tree.leaves(roots)])

    @override
    def on_outer(self, x: Any, is_foreign: bool) -> None:
        kind = type(x)
        if issubclass(kind, GENERATORS):
            self.watch(x)
        elif kind is np.ndarray:
            if self._checks_writes and not is_foreign and x.nbytes <= _LARGEST_CHECKED:
                self._arrays.append((x, x.tobytes()))
        elif kind is FunctionType and str(x.__module__).startswith(("scipy", "pandas")):
            self.watch(_shared_generators()[0])  # they draw from it with no hook, unless they are given another

    def watch(self, generator: Any) -> None:
        if type(generator) is not random.SystemRandom and generator not in self._reseeded:
            self._states.setdefault(generator, _state(generator))

    def error(self) -> Exception:
        return UnsupportedError(
            f"the function draws random numbers under {self._transform}, which runs it once and would use that one "
            "draw every time. Draw the numbers outside, and pass them as an argument"
        )

    def check_and_forget(self, generator: Any) -> None:
        self._reseeded.add(generator)
        if generator in self._states and self._states.pop(generator) != _state(generator):
            raise self.error()

    def expect_no_draws(self, generator: Any) -> None:
        """`generator` has just been seeded from the system's entropy."""
        self._reseeded.discard(generator)
        self.watch(generator)

    @override
    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        super().__exit__(kind, error, traceback)
        for generator in list(self._states) if error is None else ():
            self.check_and_forget(generator)
        if error is None and any(x.tobytes() != before for x, before in self._arrays):
            raise outer_write(self._transform)


def seeding(f: Any) -> Callable[..., Any]:
    """Wrap a function that creates or seeds a generator. Draws after an explicit seed are constants, and allowed.

    Without a seed, every active `NoRandomDraws` checks the generator.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        owner, seeds, reseeds = getattr(f, "__self__", None), args, f.__name__ == "seed"
        if reseeds and not isinstance(owner, GENERATORS):
            is_method = args and isinstance(args[0], GENERATORS)
            owner, seeds = (args[0], args[1:]) if is_method else (_shared_generators()[0], args)
        refusals = [observer for observer in observers.get() if isinstance(observer, NoRandomDraws)]
        for refusal in refusals if reseeds else ():
            refusal.check_and_forget(owner)
        result = f(*args, **kwargs)
        if all(seed is None for seed in (*seeds, *kwargs.values())):
            for refusal in refusals:
                if f is np.random.SeedSequence:
                    raise refusal.error()
                refusal.expect_no_draws(owner if reseeds else result)
        return result

    return call
