"""MkDocs hooks that write the navigation from the index, the API reference from docstrings, and the examples' pages."""

import inspect
import re
from pathlib import Path

from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, InclusionLevel

import fad
from fad.core.program import Program

EXAMPLES = Path(__file__).parent.parent / "examples"
MODULES = (fad, fad.tree, fad.optim, fad.nn, fad.solvers, fad.distributed, fad.testing)


def entry(name, thing):
    """The signature without its annotations, then the docstring with its examples fenced, then a class's methods."""
    signature = inspect.signature(thing)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
    text = re.sub(r"^>>> .*(\n.+)*", r"```python\n\g<0>\n```", inspect.getdoc(thing), flags=re.MULTILINE)
    yield f"### `{name}`\n\n```python\n{name}{inspect.Signature(bare)}\n```\n\n{text}"
    for method, function in vars(thing).items() if inspect.isclass(thing) else ():
        if not method.startswith("_"):
            yield from entry(f"{name}.{method}", function)


def reference(table):
    for module in MODULES:
        yield f"## `{module.__name__}`"
        for name in module.__all__:
            if not inspect.ismodule(thing := getattr(module, name)):
                if f"`{name}`" not in table:
                    raise PluginError(f"add {module.__name__}.{name} to the table in docs/reference/api.md")
                yield from entry(name, thing)
    yield "## `Program`\n\nWhat `make_program` returns; see [programs](../guide/jit.md#programs)."
    yield from entry("to_dot", Program.to_dot)


def on_config(config):
    config.nav = [{"Contents": "index.md"}]
    for section in Path(config.docs_dir, "index.md").read_text(encoding="utf-8").split("\n## ")[1:]:
        pages = re.findall(r"^- \[(.+?)\]\((.+?)\)", section, flags=re.MULTILINE)
        config.nav.append({section.partition("\n")[0]: [{title: path} for title, path in pages]})


def on_files(files, config):
    for path in sorted(EXAMPLES.glob("*.py")):
        page = f"# {path.name}\n\n```python\n{path.read_text(encoding='utf-8')}```\n"
        files.append(File.generated(config, f"code/{path.stem}.md", content=page, inclusion=InclusionLevel.NOT_IN_NAV))


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri == "reference/api.md":
        return "\n\n".join([markdown, *reference(markdown)])
    return re.sub(r"\]\(\.\./\.\./examples/(\w+)\.py\)", r"](../code/\1.md)", markdown)
