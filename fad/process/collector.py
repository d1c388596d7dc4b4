"""Pauses Python's cycle collector during work that makes very many objects and hardly any garbage cycles.

Compiling a long program is such work. The collector would search in vain.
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
