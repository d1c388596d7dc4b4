"""The values that a place holds on several paths, as one structure of arrays.

An `Image` is one of those values, taken at the end of its path. A `Template` is what the images have in common. Where
they differ it has a `Slot`, for which one traced value will stand.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fad.array.checked import bounds_of, require_within
from fad.array.layout import UNKNOWN, layout_of
from fad.array.operands import converted
from fad.core.arrays import Array
from fad.core.ir import Type
from fad.core.tracing import ARRAY, SCALAR, WEAK, Kind, Tracer, as_tracer, snapshot, strip_ended
from fad.core.values import MAX_INT, MIN_INT, PYTHON_SCALARS, as_value, is_number, kind_of
from fad.primitives.rules import zeros
from fad.transforms.regions.effects import has_fields
from fad.transforms.regions.obstacles import Mismatch, Obstacle
from fad.transforms.regions.places import UNBOUND, Fields, fields_of, set_fields
from fad.transforms.regions.stager import Stager

_EQUAL_BY_VALUE = (str, bytes, range, int, np.dtype)
_DEEPEST = 12


class Form(NamedTuple):
    """All that Python can tell of a number or an array, but its value."""

    type: Type
    kind: Kind
    layout: Any = None
    is_read_only: bool = False
    may_be_int: bool = False
    """It is held as a float, though on some path Python has an int."""


@dataclasses.dataclass(slots=True, eq=False)
class Image:
    value: Any
    is_fixed: bool
    """Whether the value is from before the run, and so can be used as it is."""
    form: Form | None = None
    number: Any = None
    sources: Sequence[Any] = ()
    parts: dict[Any, Image] | None = None


def _is_plain_number(x: Any) -> bool:
    return is_number(x) and (type(x) in PYTHON_SCALARS or type(x) is np.ndarray or isinstance(x, np.generic))


def _is_immutable(x: Any) -> bool:
    if isinstance(x, tuple):
        return type(x) in (tuple, Fields) or (hasattr(x, "_fields") and not hasattr(x, "__dict__"))
    return dataclasses.is_dataclass(x) and has_fields(x) and x.__dataclass_params__.frozen  # type: ignore[union-attr]


def _can_be_rebuilt(x: Any) -> bool:
    return type(x) in (list, dict) or (has_fields(x) and not callable(x) and type(x).__name__ != "module")


class Camera:
    """Takes the images of one path. What was made at the time `serial` or later is not fixed."""

    def __init__(self, stager: Stager, serial: float) -> None:
        self._stager, self._serial = stager, serial
        self.containers: list[Any] = []  # the mutable ones that will be rebuilt

    def image(self, x: Any, *, opens: bool = False, depth: int = _DEEPEST) -> Image:
        """With `opens`, a container from before the run is taken apart too."""
        if type(x) is Tracer:
            is_mixed = hasattr(x, "_is_int")
            form = Form(Type(x.shape, x.dtype), x._kind, None, False, is_mixed)
            number: Any = snapshot(x)
            if x._kind is ARRAY:
                form = form._replace(layout=layout_of(x), is_read_only=x._read_only)
            elif x._kind is WEAK and x.dtype.kind == "i":
                number._bounds = bounds_of(x)
            sources = self._stager.aliases.sources(x) if x._kind is ARRAY else ()
            return Image(x, x._born < self._serial, form, number, sources)
        if _is_plain_number(x):
            number, is_array = as_value(x), type(x) is np.ndarray
            form = Form(Type(number.shape, number.dtype), kind_of(x), layout_of(x), is_array and not x.flags.writeable)
            return Image(x, True, form, number, [x] if is_array else ())
        is_new = self._stager.born(x) >= self._serial
        if not (_is_immutable(x) or ((is_new or opens) and _can_be_rebuilt(x))):
            if is_new or hasattr(type(x), "_is_ragged"):
                raise Mismatch(f"it makes a {type(x).__name__} that is used after it")
            return Image(x, True)
        if not _is_immutable(x):
            if id(x) in self._stager.sealed or any(x is other for other in self.containers):
                raise Mismatch(f"it leaves two names for one new {type(x).__name__}")
            self.containers.append(x)
        if not depth:
            raise Mismatch("it makes a deeply nested container")
        fields = fields_of(x)
        keys = range(len(fields)) if type(fields) is list else fields
        parts = {key: self.image(fields[key], opens=type(x) is Fields, depth=depth - 1) for key in keys}
        is_fixed = _is_immutable(x) and type(x) is not Fields and all(part.is_fixed for part in parts.values())
        return Image(x, is_fixed, parts=parts)


def _same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b) or type(a) is Tracer:
        return a is b
    if type(a) in PYTHON_SCALARS or isinstance(a, np.number | np.bool_):
        return repr(a) == repr(b)
    return isinstance(a, _EQUAL_BY_VALUE) and a == b


def _describe(image: Image) -> str:
    if image.value is UNBOUND or image.value is None:
        return "unset" if image.value is UNBOUND else "None"
    if image.form is not None:
        return str(image.form.type)
    value = image.value[0] if type(image.value) is Fields else image.value
    return f"a {type(value).__name__}" + (f" of {len(value)} items" if type(value) in (list, tuple, dict) else "")


def _common_form(forms: set[Form]) -> Form | None:
    if len(forms) == 1:
        return next(iter(forms))
    types, kinds = {form.type for form in forms}, {form.kind for form in forms}
    if ARRAY in kinds:
        if len(types) > 1 or len(kinds) > 1:
            return None
        layout = UNKNOWN if len({form.layout for form in forms}) > 1 else next(iter(forms)).layout
        return Form(types.pop(), ARRAY, layout, any(form.is_read_only for form in forms))
    strong = {form.type.dtype for form in forms if form.kind is SCALAR}
    weak = [form.type.dtype.type(0).item() for form in forms if form.kind is WEAK]
    dtype = np.result_type(*strong, *weak)
    categories = {t.dtype.kind for t in types}
    if len(strong) > len({d.kind for d in strong}) or (dtype.kind in "iu" and (dtype != np.int64 or "b" in categories)):
        return None
    may_be_int = any(form.may_be_int for form in forms) or len(categories) > 1
    return Form(Type((), dtype), SCALAR if strong else WEAK, may_be_int=may_be_int)


def _acts_alike(image: Image, dtype: np.dtype[Any]) -> bool:
    """Whether a scalar may be held in the wider `dtype`, and still give Python's results."""
    assert image.form is not None
    own, is_constant = image.form.type.dtype, type(image.number) is not Tracer
    if own.kind == dtype.kind or dtype.kind not in "fc":
        return True
    if dtype.kind == "c":  # a real number has other roots and logarithms; 0 and 1 start sums and products
        return is_constant and image.number in (0, 1)
    if own.kind == "b":  # NumPy adds booleans by `or`
        return image.form.kind is WEAK
    return not is_constant or abs(int(image.number)) <= _exact_ints(dtype)


