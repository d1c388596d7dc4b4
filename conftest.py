"""The examples in docstrings take `np` and `fad` as imported."""

import numpy as np
import pytest

import fad


@pytest.fixture(autouse=True, scope="session")
def _doctest_names(doctest_namespace):
    doctest_namespace.update(np=np, fad=fad)
