"""The examples in docstrings take `np` and `fad` as imported. Tests and examples of the GPU need an adapter."""

import numpy as np
import pytest

import fad
from fad.backends.wgpu.device import the_device


@pytest.fixture(autouse=True, scope="session")
def _doctest_names(doctest_namespace):
    doctest_namespace.update(np=np, fad=fad)


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, and do not skip, tests that lack a GPU adapter")
    parser.addoption("--all-gpu-rows", action="store_true", help="run the whole rule table on the GPU, not a sample")


def pytest_runtest_setup(item):
    if item.path.name == "gpu.md" or item.path.parent.name == "wgpu":
        try:
            the_device()
        except fad.errors.BackendError as error:
            (pytest.fail if item.config.getoption("require_gpu") else pytest.skip)(error.args[0])