def _exact_ints(dtype: np.dtype[Any]) -> int:
    """The float `dtype` holds every integer up to this."""
    return int(2 ** (np.finfo(dtype).nmant + 1))


def _form_of(images: Sequence[Image]) -> Form | None:
    form = _common_form({image.form for image in images if image.form})
    return form if form and all(_acts_alike(image, form.type.dtype) for image in images) else None


def _uncertain_type() -> bool:
    raise Obstacle("it asks for the type of a number that is an int on one path and a float on another")


class Slot(NamedTuple):
    """A number or an array that differs between the cases. An image of `None` means that any value will do."""

    form: Form
    images: Sequence[Image | None]

    def value(self, case: int) -> Array:
        image = self.images[case]
        if image is None:
            return zeros(self.form.type)
        number, dtype = image.number, self.form.type.dtype
        if type(number) is Tracer and number.dtype == np.int64 and dtype == np.float64:
            limit = _exact_ints(dtype)
            require_within(number, -limit, limit, "an int is too large to share a variable with a float")
        return converted(number, dtype)

    def bounds(self) -> tuple[int, int]:
        ends = [bounds_of(x.number if type(x.number) is Tracer else int(x.number)) for x in self.images if x]
        return min(low for low, _ in ends), max(high for _, high in ends)

    def after(self, case: int) -> Slot:
        """The slot for the later cases alone, if that changes no dtype."""
        later = self.images[case + 1 :]
        form = _common_form({image.form for image in later if image and image.form}) if any(later) else None
        return Slot(form, later) if form is not None and form.type == self.form.type else self

    def standing_for(self, x: Array, *, is_bounded: bool = False) -> Any:
        """A new Python value of this form. If it `is_bounded`, it is one of the images' values."""
        form, x = self.form, strip_ended(x)
        if type(x) is not Tracer and form.kind is not ARRAY and not form.may_be_int:
            return x.item() if form.kind is WEAK else x[()]
        new = as_tracer(x)
        new._kind, new._layout, new._read_only = form.kind, form.layout, form.is_read_only
        if form.may_be_int:
            new._is_int = _uncertain_type
        elif form.kind is WEAK and form.type.dtype.kind == "i":
            new._bounds = self.bounds() if is_bounded else (MIN_INT, MAX_INT)
        return new


