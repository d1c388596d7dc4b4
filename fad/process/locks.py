"""fad's one lock, and what makes `os.fork` safe while another thread is inside fad.

A child has only the thread that forked it, so it could never finish what another thread had begun, nor take a lock
that it held. A fork therefore waits until no other thread holds `first_use` or is importing a library. That covers the
imports that NumPy or the standard library do lazily too, so an import inside a function needs no lock to be safe.
"""

from __future__ import annotations

# Fork handlers run in reverse order of registration. The one of `logging` takes a lock that importing SciPy or wgpu
# needs, so it must be registered first: ours could otherwise wait for an import that waits for that lock.
import logging  # noqa: F401
import os
import threading
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from fad.process.imports import abandon_imports_of_other_threads, imported_by_other_threads, waits_for_this_thread

T = TypeVar("T")

_POLL_SECONDS = 0.01
_IMPORT_SECONDS = 60  # after this a fork stops waiting for imports, and the child starts them again


class _FirstUseLock:
    """A re-entrant lock that cannot deadlock with Python's import locks.

    Its holder may import a module that another thread is already importing, and that module may need this lock. The
    other thread then goes ahead without it, as if the holder had done the import: the holder cannot run meanwhile.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._holder: int | None = None  # the thread that acquired it last

    def __enter__(self) -> None:
        timeout = 0.0
        while not self._lock.acquire(timeout=timeout):
            if waits_for_this_thread(self._holder):
                return
            timeout = _POLL_SECONDS
        self._holder = threading.get_ident()

    def __exit__(self, *exception: object) -> None:
        if self._holder == threading.get_ident():
            self._lock.release()

    def _before_fork(self) -> None:
        deadline = time.monotonic() + _IMPORT_SECONDS
        self.__enter__()
        while not all(map(waits_for_this_thread, imported_by_other_threads().values())) and time.monotonic() < deadline:
            self.__exit__()  # the module that is being imported may need the lock
            time.sleep(_POLL_SECONDS)
            self.__enter__()

    def _after_fork_in_child(self) -> None:
        abandon_imports_of_other_threads()  # such as one that began between the wait and the fork
        if self._holder == threading.get_ident():
            self._lock.release()
        else:
            self._lock = threading.RLock()


first_use = _FirstUseLock()
"""Held while fad loads, compiles or opens something. The function that the user is transforming never runs under it.

Use it wherever a lock is needed. With only one, there is no order of locks to get wrong.
"""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=first_use._before_fork, after_in_parent=first_use.__exit__, after_in_child=first_use._after_fork_in_child
    )


class cached_attribute(Generic[T]):
    """`functools.cached_property` without the lock that it has in Python 3.11, which a forked child may find held.

    Two threads may both compute the value, and then both get the first to be stored.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
