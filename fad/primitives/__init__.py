"""The primitives, one family to a file, each with all of its rules. `rules` explains the ways to state a derivative.

Importing this package defines them all, so a table that names one, as the back ends' tables do, always finds it.
"""

import importlib
import pkgutil

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
