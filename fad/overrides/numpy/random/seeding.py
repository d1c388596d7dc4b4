"""Making, seeding and copying generators inside a traced function.

With a plain seed, the generator's draws are constants for as long as it stays in that function. With a traced seed, or
none, its state is computed each time that the program runs.
"""

from __future__ import annotations

import copy
import functools
import os
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence
from typing_extensions import override

from fad.array.operands import operand, unsupported
from fad.capture.runtime.placeholders import deep_copy, unwrapped
from fad.capture.runtime.random import (
    global_generator,
    is_traced_generator,
    refuse_state_access,
    seed_policy,
    seeded_by_entropy,
    seeding,
)
from fad.capture.runtime.reporting import REPORTS
from fad.core import state
from fad.core.overrides import intercepts
from fad.core.state import TracedScope, current_scope
from fad.core.tracing import concrete, strip_constant
from fad.overrides.numpy.random.methods import is_legacy, is_traced, reads_arguments
from fad.primitives.random.draws import Stream, fresh_state, seeded
from fad.primitives.random.engines import bits_of, engine_of

_entropy = np.random.default_rng()
"""Stands for the system's entropy in programs. Like any other generator's, its draws can be run again."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(_entropy.bit_generator, "state", np.random.PCG64().state))


class _TracedSeed(ISpawnableSeedSequence):
    """Takes the place of a seed that is not known yet."""

    @override
    def spawn(self, n_children: int) -> Any:
        raise unsupported("spawn from a generator whose seed is traced or absent", "Seed each child with [seed, i]")

    @override
    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> np.ndarray:
        return np.ones(n_words, dtype)


def _is_computed(seed: Any) -> bool:
    """Whether the state is to be computed each time that the program runs."""
    if not is_traced(seed) or (policy := seed_policy.get()) is None:
        return seed is None or is_traced(seed)
    policy.was_traced = True
    return not policy.by_value


def _set_traced_state(scope: TracedScope, generator: Any, seed: Any) -> None:
    stream = Stream(generator)
    if seed is None:
        seeded_by_entropy(generator)
        source = Stream(_entropy)
        following, value = fresh_state(stream.engine, source.engine, state.read(source))
        state.write(source, following)
    else:
        if (seed := operand(seed)).dtype.kind not in "biu":
            raise TypeError(f"a seed must be an int or a sequence of ints, but is of {seed.dtype}")
        value = seeded(seed, engine=stream.engine, old_seeding=is_legacy(generator), axes=0)
    scope.write(stream, value)


def _with_values(seed: Any) -> Any:
    """Where no state can be traced, a seed is taken by its value, under a guard."""
    return unwrapped(seed, strip_constant) if not is_traced(seed) else concrete(operand(seed)).tolist()


def _make(f: Any, /, seed: Any = None, *args: Any, **kwargs: Any) -> Any:
    scope = current_scope()
    if isinstance(seed, np.random.Generator | np.random.RandomState | np.random.BitGenerator):
        return f(seed, *args, **kwargs)
    if isinstance(scope, TracedScope) and not args and not kwargs and _is_computed(seed):
        unknown: Any = _TracedSeed()
        generator = f(np.random.MT19937(unknown) if f is np.random.RandomState else unknown)
        if engine_of(generator) is not None:
            scope.made(Stream(generator))
            _set_traced_state(scope, generator, seed)
            return generator
    generator = seeding(f)(_with_values(seed), *args, **kwargs)
    if isinstance(scope, TracedScope) and engine_of(generator) is not None:
        scope.made(Stream(generator))
    return generator


@intercepts(np.random.RandomState.seed)
def _reseed(generator: Any, /, seed: Any = None) -> None:
    scope = current_scope()
    if isinstance(scope, TracedScope) and type(bits_of(generator)) is np.random.MT19937 and engine_of(generator):
        is_traced_generator(generator)  # so that its scope knows it, if it was made with no hook
        scope.reset(Stream(generator))
        if _is_computed(seed):
            return _set_traced_state(scope, generator, seed)
    else:
        refuse_state_access(generator)
    return seeding(np.random.RandomState.seed)(generator, _with_values(seed))


@intercepts(np.random.seed)
def _reseed_global(seed: Any = None) -> None:
    if type(bits_of(global_generator())) is np.random.MT19937:
        return _reseed(global_generator(), seed)
    refuse_state_access(global_generator())
    return seeding(np.random.seed)(_with_values(seed))


@intercepts(np.random.SeedSequence)
def _seed_sequence(entropy: Any = None, **options: Any) -> Any:
    return seeding(np.random.SeedSequence)(
        _with_values(entropy), **{key: _with_values(x) for key, x in options.items()}
    )


@intercepts(copy.deepcopy)
def _deep_copy(x: Any, memo: Any = None) -> Any:
    return deep_copy(x, memo, _carry_states)


def _carry_states(memo: dict[int, Any]) -> None:
    """The copy of a generator whose state is traced starts from that state."""
    if not isinstance(scope := current_scope(), TracedScope):
        return
    originals = [part for part in memo.get(id(memo), ()) if engine_of(part) is not None]
    for original in sorted(originals, key=is_legacy, reverse=True):
        if (stream := Stream(memo[id(original)])) not in scope.own:
            is_traced_state = is_traced_generator(original)
            scope.made(stream)
            if is_traced_state:
                scope.write(stream, (given := scope.read(Stream(original))).value)
                scope.states[stream] = given


def _on_plain_state(method: Any, generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    refuse_state_access(generator)
    return method(generator, *args, **kwargs)


_BIT_GENERATORS = np.random.MT19937, np.random.PCG64, np.random.PCG64DXSM, np.random.Philox, np.random.SFC64
for _maker in (np.random.default_rng, np.random.RandomState, *_BIT_GENERATORS):
    intercepts(_maker)(functools.partial(_make, _maker))
for _kind in (np.random.RandomState, *_BIT_GENERATORS):
    for _name in ("get_state", "set_state", "jumped", "advance"):
        if (_method := getattr(_kind, _name, None)) is not None:
            intercepts(_method)(functools.partial(_on_plain_state, _method))
REPORTS.update(dict.fromkeys([np.random.seed, np.random.RandomState.seed, np.random.default_rng], reads_arguments))
