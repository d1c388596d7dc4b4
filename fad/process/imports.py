"""Which threads are in the middle of an import.

Python holds a lock for each module that is being imported. Only private tables of `importlib` show those locks. On a
Python that lacks the tables, no import seems to be under way.
"""

from __future__ import annotations

import sys
import threading
from importlib import _bootstrap

_LIBRARIES = sys.stdlib_module_names | {"fad", "numpy", "scipy", "pandas", "llvmlite", "wgpu"}
"""The packages that a call of fad may import lazily. Importing one runs none of the user's code, so it will end."""


def imported_by_other_threads() -> dict[str, int]:
    """The modules of those libraries that other threads are importing, each with the id of its thread."""
    locks = getattr(_bootstrap, "_module_locks", {}).copy()
    owners = {name: getattr(lock(), "owner", None) for name, lock in locks.items()}
    this = threading.get_ident()
    return {
        name: owner for name, owner in owners.items() if owner not in (None, this) and name.split(".")[0] in _LIBRARIES
    }


def waits_for_this_thread(thread: int | None) -> bool:
    """Whether `thread` is blocked, directly or through other threads, until this one finishes an import."""
    blocked_on = getattr(_bootstrap, "_blocking_on", {})
    owners: set[int | None] = set()
    pending = [thread]
    while pending:
        locks = blocked_on.get(pending.pop()) or []
        for lock in locks if isinstance(locks, list) else [locks]:  # Python 3.11 records a single lock
            if (owner := getattr(lock, "owner", None)) not in owners:
                owners.add(owner)
                pending.append(owner)
    return threading.get_ident() in owners


def abandon_imports_of_other_threads() -> None:
    """In a forked child, where those threads do not exist, undo their imports as Python does after a failed one."""
    for name in imported_by_other_threads():
        del vars(_bootstrap)["_module_locks"][name]
        if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
            del sys.modules[name]
