"""The options of the test suite, and what the examples in docstrings take as imported: `np` and `fad`."""

import collections
import hashlib
import math
import os
from unittest import mock

import numpy as np
import pytest

import fad
from fad.backends.wgpu.device import the_device

os.environ.pop("FAD_CACHE_DIR", None)  # the tests are of the compiler, and must not fill the user's cache

collect_ignore = ["docs/reference/api.md"]  # its examples run where they are written, in the docstrings
collect_ignore += [f"fad/overrides/{name}.py" for name in ("bottleneck", "numba", "numexpr")]  # they need the library


@pytest.fixture(autouse=True, scope="session")
def _doctest_names(doctest_namespace):
    doctest_namespace.update(np=np, fad=fad)


@pytest.fixture(autouse=True, scope="module")
def _environment_is_restored():
    """A Dask cluster sets variables such as MALLOC_TRIM_THRESHOLD_, which later tests' subprocesses would inherit."""
    with mock.patch.dict(os.environ):
        yield


def pytest_addoption(parser):
    parser.addoption("--sample", type=int, default=1, metavar="N", help="run one in N of the tests of each file")
    parser.addoption("--require-gpu", action="store_true", help="fail, and do not skip, tests that lack a GPU adapter")
    parser.addoption("--all-gpu-rows", action="store_true", help="run the whole rule table on the GPU, not a sample")
    parser.addoption("--all-onnx-rows", action="store_true", help="run the whole rule table on ONNX Runtime")


@pytest.hookimpl(trylast=True)  # after -k and -m have chosen
def pytest_collection_modifyitems(config, items):
    """`--sample` ranks each file's tests by a hash of their names, so every run and every worker picks the same."""
    step = config.getoption("sample")
    if step < 1:
        raise pytest.UsageError("--sample must be at least 1")
    if step == 1:
        return
    by_file = collections.defaultdict(list)
    for item in sorted(items, key=lambda item: hashlib.sha256(item.nodeid.encode()).digest()):
        by_file[item.path].append(item)
    left_out = {item for ranked in by_file.values() for item in ranked[math.ceil(len(ranked) / step) :]}
    config.hook.pytest_deselected(items=[item for item in items if item in left_out])
    items[:] = [item for item in items if item not in left_out]


def pytest_runtest_setup(item):
    """The tests and examples of the GPU need an adapter, and some others a package that the newest Python may lack."""
    if "export" in (item.path.stem, item.path.parent.name):
        pytest.importorskip("onnxruntime")
    if item.path.name == "packages.md":
        pytest.importorskip("numba")
    if item.path.name == "gpu.md" or item.path.parent.name == "wgpu":
        try:
            the_device()
        except fad.errors.BackendError as error:
            (pytest.fail if item.config.getoption("require_gpu") else pytest.skip)(error.args[0])
