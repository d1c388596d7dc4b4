"""First calls beside other threads, imports and forks. Each runs in a new process, where nothing is loaded yet."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import fad

PACKAGE = Path(fad.__file__).parent
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")


def output_of(script, *args):
    environment = os.environ | {"PYTHONPATH": str(PACKAGE.parent)}
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script, *args]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


FORK_DURING_A_FIRST_CALL = """
import logging, os, signal, sys, threading, time
import numpy as np, fad

inside = threading.Event()

def linger(frame, event, argument):
    place = f"{frame.f_code.co_filename}:{frame.f_code.co_name}"
    if event == "call" and place.endswith(sys.argv[1]) and not inside.is_set():
        inside.set()
        time.sleep(0.3)  # the main thread forks now
        logging.getLogger("as a library does on import")

def first():
    sys.setprofile(linger)
    fad.jit(lambda x: np.sin(x) * np.fft.fft(np.ones(1))[0].real)(np.ones(100))

thread = threading.Thread(target=first)
thread.start()
assert inside.wait(60)
if not os.fork():
    signal.alarm(60)
    y = fad.jit(lambda x: np.cos(x) * np.fft.fft(np.ones(1))[0].real)(np.zeros(100))
    os._exit(int(y[0] != 1))
print(os.wait()[1])
"""


@needs_fork
@pytest.mark.parametrize(
    "place",
    [
        "fad/transforms/__init__.py:<module>",
        "fad/backends/llvm/machine.py:<module>",
        "llvmlite/binding/targets.py:<module>",
        "numpy/fft/_pocketfft.py:<module>",
        "symtable.py:symtable",  # while the source is rewritten
        "fad/backends/loops/fusion.py:counters",  # in a cached attribute, which must not have a lock
        "llvmlite/binding/ffi.py:__exit__",  # under llvmlite's own lock
    ],
)
def test_a_child_forked_during_another_threads_first_call(place):
    assert output_of(FORK_DURING_A_FIRST_CALL, place) == "0"


FORK_DURING_AN_IMPORT_THAT_DOES_NOT_END = """
import os, signal, sys, threading
import fad.process.locks

fad.process.locks._IMPORT_SECONDS = 0
inside, forked = threading.Event(), threading.Event()

def linger(frame, event, argument):
    if frame.f_code.co_filename.endswith("colorsys.py"):
        inside.set()
        forked.wait()

threading.Thread(target=lambda: (sys.setprofile(linger), __import__("colorsys"))).start()
assert inside.wait(60)
if not os.fork():
    signal.alarm(60)
    from colorsys import rgb_to_hsv
    os._exit(0)
forked.set()
print(os.wait()[1])
"""


@needs_fork
def test_a_child_starts_an_unfinished_import_again():
    assert output_of(FORK_DURING_AN_IMPORT_THAT_DOES_NOT_END) == "0"


LOCKS_IN_OPPOSITE_ORDERS = """
import os, sys, threading
from fad.process.locks import first_use

sys.path.append(sys.argv[1])
importing, holding = threading.Event(), threading.Event()

def hold():
    importing.wait()
    with first_use:
        holding.set()
        import slow

thread = threading.Thread(target=hold)
thread.start()
import slow
thread.join()
with first_use:
    print("done")
"""


@pytest.mark.parametrize(
    "action",
    ["with first_use: pass", pytest.param("os.wait() if os.fork() else os._exit(0)", marks=needs_fork)],
    ids=["lock", "fork"],
)
def test_a_module_may_need_the_lock_while_its_holder_waits_to_import_it(action, tmp_path):
    (tmp_path / "slow.py").write_text(f"from __main__ import *\nimporting.set()\nholding.wait()\n{action}\n")
    assert output_of(LOCKS_IN_OPPOSITE_ORDERS, str(tmp_path)) == "done"


FIRST_CALLS_AT_ONCE = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np, fad

sys.setswitchinterval(1e-5)
start = threading.Barrier(12)

def f(x):
    y = np.sin(x)
    return np.sum(np.sort(y) ** 2) + np.sum(y)

def work(n):
    start.wait()
    if n < 4:
        __import__(("fad.nn", "fad.numpy", "fad.optim", "fad.testing")[n])
    backend = ("llvm", "numpy")[n % 2]
    compiled = functions.setdefault(backend, fad.jit(fad.grad(f), backend=backend))
    x = np.linspace(0, n + 1, 40_000 + n % 3)
    for _ in range(5):
        np.testing.assert_allclose(compiled(x), np.cos(x) * (2 * np.sin(x) + 1), atol=1e-12)

functions = {}
with ThreadPoolExecutor(12) as pool:
    print(len(list(pool.map(work, range(12)))))
"""


def test_many_threads_make_their_first_calls_at_once():
    assert output_of(FIRST_CALLS_AT_ONCE) == "12"


def test_no_other_lock_can_be_left_held_by_a_fork():
    """Use `first_use` and `cached_attribute`. A file that needs a lock of its own must reset it in the child."""
    lock = re.compile(r"\b(R?Lock|Condition|Semaphore)\(|@(functools\.)?cached_property")
    sources = {path: path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py")}
    assert [path for path, text in sources.items() if lock.search(text) and "after_in_child" not in text] == []
