"""What users pickled with a release still opens, and gives what it gave then.

`scripts/store_release.py` wrote each file in `releases/`, with the commit that the file is named after.
"""

import lzma
import pathlib
import pickle
import subprocess
import sys

import numpy as np
import pytest

import fad

FOLDER = pathlib.Path(__file__).with_name("releases")
STORED = {
    f"{path.name.partition('.')[0]}: {name}": case
    for path in sorted(FOLDER.glob("*.pickle.xz"))
    for name, case in pickle.loads(lzma.decompress(path.read_bytes())).items()
}


def assert_same(got, want):
    for a, b in zip(fad.tree.leaves(got), fad.tree.leaves(want), strict=True):
        assert a == b if isinstance(b, str) else np.allclose(a, b, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("name", STORED)
def test_a_pickle_gives_the_same_values(name):
    data, value, gradient = STORED[name]
    f, args = pickle.loads(data)
    assert_same(f(*args), value)
    assert_same(fad.jit(lambda *args: f(*args))(*args), value)
    assert_same(pickle.loads(pickle.dumps(f))(*args), value)
    if gradient is not None:
        assert_same(fad.grad(f)(*args), gradient)


@pytest.mark.parametrize("name", ["program of loops", "program of scipy_solvers", "jit of grad", "adam"])
def test_a_pickle_opens_before_fad_is_imported(name):
    data, value, _ = STORED[f"4cff56f: {name}"]
    script = "import pickle, sys; f, args = pickle.load(sys.stdin.buffer); pickle.dump(f(*args), sys.stdout.buffer)"
    done = subprocess.run([sys.executable, "-c", script], input=data, stdout=subprocess.PIPE, check=True)
    assert_same(pickle.loads(done.stdout), value)
