"""Each override against the signature of the installed SciPy's function, so that a new keyword is noticed."""

import inspect
import pathlib
from inspect import Parameter

import numpy as np
import pytest
import scipy.special

from fad.core.overrides import OVERRIDES, load_overrides
from fad.overrides.scipy.signatures import Adapter

# For each override that takes *args or **kwargs: the parameters that it is known to handle. When SciPy adds one, make
# the override honour or refuse it, and then add it to the file. A * means that every traced call is refused.
REVIEWED = {
    name: set(parameters)
    for name, *parameters in map(str.split, pathlib.Path(__file__).with_name("keywords.txt").read_text().splitlines())
}
# These overrides refuse every traced call, or hand all the arguments to SciPy's own code.
TAKE_ANYTHING = {
    f"fad.overrides.scipy.{name}"
    for name in ("unsupported", "borrowing", "spatial.structures", "sparse.operators", "optimize.elementwise")
}
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def parameters_of(f):
    return {name: p for name, p in inspect.signature(f).parameters.items() if p.kind not in VARIADIC}


def overridden():
    """The name, the original and the override of each SciPy function that has a signature."""
    load_overrides(everything=True)
    for original, entry in list(OVERRIDES.items()):
        module, home = getattr(original, "__module__", None) or "", getattr(entry.function, "func", entry.function)
        if not module.startswith("scipy.") or home is None or home.__module__ in TAKE_ANYTHING:
            continue
        try:
            inspect.signature(original)
        except ValueError:
            continue
        if not isinstance(inspect.unwrap(original), np.ufunc | type(scipy.special.sph_harm_y)):
            kind = module.split(".")[1]  # a method's class is left out, since SciPy moves methods between base classes
            yield f"{kind}.{'method.' * ('.' in original.__qualname__)}{original.__name__}", original, entry.function


def differences(name, original, override):
    """Each parameter of the original that the override overlooks, or has with another default or position."""
    adapter = override if isinstance(override, Adapter) else None
    function = adapter.function if adapter else override
    theirs, ours = parameters_of(original), parameters_of(function)
    is_variadic = len(ours) < len(inspect.signature(function).parameters)
    known = REVIEWED.get(name, set()) if is_variadic else adapter.ignored | adapter.refused if adapter else set()
    positional = [own for own, p in ours.items() if p.kind is not p.KEYWORD_ONLY]
    takes_any_position = adapter or inspect.getfullargspec(function).varargs
    for i, (parameter, p) in enumerate(theirs.items()):
        if parameter in ("self", "cls") or (original.__name__.startswith("__") and not is_variadic):
            continue  # never passed by name
        if parameter not in ours:
            if known.isdisjoint((parameter, "*")):
                yield f"{name} lacks {parameter}"
            continue
        default = ours[parameter].default
        if not (p.default is default or p.default == default or type(p.default) is object):  # object() is a sentinel
            yield f"{name} has another default for {parameter}"
        if not takes_any_position and p.kind is not p.KEYWORD_ONLY and positional[i : i + 1] != [parameter]:
            yield f"{name} has {parameter} at another position"


def test_every_parameter_is_taken_ignored_or_refused():
    entries = list(overridden())
    assert len(entries) > 300
    assert [found for entry in entries for found in differences(*entry)] == []


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        (lambda a, b=1, c=2: None, []),
        (lambda a, b=1: None, ["f lacks c"]),
        (lambda a, b=1, **options: None, ["f lacks c"]),
        (lambda a, b=1, c=3: None, ["f has another default for c"]),
        (lambda a, b=1, *, c=2: None, ["f has c at another position"]),
    ],
)
def test_a_difference_is_noticed(override, expected):
    assert list(differences("f", lambda a, b=1, c=2: None, override)) == expected
