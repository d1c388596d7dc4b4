"""The optional packages that back ends need."""

from __future__ import annotations

import importlib
from typing import NamedTuple

from fad.process.locks import first_use


class Requirement(NamedTuple):
    module: str
    extra: str
    """The extra of fad that installs it."""

    def obstacle(self, backend: str) -> str | None:
        """Why the module cannot be imported, with the remedy; `None` if it can."""
        try:
            with first_use:
                importlib.import_module(self.module)
        except (ImportError, OSError) as error:
            return (
                f"The {backend!r} back end needs {self.module.partition('.')[0]}, which cannot be imported ({error}). "
                f'Install the {self.extra!r} extra: pip install ".[{self.extra}]" in a checkout of fad.'
            )
        return None


LLVMLITE, WGPU = Requirement("llvmlite.binding", "jit"), Requirement("wgpu", "gpu")
