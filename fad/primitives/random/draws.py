"""`draw`: one call of a generator's method, from a state to the next state and the numbers.

A draw finds its generator's state in the innermost scope (see `fad.core.state`), under the generator's `Stream`, and
leaves the next state there: `draw_from` is those three steps. The generator itself is read when the outermost scope
starts to run, and set when it has finished. In between, the state is an array like any other. So draws keep their order
and are never merged or hoisted, and a reverse pass that runs a draw again gets the same numbers.

NumPy's own code computes every draw, so the numbers are NumPy's. The LLVM back end calls it by address.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from typing_extensions import override

from fad.core import state
from fad.core.arrays import Array
from fad.core.errors import GuardFailed, UnsupportedError
from fad.core.ir import Type
from fad.core.primitive import Flags, Primitive
from fad.core.state import Cell, State
from fad.primitives.elementwise import stop_gradient
from fad.primitives.movement import Shape, padded_batch, with_batch_axis
from fad.primitives.random.engines import WORD, Engine, bits_of, engine_of
from fad.primitives.rules import Unmapped


class Sampler(NamedTuple):
    """A call of a generator's `method`, or of a function that takes the generator first.

    The operands are its keyword arguments `names`, and the `options` are its others. One that `broadcasts` takes a
    `size`, and draws each element for the parameters at that position.
    """

    method: str | Callable[..., Any]
    names: tuple[str, ...] = ()
    options: tuple[tuple[str, Any], ...] = ()
    broadcasts: bool = True

    def call(self, generator: Any, operands: Sequence[Any], shape: Shape) -> Any:
        keywords = dict(self.options) | dict(zip(self.names, operands, strict=True))
        if self.broadcasts:
            keywords["size"] = shape
        if isinstance(self.method, str):
            return getattr(generator, self.method)(**keywords)
        return self.method(generator, **keywords)

    def __repr__(self) -> str:
        return self.method if isinstance(self.method, str) else getattr(self.method, "__name__", "rvs")


def _draw(
    states: np.ndarray, _: Any, *operands: Any, engine: Engine, sampler: Sampler, result: Type, repeats: int
) -> list[Any]:
    generator, axes = engine.scratch(), states.ndim - 1
    if not axes + repeats:
        engine.load(generator, states)
        numbers = np.asarray(sampler.call(generator, operands, result.shape), result.dtype).reshape(result.shape)
        return [engine.words(generator), numbers[()]]
    if sampler.broadcasts:
        operands = tuple([np.broadcast_to(x, result.shape) if x.shape else x for x in operands])
    following, numbers = np.empty_like(states), np.empty(*result)
    for stream in np.ndindex(states.shape[:-1]):
        engine.load(generator, states[stream])
        for repeat in np.ndindex(result.shape[axes : axes + repeats]):
            given = [x[stream + repeat] if x.shape else x for x in operands]
            numbers[stream + repeat] = sampler.call(generator, given, result.shape[axes + repeats :])
        following[stream] = engine.words(generator)
    return [following, numbers]


def _batch(size: int, mapped: Flags, states: Array, member: Array, *operands: Array, **params: Any) -> list[Any]:
    """Members that share a state draw one after another. Otherwise each draws from a state of its own."""
    sampler, result, is_shared = params["sampler"], params["result"], mapped[1]
    if is_shared and len(states.shape) > 1:
        raise diverged()
    operands = tuple(
        (padded_batch(x, result.ndim) if m else x) if sampler.broadcasts else with_batch_axis(x, size, m)
        for x, m in zip(operands, mapped[2:], strict=True)
    )
    params["result"] = Type((size, *result.shape), result.dtype)
    if not is_shared:
        return draw(with_batch_axis(states, size, mapped[0]), member, *operands, **params)
    params["repeats"] += not sampler.broadcasts
    states, numbers = draw(states, np.any(member), *operands, **params)
    return [Unmapped(states), numbers]


def diverged() -> UnsupportedError:
    return UnsupportedError(
        "under vmap, the members take different paths through a recorded program that draws random numbers or calls "
        "back. Apply vmap to the function itself"
    )


draw: Primitive = Primitive("draw", _draw, lambda states, *_, result, **params: [states, result], _batch, multiple=True)
"""`draw(states, member, *operands, engine=, sampler=, result=, repeats=)` gives the next states and the numbers.

The leading axes of `states` lead the `result` too. Its next `repeats` axes are successive calls of a sampler that does
not broadcast, whose operands have all those axes. A draw has no derivative of its own: see `derivatives`.
"""


def random_words(generator: Any, size: Shape) -> np.ndarray:
    return np.random.Generator(bits_of(generator)).integers(2**64, size=size, dtype=WORD)


def fresh_state(engine: Engine, source: Engine, given: State) -> tuple[Array, Array]:
    """Draw a state for `engine` from the state of `source`. Gives the next state of that, and the new one."""
    blank, mask = engine.blank
    params = {"engine": source, "sampler": Sampler(random_words), "result": engine.type, "repeats": 0}
    following, words = draw(*given, **params)
    return following, np.bitwise_or(np.bitwise_and(words, mask), blank)


class Stream(Cell):
    """The state of a generator that has an `Engine`. Generators that share their bit generator have equal streams."""

    def __init__(self, generator: Any) -> None:
        self.generator, self.bits, engine = generator, bits_of(generator), engine_of(generator)
        assert engine is not None
        self.engine, self.type = engine, engine.type

    @override
    def peek(self) -> np.ndarray:
        if bits_of(self.generator) is not self.bits:  # np.random.set_bit_generator has replaced it
            raise GuardFailed
        return self.engine.words(self.generator)

    @override
    def set(self, value: np.ndarray) -> None:
        self.engine.load(self.generator, value)

    @override
    def split(self, state: State) -> tuple[Array, Array]:
        return fresh_state(self.engine, self.engine, state)

    @override
    def __eq__(self, other: object) -> bool:
        return type(other) is Stream and other.bits is self.bits

    @override
    def __hash__(self) -> int:
        return id(self.bits)

    def __repr__(self) -> str:
        return repr(self.engine)

    def __reduce__(self) -> tuple[Any, ...]:
        return Stream, (self.generator,)


def draw_from(generator: Any, sampler: Sampler, operands: Sequence[Array], result: Type) -> Array:
    """The next numbers of a generator, which have no derivative."""
    stream = Stream(generator)
    params = {"engine": stream.engine, "sampler": sampler, "result": result, "repeats": 0}
    following, numbers = draw(*state.read(stream), *map(stop_gradient, operands), **params)
    state.write(stream, following)
    return numbers


def _seeded(seeds: Any, *, engine: Engine, old_seeding: bool, axes: int) -> np.ndarray:
    states = np.empty((*seeds.shape[:axes], *engine.type.shape), WORD)
    make: Any = np.random.RandomState if old_seeding else engine.new
    for index in np.ndindex(seeds.shape[:axes]):
        seed = seeds[index]
        states[index] = engine.words(make(seed if seed.shape else int(seed)))
    return states


seeded: Primitive = Primitive(
    "seeded",
    _seeded,
    lambda seeds, *, engine, old_seeding, axes: Type((*seeds.shape[:axes], *engine.type.shape), WORD),
    lambda size, mapped, seeds, *, axes, **params: seeded(seeds, axes=axes + 1, **params),
)
"""The state that a seed gives, for each position along the leading `axes`. `RandomState` has an `old_seeding`."""
