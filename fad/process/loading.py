"""Runs each of fad's modules under `first_use`, however its import began.

Python locks each module on its own. If one thread ran `import fad.optim` while another was loading `fad.jit`, they
would reach the modules that both need in different orders, and Python would report a deadlock or return half a module.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from fad.process.locks import first_use


class _LockingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        with first_use:
            super().exec_module(module)


class _LockingFinder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name.startswith("fad.") else None
        if spec is not None and type(spec.loader) is SourceFileLoader:
            spec.loader = _LockingLoader(name, spec.loader.path)
        return spec


def import_one_thread_at_a_time() -> None:
    """Install the finder just ahead of Python's own, so that other import hooks still come first."""
    if PathFinder in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _LockingFinder())
