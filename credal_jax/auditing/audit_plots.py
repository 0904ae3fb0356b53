"""Draws the audit's plots: annotators' reliability and leaning, and the doubt about each item."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from credal_jax.auditing import assessment, findings
from credal_jax.auditing.findings import SlotAudit
from credal_jax.report import style
from credal_jax.report.builder import Panel, panel

_SLOTS_PLOTTED, _NAMED_IN_PLOT = 4, 25
# The colour and marker of each verdict on an annotator who could be judged, and on an item.
_ANNOTATORS = {
    assessment.RELIABLE: (style.BLUE, "o"),
    assessment.UNCERTAIN: (style.SKY, "o"),
    assessment.OWN_VIEW: (style.GREEN, "^"),
    assessment.CONTRARY: (style.PINK, "v"),
    assessment.CARELESS: (style.ORANGE, "s"),
    assessment.GUESSES: (style.RED, "X"),
    assessment.CONSTANT: (style.BLACK, "X"),
}
_ITEMS = {
    findings.CLEAR: style.BLUE,
    findings.AMBIGUOUS: style.GREEN,
    findings.MISLABELLED: style.RED,
}


def panels(audits: Sequence[SlotAudit]) -> list[Panel | None]:
    """Returns the plots of the first few slots."""
    return [
        panel(f"{one.slot.name}: " * (len(audits) > 1) + title, caption, partial(plot, one))
        for one in audits[:_SLOTS_PLOTTED]
        for plot, title, caption in (
            (_reliability, "Reliability", "0 is guessing and 1 is perfect, with 95% intervals."),
            (_leaning, "Leaning", "High and off the line is strict or lenient. Low is careless."),
            (_doubt, "Doubt about the majority", "A tie counts as a draw by lot."),
        )
    ]


def _reliability(audit: SlotAudit, ax: Axes) -> None:
    verdicts, model = audit.assessment.verdicts, audit.model
    if not (rows := np.flatnonzero(np.isin(verdicts, list(_ANNOTATORS)))).size:
        return
    rows, places = rows[np.argsort(model.reliability[rows], kind="stable")], np.zeros(len(verdicts))
    places[rows] = np.arange(len(rows))
    low, high = (model.quantile(share)[rows] for share in (0.025, 0.975))
    look: Any = {"color": style.GREY, "alpha": min(0.6, 40 / len(rows)), "rasterized": True}
    ax.hlines(places[rows], low, high, linewidth=1, **look)
    _by_verdict(ax, verdicts, model.reliability, places)
    if len(rows) <= _NAMED_IN_PLOT:
        ax.set_yticks(places[rows], style.short_labels([audit.votes.names[a] for a in rows], 16))
    ax.set(xlabel="reliability", ylabel="annotators", xlim=(min(low.min(), 0) - 0.03, 1.02))


def _leaning(audit: SlotAudit, ax: Axes) -> None:
    found, (observed, expected, _) = audit.assessment, audit.assessment.leanings
    # Of two classes it shows the rarer, and of more the one that is used most unevenly.
    uneven = np.abs(observed - expected)[found.weights == 1].sum(0)
    k = observed.sum(0).argmin() if audit.votes.n_classes == 2 else uneven.argmax()
    leaning = (observed - expected)[:, k] / observed.sum(-1).clip(1)
    _by_verdict(ax, found.verdicts, leaning, audit.model.reliability)
    ax.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    name = style.short_labels(audit.slot.classes)[k]
    ax.set(xlabel=f"share of votes for '{name}', less that expected", ylabel="reliability")


def _by_verdict(ax: Axes, verdicts: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    """Marks each annotator who could be judged, beside a dashed line at 0."""
    size = 5 if len(verdicts) <= 100 else 3
    for verdict, (colour, marker) in _ANNOTATORS.items():
        if (own := verdicts == verdict).any():
            ax.plot(x[own], y[own], marker, color=colour, ms=size, label=verdict)
    if ax.has_data():
        style.legend(style.axes(ax), 2).axvline(0, **style.DASHED)


def _doubt(audit: SlotAudit, ax: Axes) -> None:
    if shown := [verdict for verdict in _ITEMS if (audit.verdicts == verdict).any()]:
        doubts = [audit.p_wrong[audit.verdicts == verdict].clip(0, 1) for verdict in shown]
        ax.hist(doubts, 10, range=(0, 1), color=[_ITEMS[x] for x in shown], label=shown, log=True)
        ax.set(xlabel="probability that the majority is wrong", ylabel="items", ylim=(0.7, None))
        style.legend(style.axes(ax))
