"""Rewrites the docs' tables from the committed results: `python -m experiments.tables`.

A table stands between `<!-- table: NAME -->` and `<!-- end -->`.
"""

import re
from pathlib import Path

from experiments.tables import claims, evidence, models, paper, per_class
from experiments.tables.cells import ROOT

_TABLES = models.TABLES | per_class.TABLES | paper.TABLES | claims.TABLES | evidence.TABLES


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def with_tables(page: str) -> str:
    def fill(match: re.Match[str]) -> str:
        heading, *rows = (f"| {' | '.join(row)} |" for row in _TABLES[match[1]]())
        rule = "|---" * (heading.count(" | ") + 1) + "|"
        return "\n".join([f"<!-- table: {match[1]} -->", heading, rule, *rows, "<!-- end -->"])

    return re.sub(r"<!-- table: (\w+) -->.*?<!-- end -->", fill, page, flags=re.DOTALL)
