"""Holds the colours and helpers that all plots share."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes

# Okabe and Ito's, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, RED, GREEN, PINK, ORANGE, SKY, BLACK = COLOURS
GREY = "#666666"
DASHED: dict[str, Any] = {"color": GREY, "linewidth": 1, "linestyle": "--"}


def axes(ax: Axes | None) -> Axes:
    """Returns `ax`, or else the axes of a new figure, without the top and right borders."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def placeholder(ax: Axes, reason: str) -> Axes:
    ax.set_axis_off()
    ax.text(0.5, 0.5, reason, ha="center", va="center", color=GREY, transform=ax.transAxes)
    return ax


def legend(ax: Axes, columns: int = 4, **look: Any) -> Axes:
    spacing = {"handletextpad": 0.2, "columnspacing": 0.7}
    ax.legend(
        loc="lower right", bbox_to_anchor=(1, 1), ncols=columns, frameon=False, **spacing, **look
    )
    return ax


def short_labels(names: Sequence[str], longest: int = 24) -> list[str]:
    """Shortens users' names in the middle, and numbers any that then look alike. None is markup."""
    half = longest // 2
    cut = [x if len(x) <= longest else f"{x[: half - 1]}…{x[-half:]}" for x in names]
    cut = [f"{x} ({cut[:i].count(x) + 1})" if cut.count(x) > 1 else x for i, x in enumerate(cut)]
    return ["".join(c if c.isprintable() else " " for c in x).replace("$", r"\$") for x in cut]
