import platform
import subprocess
import sys

import pytest

FAULTS = """
import resource, numpy as np, fad
gradient, x = fad.grad(lambda x: np.sum(np.sin(np.sin(np.sin(np.sin(x)))))), np.ones(100_000)
gradient(x), gradient(x)
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
gradient(x)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators have their own policy")
def test_a_repeated_gradient_touches_no_fresh_memory():
    pages_in_one_array = 195
    assert int(subprocess.check_output([sys.executable, "-c", FAULTS])) < pages_in_one_array / 2
