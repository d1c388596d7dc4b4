"""Refuses random draws in a function that is traced once but runs many times, since every run would repeat them."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from types import FunctionType, ModuleType, TracebackType
from typing import Any

import numpy as np
from typing_extensions import override

from fad.array.views import outer_write
from fad.capture.analysis.reachability import Reachability
from fad.core.errors import UnsupportedError

_GENERATORS = (
    np.random.Generator,
    np.random.RandomState,
    np.random.BitGenerator,
    np.random.SeedSequence,
    random.Random,
)

_LARGEST_CHECKED = 1 << 16  # bytes; copying a larger array could take longer than the transform does

_refusing: ContextVar[tuple[NoRandomDraws, ...]] = ContextVar("refusing", default=())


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


class NoRandomDraws(Reachability):
    """A context manager that raises on exit if a generator that is reachable from `roots` has changed its state.

    With `seals`, it also raises if a small reachable plain array has changed, since that write happened once where the
    user expects one for each run.
    """

    def __init__(self, roots: Iterable[Any], transform: str, *, seals: bool = True) -> None:
        self._transform, self._checks_arrays = transform, seals
        self._arrays: list[tuple[np.ndarray, bytes]] = []
        self._states: dict[Any, Any] = {}
        self._meets_library = False
        super().__init__(roots)
        # The shared generators' states take longer to read than a small vmap takes to run.
        if self._meets_library or not {"random", "scipy", "rvs", "sample"}.isdisjoint(self._attributes):
            self._states |= {generator: _state(generator) for generator in _shared_generators()}

    @override
    def found(self, x: Any) -> None:
        kind = type(x)
        module = x.__name__ if kind is ModuleType else x.__module__ if kind is FunctionType else kind.__module__
        self._meets_library |= str(module).startswith(("random", "numpy.random", "scipy", "pandas"))
        if issubclass(kind, _GENERATORS) and kind is not random.SystemRandom:
            self._states[x] = _state(x)
        elif kind is np.ndarray and self._checks_arrays and not self._steps and x.nbytes <= _LARGEST_CHECKED:
            self._arrays.append((x, x.tobytes()))

    def error(self) -> Exception:
        return UnsupportedError(
            f"the function draws random numbers under {self._transform}, which runs it once and would use that one "
            "draw every time. Draw the numbers outside, and pass them as an argument"
        )

    def check_and_forget(self, generator: Any) -> None:
        if generator in self._states and self._states.pop(generator) != _state(generator):
            raise self.error()

    def __enter__(self) -> None:
        self._token = _refusing.set((*_refusing.get(), self))

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        _refusing.reset(self._token)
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
        if reseeds and not isinstance(owner, _GENERATORS):
            is_method = args and isinstance(args[0], _GENERATORS)
            owner, seeds = (args[0], args[1:]) if is_method else (_shared_generators()[0], args)
        for refusal in _refusing.get() if reseeds else ():
            refusal.check_and_forget(owner)
        result = f(*args, **kwargs)
        if all(seed is None for seed in (*seeds, *kwargs.values())):
            for refusal in _refusing.get():
                if f is np.random.SeedSequence:
                    raise refusal.error()
                refusal.found(owner if reseeds else result)
        return result

    return call
