"""Writes docs/reference/api.md from the public names and their docstrings. Run it as `python -m scripts.api_page`."""

import inspect
import pathlib
import re
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

import fad
from fad.core.program import Program

PAGE = pathlib.Path(__file__).parent.parent / "docs" / "reference" / "api.md"

TOPICS = {
    "Derivatives": "grad value_and_grad jvp vjp linearize linear_transpose hvp taylor",
    "Jacobians and Hessians": (
        "jacobian value_and_jacobian jacfwd jacrev hessian sparse_jacobian sparse_hessian jacobian_sparsity"
    ),
    "Batching and compiling": "vmap jit make_program to_device",
    "Control flow": "scan cond while_loop fori_loop",
    "Steering derivatives": "stop_gradient checkpoint custom_jvp custom_vjp debug_nans",
}
"""The functions of `fad` itself, in the order of the page."""

DESCRIBED_ELSEWHERE = {
    "errors": "See [errors](errors.md)",
    "numpy": "NumPy's names, for code that [hooks do not reach](../internals/capture.md#where-hooks-do-not-reach)",
    "scipy": "SciPy's names, likewise",
}

INTRODUCTION = """\
# API reference

These are the public names; everything else is private. They [stay compatible](compatibility.md) across releases.
The examples assume `import numpy as np, fad`.

`python -m scripts.api_page` writes this page from the docstrings, which `help(fad.grad)` also shows."""

PROGRAM = "## `Program`\n\nWhat `make_program` returns; see [programs](../guide/jit.md#programs)."


def _sections() -> dict[str, tuple[ModuleType, list[str]]]:
    """For each heading, a module and the names of it that come under that heading."""
    sections = {topic: (fad, names.split()) for topic, names in TOPICS.items()}
    for name in sorted(set(fad.__all__) - set(DESCRIBED_ELSEWHERE) - set(" ".join(TOPICS.values()).split())):
        if not inspect.ismodule(module := getattr(fad, name)):
            raise LookupError(f"add {name} to TOPICS in scripts/api_page.py")
        sections[f"`{module.__name__}`"] = module, list(module.__all__)
    return sections


def _entry(name: str, thing: Any) -> Iterator[str]:
    """The signature, then the docstring with its examples fenced, then a class's methods.

    Annotations are left out, since each version of Python prints them in its own way.
    """
    if (docstring := inspect.getdoc(thing)) is None:
        raise LookupError(f"{name} is public, so it needs a docstring")
    bare = [p.replace(annotation=p.empty) for p in inspect.signature(thing).parameters.values() if p.name != "self"]
    text = re.sub(r"^>>> .*(\n.+)*", r"```python\n\g<0>\n```", docstring, flags=re.MULTILINE)
    signature = str(inspect.Signature(bare)).replace("'", '"')  # as Ruff, which formats the page's code too, has it
    yield f"### `{name}`\n\n```python\n{name.rpartition('.')[2]}{signature}\n```\n\n{text}"
    for method, function in vars(thing).items() if inspect.isclass(thing) else ():
        if not method.startswith("_"):
            yield from _entry(f"{name}.{method}", function)


def _links(module: ModuleType, names: Iterable[str]) -> str:
    return ", ".join(f"[`{name}`](#{module.__name__.replace('.', '')}{name})" for name in names)


def page() -> str:
    sections = _sections()
    table = [
        "| Section | Names |\n|---|---|",
        *[f"| {heading} | {_links(module, names)} |" for heading, (module, names) in sections.items()],
        *[f"| `fad.{name}` | {text} |" for name, text in DESCRIBED_ELSEWHERE.items()],
    ]
    parts = [INTRODUCTION, "\n".join(table)]
    for heading, (module, names) in sections.items():
        parts.append(f"## {heading}")
        for name in names:
            parts += _entry(f"{module.__name__}.{name}", getattr(module, name))
    return "\n\n".join([*parts, PROGRAM, *_entry("Program.to_dot", Program.to_dot)]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
