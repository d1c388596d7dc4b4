"""SciPy is loaded only on demand, and its array API switch changes nothing. Each test needs a fresh interpreter."""

import os
import pathlib
import pickle
import subprocess
import sys

import numpy as np
import pytest

import fad
from fad.scipy import special

ROOT = pathlib.Path(fad.__file__).parents[1]


def python(*args, stdin=b"", **variables):
    environment = {name: value for name, value in os.environ.items() if name != "SCIPY_ARRAY_API"} | variables
    done = subprocess.run([sys.executable, *args], input=stdin, capture_output=True, cwd=ROOT, env=environment)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    return done.stdout.decode()


ON_DEMAND = """
import sys, fad, numpy as np
fad.grad(lambda x: np.sum(np.sin(x)))(np.ones(2))
print("scipy" in sys.modules)
import scipy.special
print(fad.grad(scipy.special.expit)(0.0), "fad.overrides.scipy.special" in sys.modules, "scipy.stats" in sys.modules)
"""


def test_a_family_loads_once_the_user_has_imported_scipys():
    assert python("-c", ON_DEMAND).split() == ["False", "0.25", "True", "False"]


def test_a_pickled_program_loads_its_primitives():
    program = fad.make_program(fad.grad(special.gammainc))(2.0, 1.5)
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)(2.0, 1.5))"
    assert float(python("-c", code, stdin=pickle.dumps(program))) == program(2.0, 1.5)


def test_with_the_array_api_switch():
    files = [
        pathlib.Path(__file__).with_name(name) for name in ("test_special.py", "test_stats.py", "test_unmodified.py")
    ]
    chosen = "not (llvm or numpy or derivatives or leaks) or gammaln"
    python("-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", chosen, *files, SCIPY_ARRAY_API="1")


def test_drop_ins_take_plain_values_and_lists_of_traced_ones():
    assert special.logsumexp([0.0, 0.0]) == np.log(2)
    assert fad.grad(lambda x: special.expit([x, 2 * x]).sum())(0.0) == 0.75
    assert pickle.loads(pickle.dumps(special.expit)) is special.expit
    with pytest.raises(AttributeError, match="cluster"):
        fad.scipy.cluster  # noqa: B018
