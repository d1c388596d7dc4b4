"""The transforms. Each is an interpreter of primitives on flat lists, under a thin wrapper for pytrees."""

from fad.process.allocator import keep_freed_memory
from fad.transforms.control import cond, scan_rules, state, while_loop

__all__ = ["cond", "scan_rules", "state", "while_loop"]  # importing these attaches the rules of the control primitives

keep_freed_memory()
