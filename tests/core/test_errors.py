import warnings

import pytest

from fad.core.errors import current_location, warn_special_point
from fad.errors import SpecialPointWarning


def test_special_point_warning_comes_once_a_line():
    for _ in range(2):  # new filters start afresh
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(3):
                warn_special_point("odd")
            warn_special_point("odd")
        assert [w.filename for w in caught] == [__file__] * 2


def test_special_point_warning_as_an_error_is_raised_every_time():
    with warnings.catch_warnings():
        warnings.simplefilter("error", SpecialPointWarning)
        for _ in range(2):
            with pytest.raises(SpecialPointWarning):
                warn_special_point("odd")


def test_recorded_location_names_the_package_and_the_user():
    package = {"__name__": "robot", "current_location": current_location}
    exec(compile("def where():\n    return current_location()", "/lib/site-packages/robot.py", "exec"), package)
    location = package["where"]()
    with pytest.warns(SpecialPointWarning, match=r"robot.py, line 2\n  called from .*: location = package") as caught:
        warn_special_point("odd", location)
    assert caught[0].filename == __file__