class Template:
    """The common structure of the images of one place, one for each case. Raises `Mismatch` if they have none."""

    def __init__(self, stager: Stager, images: Sequence[Image | None], name: str, initial: int | None = None) -> None:
        """The case `initial` is a loop's value before it starts. A container there is taken apart if the others are."""
        self._stager, self.slot, self.parts = stager, None, None
        self.slots: list[Slot] = []
        self.opened: list[Any] = []
        """The mutable containers from before a loop that it takes apart, and so replaces with copies."""
        given = [image for image in images if image is not None]
        self.is_empty, self._value = not given, given[0].value if given else UNBOUND
        if all(image.is_fixed and _same(image.value, self._value) for image in given):
            return
        if all(image.form is not None for image in given):
            if (form := _form_of(given)) is not None:
                self.slot = Slot(form, images)
                self.slots.append(self.slot)
                return
        elif initial is not None and (first := images[initial]) is not None and first.parts is None:
            images = list(images)
            images[initial] = (camera := Camera(stager, np.inf)).image(first.value, opens=True)
            self.opened = camera.containers
            given = [image for image in images if image is not None]
        model = given[0]
        for image in given:
            is_alike = type(image.value) is type(model.value) and list(image.parts or ()) == list(model.parts or ())
            if image.parts is None or not is_alike:
                found = " and ".join(list(dict.fromkeys(map(_describe, given)))[:2])
                raise Mismatch(f"{name} takes values of different kinds, such as {found}")
        self.parts = {
            key: Template(stager, [x and x.parts[key] for x in images], name, initial)  # type: ignore[index]
            for key in model.parts or ()
        }
        self.slots = [slot for part in self.parts.values() for slot in part.slots]
        self.opened += [x for part in self.parts.values() for x in part.opened]

    def signature(self) -> Any:
        """Equal for two templates of the same structure, if one has the other's images among its own."""
        if self.parts is not None:
            return [part.signature() for part in self.parts.values()]
        return self.is_empty if self.slot is None else self.slot.form

    def filled(self, values: Iterator[Any]) -> Any:
        """A value of this structure, with the next of `values` in each slot."""
        if self.parts is None:
            return self._value if self.slot is None else next(values)
        kind: Any = type(self._value)
        parts = {key: part.filled(values) for key, part in self.parts.items()}
        if issubclass(kind, tuple):
            return tuple.__new__(kind, parts.values())
        if kind is list or kind is dict:
            new = parts if kind is dict else list(parts.values())
        else:
            set_fields(new := (kind() if kind.__module__ == "types" else object.__new__(kind)), parts)
        self._stager.created(new)
        return new

    def containers_in(self, value: Any) -> list[Any]:
        """The mutable containers that `filled` has made for `value`."""
        if self.parts is None:
            return []
        fields = fields_of(value)
        inner = [x for key, part in self.parts.items() for x in part.containers_in(fields[key])]
        return inner if _is_immutable(value) else [value, *inner]
