"""Adds the changelog, plots and examples to the site, since they lie outside `docs/`."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

_ROOT = Path(__file__).parents[1]


def on_files(files: Files, config: Any) -> Files:
    for path in (*_ROOT.glob("experiments/results/*.png"), *_ROOT.glob("examples/*.py")):
        name = path.relative_to(_ROOT).as_posix()
        files.append(File.generated(config, name, abs_src_path=str(path)))
    changelog = (_ROOT / "CHANGELOG.md").read_text("utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "changelog.md", content=changelog))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Points links that leave `docs/` at the site's copies."""
    markdown = markdown.replace("](../../CHANGELOG.md", "](../changelog.md")
    return re.sub(r"\]\(\.\./\.\./(experiments|examples)/", r"](../\1/", markdown)
