"""Keeping freed arrays' memory for the next ones. A derivative makes many, and a fresh page costs a fault."""

from __future__ import annotations

import ctypes
import sys

_LARGEST_BLOCK = 31 << 20  # glibc adapts to blocks of up to 32 MiB


def keep_freed_memory() -> None:
    """Free one large block, untouched, as any program with such an array would.

    glibc then serves blocks up to that size from its heap, and keeps up to twice as much there when they are freed:
    see M_MMAP_THRESHOLD in mallopt(3). No setting is overridden, and other allocators take no notice.
    """
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        libc.free(ctypes.c_void_p(libc.malloc(ctypes.c_size_t(_LARGEST_BLOCK))))
