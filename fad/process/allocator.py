"""Makes the C allocator keep freed memory. A derivative makes many arrays, and each fresh page costs a page fault."""

from __future__ import annotations

import ctypes
import os
import sys

_LARGEST_BLOCK = 31 << 20  # glibc adapts to blocks of up to 32 MiB


def keep_freed_memory() -> None:
    """Allocate and free one large block without touching it, unless `FAD_KEEP_FREED_MEMORY` is 0.

    glibc then serves blocks up to that size from its heap, and keeps up to twice as much there when they are freed:
    see M_MMAP_THRESHOLD in mallopt(3). Any program that frees such an array has the same effect. No setting is
    overridden, and other allocators take no notice.
    """
    setting = os.environ.get("FAD_KEEP_FREED_MEMORY", "").strip() or "1"
    if setting not in ("0", "1"):
        raise ValueError(f"FAD_KEEP_FREED_MEMORY is {setting!r}; set it to 0 or 1, or unset it")
    if setting == "1" and sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        libc.free(ctypes.c_void_p(libc.malloc(ctypes.c_size_t(_LARGEST_BLOCK))))
