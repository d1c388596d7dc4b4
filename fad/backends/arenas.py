"""The memory for temporaries, which compiled functions share.

An arena is one block that holds all the temporaries of one running call. It is kept between calls, because fresh
memory costs page faults. `jit` compiles a function once for each shape, so an arena for each would add up. Instead a
call takes an arena from a pool, and returns it when it ends. Arenas are pooled by size, within a factor of two, and a
pool is freed with the last function that uses it.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from fad.process.locks import first_use

ALIGNMENT = 64  # a cache line
_WORTH_SHARING = 1 << 14  # bytes; with a smaller arena, the pool would be a noticeable part of a call's time

Frame = TypeVar("Frame")
"""What a back end derives from an arena in order to run in it, such as views of its parts."""


def new_arena(nbytes: int) -> np.ndarray:
    memory = np.empty(nbytes + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:nbytes]


def idle_frames(nbytes: int, make: Callable[[np.ndarray], Frame]) -> list[Frame] | SharedFrames[Frame]:
    """Where a compiled function gets a frame with `pop`, and returns it with `append`. Both are thread-safe.

    `make` makes a frame from an arena of at least `nbytes`. A small arena is not shared, and its frames are kept in a
    plain list: when that is empty, the caller makes a frame from a `new_arena`.
    """
    return SharedFrames(nbytes, make) if nbytes > _WORTH_SHARING else []


class _Arena:
    """A frame refers to `memory` only, so that it does not keep this object, its weak key, alive."""

    def __init__(self, nbytes: int) -> None:
        self.memory = new_arena(nbytes)


class _Pool(list[_Arena]):
    """The idle arenas of one range of sizes. Unlike a plain list, it can be referred to weakly."""


_pools: weakref.WeakValueDictionary[int, _Pool] = weakref.WeakValueDictionary()


class SharedFrames(Generic[Frame]):
    """One function's frames: one for each arena of the pool that it has run in."""

    def __init__(self, nbytes: int, make: Callable[[np.ndarray], Frame]) -> None:
        self._nbytes, self._make = nbytes, make
        with first_use:
            self._pool = _pools.setdefault(nbytes.bit_length(), _Pool())
        self._frames: weakref.WeakKeyDictionary[_Arena, Frame] = weakref.WeakKeyDictionary()
        self._in_use: dict[int, _Arena] = {}  # by the id of the frame

    def pop(self) -> Frame:
        try:
            arena = self._pool.pop()  # atomic, so each call has its arena to itself
        except IndexError:
            arena = None
        frame = None if arena is None else self._frames.get(arena)
        if arena is None or len(arena.memory) < self._nbytes:  # one that is too small is freed, with all its frames
            arena = _Arena(self._nbytes)
        if frame is None:
            frame = self._frames[arena] = self._make(arena.memory)
        self._in_use[id(frame)] = arena
        return frame

    def append(self, frame: Frame) -> None:
        self._pool.append(self._in_use.pop(id(frame)))
