"""The API reference, as Markdown from the docstrings."""

import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator

from experiments.tables.surface import MODULES, Entry, entries

_OPENING = """\
# API reference

These names are public, and stay as they are in later releases; all else may change. A class that
is shown with no arguments is only ever returned. `credal-jax COMMAND --help` lists the flags.
This page is built from the docstrings by `python -m experiments.tables`."""


def page() -> str:
    links = " · ".join(f"[{module}](#{module.replace('.', '')})" for module in MODULES)
    blocks = [_OPENING, links]
    for module in MODULES:
        blocks += [f"## {module}", *_markdown(inspect.getdoc(importlib.import_module(module)))]
        for entry in entries(module):
            blocks += [f"### {entry.name}", *_described(entry)]
    return "\n\n".join(blocks) + "\n"


def _described(entry: Entry) -> Iterator[str]:
    if entry.call:
        call = textwrap.fill(
            entry.name + entry.call, 100, subsequent_indent="    ", break_on_hyphens=False
        )
        yield f"```text\n{call}\n```"
    yield from _markdown(entry.doc)
    if unsaid := [f for f in entry.fields if not re.search(rf"\b{f}\b", entry.doc + entry.call)]:
        yield f"It holds {', '.join(f'`{field}`' for field in unsaid)}."
    for member in entry.members:
        first, *rest = _markdown(member.doc)
        yield from (f"**`{entry.name}.{member.name}{member.call}`**: {first}", *rest)


def _markdown(doc: str | None) -> Iterator[str]:
    """Examples become code, and `Args:` or `Attributes:` a list."""
    for block in (doc or "").split("\n\n") if doc else ():
        heading, _, body = block.partition("\n")
        if block.startswith(">>>"):
            yield f"```pycon\n{block}\n```"
        elif heading in ("Args:", "Attributes:"):
            items = re.findall(r"^  (\S+?): (.*(?:\n    .*)*)", body, re.MULTILINE)
            yield "\n".join(f"- `{name}`: {' '.join(words.split())}" for name, words in items)
        elif heading == "Returns:":
            yield f"Returns: {' '.join(body.split())}"
        else:
            yield block
