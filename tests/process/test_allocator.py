import os
import platform
import subprocess
import sys

import pytest

from fad.process.allocator import keep_freed_memory

FAULTS = """
import resource, numpy as np, fad
gradient, x = fad.grad(lambda x: np.sum(np.sin(np.sin(np.sin(np.sin(x)))))), np.ones(100_000)
gradient(x), gradient(x)
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
gradient(x)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators have their own policy")
@pytest.mark.parametrize("setting", ["", "0"])
def test_a_repeated_gradient_touches_no_fresh_memory_unless_that_is_switched_off(setting):
    pages_in_one_array = 195
    faults = subprocess.check_output(
        [sys.executable, "-c", FAULTS], env=os.environ | {"FAD_KEEP_FREED_MEMORY": setting}
    )
    assert (int(faults) > pages_in_one_array / 2) == (setting == "0")


def test_a_bad_setting_is_an_error(monkeypatch):
    monkeypatch.setenv("FAD_KEEP_FREED_MEMORY", "off")
    with pytest.raises(ValueError, match="0 or 1"):
        keep_freed_memory()
