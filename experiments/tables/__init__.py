"""Rewrites the docs' tables from the committed results: `python -m experiments.tables`.

A table stands between `<!-- table: NAME -->` and `<!-- end -->`.
"""

import re
from pathlib import Path

from experiments.tables import (
    audit,
    causes,
    claims,
    models,
    operating,
    paper,
    per_class,
    small_data,
    speed,
)
from experiments.tables.cells import ROOT

_MODULES = (
    audit,
    causes,
    claims,
    models,
    operating,
    paper,
    per_class,
    small_data,
    speed,
)
_TABLES = {name: table for module in _MODULES for name, table in module.TABLES.items()}


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def current(path: Path) -> str:
    """Returns the page with its tables filled in."""

    def fill(match: re.Match[str]) -> str:
        heading, *rows = (f"| {' | '.join(row)} |" for row in _TABLES[match[1]]())
        rule = "|---" * (heading.count(" | ") + 1) + "|"
        return "\n".join([f"<!-- table: {match[1]} -->", heading, rule, *rows, "<!-- end -->"])

    return re.sub(
        r"<!-- table: (\w+) -->.*?<!-- end -->", fill, path.read_text("utf-8"), flags=re.DOTALL
    )
