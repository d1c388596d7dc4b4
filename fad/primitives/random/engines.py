"""The state of a NumPy generator as an array of 64-bit words, laid out as NumPy's own C code reads it.

Each of NumPy's bit generators keeps its state at the end of its Python object, from `ctypes.state_address` on. The
words are a copy of that memory, with zeros for the pointers into it. A `RandomState` adds two words for the normal
draw that it keeps in reserve. No field is assumed: the layout is found, and checked against the public `state`, when a
class is first used. A class that fails the check has no `Engine`, and its draws are not traced.
"""

from __future__ import annotations

import ctypes
import functools
import threading
from typing import Any

import numpy as np

from fad.core.ir import Type
from fad.process.locks import cached_attribute

WORD = np.dtype(np.uint64)

_RANDOM_FIELDS: dict[type, tuple[str, Any]] = {
    np.random.PCG64: ("state", 2**128 - 1),
    np.random.PCG64DXSM: ("state", 2**128 - 1),
    np.random.MT19937: ("key", np.full(624, 2**32 - 1, np.uint32)),
    np.random.SFC64: ("state", np.full(4, 2**64 - 1, np.uint64)),
    np.random.Philox: ("key", np.full(2, 2**64 - 1, np.uint64)),
}
"""For each bit generator, the field of its state in which any bits start a good stream, with all of them set."""

_RESERVE_BYTES = 16  # an int that says whether there is a draw in reserve, padding, and that double


def bits_of(generator: Any) -> Any:
    """The bit generator behind a `Generator` or a `RandomState`, or the bit generator itself."""
    if isinstance(generator, np.random.RandomState):
        return generator._bit_generator
    return getattr(generator, "bit_generator", generator)


def _same(a: Any, b: Any) -> bool:
    return all(_same(a[name], b[name]) for name in a) if type(a) is dict else bool(np.array_equal(a, b))


class Engine:
    """A class of bit generator, as a `Generator` uses it or, if `legacy`, a `RandomState`."""

    def __init__(self, kind: type, legacy: bool) -> None:
        self.kind, self.legacy, self._scratch = kind, legacy, threading.local()
        sample = kind(1)
        self.offset = sample.ctypes.state_address - id(sample)
        self._nbytes = kind.__basicsize__ - self.offset
        if not 0 < self.offset < kind.__basicsize__ or self.offset % 8 or self._nbytes % 8:
            raise LookupError
        start = id(sample) + self.offset
        words = np.frombuffer(ctypes.string_at(start, self._nbytes), WORD).tolist()
        self.pointers = {i: word - start for i, word in enumerate(words) if start <= word < start + self._nbytes}
        """For each word that is a pointer, the offset in bytes of its target from the first word."""
        self._reserve = self._find_reserve() if legacy else 0
        self.type = Type(((self._nbytes + legacy * _RESERVE_BYTES) // 8,), WORD)
        self._check()

    def _find_reserve(self) -> int:
        sample = np.random.RandomState(self.kind(1))
        sample.standard_normal()
        held = np.array([1], np.intc).tobytes().ljust(8, b"\0") + np.float64(sample.get_state(False)["gauss"]).tobytes()
        if (offset := ctypes.string_at(id(sample), np.random.RandomState.__basicsize__).find(held)) < 0:
            raise LookupError
        return offset

    def _check(self) -> None:
        """Equal states must have equal words, which rules out other pointers, before any words are written."""
        first, twin, other = self.new(1), self.new(1), self.new(2)
        if not np.array_equal(self.words(first), self.words(twin)):
            raise LookupError
        first.standard_normal()
        self.load(other, self.words(first))
        if not _same(bits_of(first).state, bits_of(other).state) or first.standard_normal() != other.standard_normal():
            raise LookupError

    def new(self, seed: Any) -> Any:
        return (np.random.RandomState if self.legacy else np.random.Generator)(self.kind(seed))

    def words(self, generator: Any) -> np.ndarray:
        data = bytearray(ctypes.string_at(id(bits_of(generator)) + self.offset, self._nbytes))
        if self.legacy:
            data += ctypes.string_at(id(generator) + self._reserve, _RESERVE_BYTES)
        words = np.frombuffer(data, WORD)
        for i in self.pointers:
            words[i] = 0
        return words

    def load(self, generator: Any, words: np.ndarray) -> None:
        """Give a generator this state."""
        start, words = id(bits_of(generator)) + self.offset, np.array(words, WORD).reshape(self.type.shape)
        for i, target in self.pointers.items():
            words[i] = start + target
        data = words.tobytes()
        ctypes.memmove(start, data, self._nbytes)
        if self.legacy:
            ctypes.memmove(id(generator) + self._reserve, data[self._nbytes :], _RESERVE_BYTES)

    def scratch(self) -> Any:
        """A generator of this thread's, whose state means nothing."""
        if not hasattr(self._scratch, "generator"):
            self._scratch.generator = self.new(0)
        return self._scratch.generator

    @cached_attribute
    def blank(self) -> tuple[np.ndarray, np.ndarray]:
        """A state whose random field is zero, and the mask of that field's bits."""
        generator, (name, ones), found = self.new(0), _RANDOM_FIELDS[self.kind], []
        for field in (ones * 0, ones):
            state = bits_of(generator).state
            state["state"][name] = field
            bits_of(generator).state = state
            found.append(self.words(generator))
        return found[0], found[0] ^ found[1]

    def __repr__(self) -> str:
        return f"RandomState({self.kind.__name__})" if self.legacy else self.kind.__name__

    def __reduce__(self) -> tuple[Any, ...]:
        return engine_for, (self.kind, self.legacy)


@functools.cache
def engine_for(kind: type, legacy: bool) -> Engine | None:
    try:
        return Engine(kind, legacy) if kind in _RANDOM_FIELDS else None
    except LookupError:
        return None


def engine_of(generator: Any) -> Engine | None:
    """The engine of a `Generator`, a `RandomState` or a bit generator; `None` for any other object."""
    if not issubclass(type(generator), np.random.Generator | np.random.RandomState | np.random.BitGenerator):
        return None
    kind: Any = type(bits_of(generator))
    return engine_for(kind, isinstance(generator, np.random.RandomState))
