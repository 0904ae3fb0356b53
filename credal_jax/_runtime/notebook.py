"""Builds the HTML that a notebook shows for an object. Every cell is escaped."""

import html
import re
from collections.abc import Iterable, Mapping, Sequence

# The headings, and then the rows.
Table = Sequence[Sequence[object]]

_LONGEST_CELL = 200
_CELL = 'style="text-align: left; vertical-align: top; padding: 2px 10px 2px 0"'


def card(
    title: str,
    *,
    notes: Iterable[str | None] = (),
    tables: Iterable[Table] = (),
    folded: Mapping[str, Iterable[Table]] | None = None,
) -> str:
    """Returns a title, notes and tables. The `folded` tables open with a click on their name."""
    mark = 'style="border-left: 4px solid #d55e00; padding-left: 8px"'
    parts = [f"<p><strong>{_text(title)}</strong></p>"]
    parts += [f"<p {mark}>{prose(note)}</p>" for note in notes if note]
    parts += map(_table, filter(None, tables))
    for name, hidden in (folded or {}).items():
        inner = "".join(map(_table, hidden))
        parts.append(f"<details><summary>{_text(name)}</summary>{inner}</details>")
    # Without these classes, a notebook would typeset the text between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def prose(message: str) -> str:
    """Escapes one of our messages, and shows a name between backticks as code."""
    return re.sub(r"`([\w .=-]+)`", r"<code>\1</code>", html.escape(message))


def _table(rows: Table) -> str:
    lines = (
        "".join(f"<{tag} {_CELL}>{_text(cell)}</{tag}>" for cell in row)
        for tag, row in zip(["th"] + ["td"] * len(rows), rows, strict=False)
    )
    table = f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"
    return f'<div style="max-height: 26rem; overflow: auto; margin-bottom: 1em">{table}</div>'


def _text(cell: object) -> str:
    text = "" if cell is None else f"{cell:.3f}" if isinstance(cell, float) else str(cell)
    return html.escape(text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}…")
