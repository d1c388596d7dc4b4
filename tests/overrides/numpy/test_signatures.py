"""Each override takes the installed NumPy's parameters, so that a release that adds one fails here."""

import inspect

import numpy as np
import pytest

from fad.array.methods import MISSING
from fad.core.overrides import OVERRIDES, find_override, load_overrides
from fad.core.tracing import Tracer

P = inspect.Parameter
VARIADIC = (P.VAR_POSITIONAL, P.VAR_KEYWORD)

# These pass what they do not name on to NumPy's own function.
FORWARDING = {"eye", "identity", "tri", "array2string", "array_repr", "array_str", "einsum_path"}
# Deprecated before NumPy 2.0, and since removed. A call that passes one raises UnsupportedError.
REFUSED = {
    "corrcoef": {"bias", "ddof"},
    **{name: {"interpolation"} for name in ("quantile", "percentile", "nanquantile", "nanpercentile")},
}
# Where an override spells the default in another way, or NumPy's has no effect on the result.
OTHER_DEFAULTS = {
    "arange": {"step"},
    "array": {"ndmax"},
    "may_share_memory": {"max_work"},
    "shares_memory": {"max_work"},
}
UFUNC_KEYWORDS = {"out", "where", "casting", "order", "dtype", "subok", "signature", "axes", "axis", "keepdims"}


def parameters(f):
    try:
        return list(inspect.signature(f).parameters.values())
    except ValueError:
        pytest.skip("this NumPy has no signatures for functions written in C")


def differences(name, theirs, ours):
    """How a call that fits the parameters `theirs` could fail to bind to `ours`, or could mean something else."""
    by_name = {p.name: p for p in ours if p.kind not in (*VARIADIC, P.POSITIONAL_ONLY)}
    if "shape" in by_name:  # reshape's, before NumPy 2.1
        by_name["newshape"] = by_name["shape"]
    found = []
    for i, p in enumerate(theirs):
        if p.kind in VARIADIC or p.name in REFUSED.get(name, ()):
            continue
        if p.kind is P.POSITIONAL_ONLY and any(q.kind is P.VAR_POSITIONAL for q in ours[: i + 1]):
            continue
        q = (ours[i] if i < len(ours) else None) if p.kind is P.POSITIONAL_ONLY else by_name.get(p.name)
        if q is None:
            # call_override takes a keyword `out` for itself.
            if name not in FORWARDING and not (p.name == "out" and p.kind is P.KEYWORD_ONLY):
                found.append(f"{p.name} is missing")
        elif p.kind is P.POSITIONAL_OR_KEYWORD and (q.kind is P.KEYWORD_ONLY or ours.index(q) != i):
            found.append(f"{p.name} is in another position")
        elif p.default is np._NoValue:
            if q.default is P.empty:
                found.append(f"{p.name} has no default")
        elif p.default is not P.empty and p.default != q.default and p.name not in OTHER_DEFAULTS.get(name, ()):
            found.append(f"{p.name} has another default")
    return found


def overridden_functions():
    load_overrides()
    return [
        f
        for f, entry in OVERRIDES.items()
        if entry.function is not None
        and not isinstance(f, np.ufunc)
        and (getattr(f, "__objclass__", f).__module__ or "").partition(".")[0] == "numpy"
    ]


METHODS = [n for n in dir(np.ndarray) if n[0] != "_" and n not in MISSING and callable(getattr(np.ndarray, n))]


@pytest.mark.parametrize("f", overridden_functions(), ids=lambda f: f.__qualname__)
def test_an_override_takes_numpys_parameters(f):
    theirs, ours = parameters(f), parameters(find_override(f).function)
    assert differences(f.__name__, theirs, ours) == []


@pytest.mark.parametrize("name", METHODS)
def test_a_method_takes_numpys_parameters(name):
    theirs, ours = parameters(getattr(np.ndarray, name)), parameters(getattr(Tracer, name))
    if any(p.kind is P.VAR_KEYWORD for p in ours) and name != "clip":  # it calls the function of the same name
        ours = parameters(find_override(getattr(np, name)).function)
        if name == "compress":  # which takes the array second
            ours[:2] = ours[1], ours[0]
    assert differences(name, theirs, ours) == []


@pytest.mark.parametrize("ufunc", [np.add, np.divmod, np.matmul], ids=lambda f: f.__name__)
def test_ufuncs_have_no_new_keywords(ufunc):
    assert {p.name for p in parameters(ufunc) if p.kind is not P.POSITIONAL_ONLY} <= UFUNC_KEYWORDS


def test_differences_are_noticed():
    def compared(theirs):
        return differences("f", parameters(theirs), parameters(lambda a, axis=0, kind=None, **options: None))

    assert compared(lambda a, axis=0, *, kind=None: None) == []
    assert compared(lambda a, axis=0, *, new=None: None) == ["new is missing"]
    assert compared(lambda a, axis=-1: None) == ["axis has another default"]
    assert compared(lambda a, kind=None: None) == ["kind is in another position"]
