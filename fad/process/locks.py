"""The lock that is held while fad loads or prepares something on first use."""

import os
import threading

first_use = threading.RLock()
"""A fork waits for it, since a child could never finish what another thread of its parent had begun."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=first_use.acquire, after_in_parent=first_use.release, after_in_child=first_use.release)
