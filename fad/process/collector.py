"""Pauses Python's cycle collector while a program compiles.

Compiling a long program makes very many objects and hardly any garbage cycles, so the collector searches in vain.
"""

from __future__ import annotations

import contextlib
import gc
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the collector, unless there are other threads: it belongs to the process, and they run the user's code."""
    if not gc.isenabled() or threading.active_count() > 1:
        yield
        return
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
