"""MkDocs hooks that write the navigation from the index, and a page for the source of each example."""

import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

EXAMPLES = Path(__file__).parent.parent / "examples"


def on_config(config):
    config.nav = [{"Contents": "index.md"}]
    for section in Path(config.docs_dir, "index.md").read_text(encoding="utf-8").split("\n## ")[1:]:
        pages = re.findall(r"^- \[(.+?)\]\((.+?)\)", section, flags=re.MULTILINE)
        config.nav.append({section.partition("\n")[0]: [{title: path} for title, path in pages]})


def on_files(files, config):
    for path in sorted(EXAMPLES.glob("*.py")):
        page = f"# {path.name}\n\n```python\n{path.read_text(encoding='utf-8')}```\n"
        files.append(File.generated(config, f"code/{path.stem}.md", content=page, inclusion=InclusionLevel.NOT_IN_NAV))


def on_page_markdown(markdown, **_):
    return re.sub(r"\]\(\.\./\.\./examples/(\w+)\.py\)", r"](../code/\1.md)", markdown)
