"""Which draws must be traced, and the refusal of those that cannot be.

A function under `jit`, `vmap` or a loop runs once in place of many times. Hooked code draws from NumPy's generators
through `fad.primitives.random`, which leaves the generator itself alone. So if one changes while the function runs,
something has drawn from it unseen, and every run would repeat that draw.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from types import FunctionType, TracebackType
from typing import Any, Self

import numpy as np
from typing_extensions import override

from fad.array.views import outer_write
from fad.capture.analysis.observer import ReadObserver, observers
from fad.capture.analysis.outer_state import GENERATORS
from fad.core import tree
from fad.core.errors import UnsupportedError
from fad.core.state import DIRECT, TracedScope, current_scope, enclosing_scopes, untraced_draw
from fad.primitives.random.draws import Stream
from fad.primitives.random.engines import bits_of, engine_of

_LARGEST_CHECKED = 1 << 16  # bytes; copying a larger array could take longer than the transform does


class SeedPolicy:
    """Whether one jitted function's traced seeds give traced states, or are taken by their values under guards.

    By value it is traced for each seed, but its draws are plain, so any code may make them or use them.
    """

    by_value = was_traced = False


seed_policy: ContextVar[SeedPolicy | None] = ContextVar("seed_policy", default=None)


def _comparable(state: Any) -> Any:
    if type(state) is dict:
        return [_comparable(part) for part in state.values()]
    return state.tobytes() if type(state) is np.ndarray else state


def _state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.SeedSequence):
        return generator.n_children_spawned
    bits, engine = bits_of(generator), engine_of(generator)
    state = _comparable(bits.state if engine is None else engine.words(generator))
    return state, getattr(bits.seed_seq, "n_children_spawned", 0)


def global_generator() -> Any:
    """The `RandomState` behind the functions of `np.random`."""
    return np.random.normal.__self__  # type: ignore[attr-defined]


class NoUntracedDraws(ReadObserver):
    """A context manager that raises on exit if a generator that the function has read has changed its state.

    Enter it inside the function's trace, with the function and all its arguments as `roots`. With `checks_writes`, it
    also raises if a small outer plain array has changed, since that write happened once where the user expects one
    for each run.
    """

    def __init__(self, roots: Iterable[Any], transform: str, *, checks_writes: bool = True) -> None:
        self._transform, self._checks_writes = transform, checks_writes
        self._arrays: list[tuple[np.ndarray, bytes]] = []
        self._states: dict[Any, Any] = {}
        self._reseeded: set[Any] = set()
        self.outer_bits: set[Any] = set()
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
            self.watch(global_generator())  # they draw from it with no hook, unless they are given another

    @override
    def attribute(self, x: Any, name: str) -> None:
        if name == "state" and issubclass(type(x), np.random.BitGenerator):
            refuse_state_access(x)
        super().attribute(x, name)

    def watch(self, generator: Any) -> None:
        if type(generator) is not random.SystemRandom and generator not in self._reseeded:
            self._states.setdefault(generator, _state(generator))
            self.outer_bits.add(bits_of(generator))

    def error(self) -> Exception:
        return untraced_draw(self._transform)

    def check_and_forget(self, generator: Any) -> None:
        self._reseeded.add(generator)
        self.outer_bits.discard(bits_of(generator))
        if generator in self._states and self._states.pop(generator) != _state(generator):
            raise self.error()

    def expect_no_draws(self, generator: Any) -> None:
        """`generator` has just been seeded from the system's entropy."""
        self._reseeded.discard(generator)
        self.watch(generator)

    @override
    def __enter__(self) -> Self:
        self.scope = current_scope()
        return super().__enter__()

    @override
    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        super().__exit__(kind, error, traceback)
        del self.scope
        for generator in list(self._states) if error is None else ():
            self.check_and_forget(generator)
        if error is None and any(x.tobytes() != before for x, before in self._arrays):
            raise outer_write(self._transform)


