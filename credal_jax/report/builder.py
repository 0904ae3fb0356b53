"""Builds a page: one HTML file that holds its own styles and plots, and opens offline.

A page is a template in `assets/` that extends `base.html` and uses the macros of `parts.html`.
Templates escape every value, so users' text stays text.
"""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jinja2
import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import credal_jax
from credal_jax._runtime.notebook import prose
from credal_jax.data.table import VoteTable

# The browser draws the text, so that a class's name may be in any script.
_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9.5, "text.usetex": False}
_WIDTH, _HEIGHT = 5.4, 3.7  # inches
_FEW_COLUMNS = 14


class Panel(NamedTuple):
    """A plot as the `source` of an image. A wide one takes the page's whole width."""

    title: str
    caption: str
    source: str
    is_wide: bool


def panel(title: str, caption: str, draw: Callable[[Axes], object]) -> Panel | None:
    """Draws a plot, or returns None if it has no data. One with many names gets room for them."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, drawn = Figure(figsize=(_WIDTH, _HEIGHT), layout="constrained"), io.BytesIO()
        draw(ax := figure.subplots())
        if not ax.has_data():
            return None
        rows, columns = len(ax.get_yticks()), len(ax.get_xticks())
        side = min(4 + 0.2 * columns, 13)
        is_wide = columns > _FEW_COLUMNS
        figure.set_size_inches((side, side) if is_wide else (_WIDTH, max(_HEIGHT, 0.24 * rows + 1)))
        figure.savefig(drawn, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(drawn.getvalue()).decode()}"
    return Panel(title, caption, source, is_wide)


def percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.1 or 0.99 < share < 1 else f"{share:.0%}"


def count(number: float) -> str:
    """Formats a number of items, in which tied items count as fractions."""
    return f"{number:,.1f}".removesuffix(".0")


def item_text(table: VoteTable, item: int) -> str:
    return " ‖ ".join(table.text_fields(item).values())


def shortened(text: str, longest: int = 500) -> str:
    return text if len(text) <= longest else f"{text[:longest]}…"


def render(template: str, *, title: str, **values: object) -> str:
    """Fills in a template. Its filters are `percent`, `count`, and `prose` for our own messages."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "assets"),
        autoescape=True,
        extensions=["jinja2.ext.do"],
        undefined=jinja2.StrictUndefined,
    )
    pages.filters |= {"percent": percent, "count": count, "prose": lambda x: Markup(prose(x))}
    return pages.get_template(template).render(values, title=title, version=credal_jax.__version__)
