"""The transforms: each an interpreter of primitives on flat lists, under a thin wrapper for pytrees."""

import fad.numpy  # noqa: F401 (rules are written in NumPy, so tracing them needs its twins)
from fad.core.allocator import keep_freed_memory

keep_freed_memory()