class NoRandomDraws(NoUntracedDraws):
    """For a function that fad runs as often as it sees fit, such as a solver's. Traced draws are refused too."""

    @override
    def error(self) -> Exception:
        return random_function(self._transform)


def random_function(transform: str) -> UnsupportedError:
    return UnsupportedError(
        f"the function draws random numbers under {transform}, which may run it any number of times, and needs the "
        "same results each time. Draw the numbers outside, and pass them as an argument"
    )


def _watchers() -> list[NoUntracedDraws]:
    """Outermost first."""
    return [observer for observer in observers.get() if isinstance(observer, NoUntracedDraws)]


def seeded_by_entropy(generator: Any) -> None:
    """A function that must give the same results each time may not draw from this generator, although it made it."""
    for watcher in _watchers():
        if isinstance(watcher, NoRandomDraws):
            watcher.expect_no_draws(generator)


def _find_maker(stream: Stream, scopes: list[TracedScope]) -> None:
    """Tell its scope of a generator that was made with no hook. It is the innermost one that it is not outer to."""
    if stream.generator is global_generator() or any(stream in s.own or stream in s.states for s in scopes):
        return
    maker = None
    for watcher in _watchers():
        if stream.bits in watcher.outer_bits or watcher.is_outer(stream.generator):
            break
        maker = watcher.scope if isinstance(watcher.scope, TracedScope) else maker
    if maker is None:
        return
    state = _state(stream.bits)[0]
    originals = {bits for watcher in _watchers() for bits in watcher.outer_bits}
    for original in originals | {cell.bits for s in scopes for cell in s.states if type(cell) is Stream}:
        if engine_of(original) is not None and _state(original)[0] == state:
            raise _traced_state()  # a copy, as by pickle, of what the generator held before the function ran
    maker.made(stream)


def is_traced_generator(generator: Any) -> bool:
    """Whether a draw must go through the generator's traced state. If not, the generator itself is up to date."""
    scopes = enclosing_scopes()
    traced = [scope for scope in scopes if isinstance(scope, TracedScope)]
    if not traced or engine_of(generator) is None:
        return False
    stream = Stream(generator)
    if any(stream in scope.lost for scope in traced):
        raise UnsupportedError(
            "this generator was made inside a loop, a branch, a checkpoint or vmap, and its state ended there. Make it "
            "outside, and let the inner function close over it"
        )
    _find_maker(stream, traced)
    if traced[0].is_plain(stream):
        return False
    for watcher in _watchers():
        if isinstance(watcher, NoRandomDraws) and stream.bits in watcher.outer_bits:
            raise watcher.error()
    for scope in scopes:
        if scope is DIRECT:  # its program may be run several times, as a sparse Jacobian's is
            raise random_function("this transform")
        if isinstance(scope, TracedScope) and stream in scope.own:
            break
    return True


def refuse_state_access(generator: Any) -> None:
    if is_traced_generator(generator):
        raise _traced_state()


def _traced_state() -> UnsupportedError:
    return UnsupportedError(
        "the state of a generator is traced here, so Python cannot read or set it. Do that outside, copy the generator "
        "with copy.deepcopy, or seed a new one inside the function"
    )


def seeding(f: Any) -> Callable[..., Any]:
    """Wrap a function that creates or seeds a generator. Draws after an explicit seed are constants, and allowed.

    Without a seed, every active `NoUntracedDraws` checks the generator.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        owner, seeds, reseeds = getattr(f, "__self__", None), args, f.__name__ == "seed"
        if reseeds and not isinstance(owner, GENERATORS):
            is_method = args and isinstance(args[0], GENERATORS)
            owner, seeds = (args[0], args[1:]) if is_method else (global_generator(), args)
        for watcher in _watchers() if reseeds else ():
            watcher.check_and_forget(owner)
        result = f(*args, **kwargs)
        if all(seed is None for seed in (*seeds, *kwargs.values())):
            for watcher in _watchers():
                if f is np.random.SeedSequence:
                    raise watcher.error()
                watcher.expect_no_draws(owner if reseeds else result)
        return result

    return call
