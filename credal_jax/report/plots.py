"""Draws an evaluation's plots: of the scores, of classes and concepts, and of credal sets."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.ticker import PercentFormatter

from credal_jax.decisions.confidence import rate_interval
from credal_jax.evaluation.alignment import PerItem, SlotEval
from credal_jax.evaluation.metrics import equal_mass_bins, error_at_coverage, normalised
from credal_jax.evaluation.result import Evaluation, Lines
from credal_jax.report import style

Bounds = Float[np.ndarray, " 3"]
Chosen = Mapping[str, Int[np.ndarray, " _rows"]]

MOST_LINES, MOST_CONFUSED = 40, 80
_MOST_POINTS, _MOST_TICKS, _SETS_PER_ACTION = 4000, 11, 5
_CORNERS = np.array([[0, 0], [0.5, 0.75**0.5], [1, 0]])
_ACTION_STYLES = {
    "trust": (style.BLUE, "o"),
    "data": (style.ORANGE, "s"),
    "review": (style.GREEN, "^"),
    "abstain": (style.BLACK, "X"),
}
_DOTS: dict[str, Any] = {"ms": 3.5, "mew": 0, "alpha": 0.6, "rasterized": True}


def uncertainty_map(result: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Plots the items' two scores, marked by action, with the model's thresholds on them.

    Args:
      result: The result of `evaluate`.
      ax: The axes to draw on. By default, those of a new figure.

    Returns:
      The axes.
    """
    ax, details = style.axes(ax), result._details
    x, y = details.label.aleatoric, details.label.epistemic
    if not (rows := _sample(x + y)).size:
        return style.placeholder(ax, "The predictions have no epistemic and aleatoric scores.")
    for action, (colour, marker) in _ACTION_STYLES.items():
        shown, count = rows[details.action[rows] == action], (details.action == action).sum()
        ax.plot(x[shown], y[shown], marker, color=colour, label=f"{action} ({count:,})", **_DOTS)
    for line, threshold in zip((ax.axhline, ax.axvline), details.thresholds or (), strict=False):
        if threshold is not None:
            line(threshold, color=style.GREY, linewidth=1)
    ax.set(xlabel="aleatoric: annotators would disagree", ylabel="epistemic: lacks knowledge")
    return style.legend(ax, markerscale=2, handlelength=1)


def risk_coverage(result: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Plots the error rate among the items with the lowest scores, as more of them are accepted.

    Args:
      result: The result of `evaluate`.
      ax: The axes to draw on. By default, those of a new figure.

    Returns:
      The axes.
    """
    ax, label, error = style.axes(ax), result._details.label, result._details.error
    scores = {
        "risk": (label.risk, style.BLUE, "-"),
        "max-probability": (-label.probabilities.max(-1), style.RED, ":"),
        "epistemic": (label.epistemic, style.ORANGE, "--"),
        "aleatoric": (label.aleatoric, style.GREEN, "-."),
    }
    coverage = np.linspace(0.05, 1, 96)
    for name, (score, colour, line) in scores.items():
        if (rows := np.isfinite(score + error)).any():
            rates = error_at_coverage(score[rows], error[rows], coverage)
            ax.plot(coverage, rates, color=colour, linestyle=line, label=name)
    if not ax.lines:
        return style.placeholder(ax, "The predictions have no score to rank by.")
    share, rate = result["trusted_share"].value, result["trusted_error"].value
    if share is not None and rate is not None:
        ax.plot(share, rate, "o", color=style.BLACK, label="what is trusted now", clip_on=False)
    ax.set(xlabel="share accepted, lowest score first", ylabel="errors among them")
    ax.set(xlim=(0, 1), ylim=(0, None))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return style.legend(ax, 3)


def reliability(result: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Plots the stated probability of an error against the observed rate, in equal-mass bins.

    Args:
      result: The result of `evaluate`.
      ax: The axes to draw on. By default, those of a new figure.

    Returns:
      The axes.
    """
    ax, details = style.axes(ax), result._details
    stated, name = details.label.risk, "risk"
    if np.isnan(stated).all():
        stated, name = 1 - details.label.confidence, "1 - the label's probability"
    if np.isnan(stated + details.error).all():
        return style.placeholder(ax, "The predictions have no risk and no probabilities.")
    _binned(ax, stated, details.error, details.units, rate_interval)
    ax.set(xlabel=name, ylabel="observed error rate")
    return ax


def disagreement(result: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Plots `aleatoric` against the entropy of the votes, with their correlation and its ceiling.

    Args:
      result: The result of `evaluate`.
      ax: The axes to draw on. By default, those of a new figure.

    Returns:
      The axes.
    """
    ax, details = style.axes(ax), result._details
    if np.isnan(details.label.aleatoric + details.entropy).all():
        return style.placeholder(ax, "This needs an aleatoric score, and items with two votes.")
    _binned(ax, details.label.aleatoric, details.entropy, details.units, _mean_interval)
    target = "spread" if any(slot.scale for slot in details.answers.values()) else "entropy"
    ax.set(xlabel="aleatoric, in nats", ylabel=f"{target} of the votes")
    figures = {"rho": result["rho_aleatoric_entropy"], "noise ceiling": result.ceilings["label"]}
    words = (f"{name} {figure}" for name, figure in figures.items() if figure[0] is not None)
    ax.set_title("\n".join(words), loc="left", fontsize="medium")
    return ax


def reducible(result: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Plots `reducible` against the distance that it predicts, for each fifth of the items."""
    ax, details = style.axes(ax), result._details
    _binned(ax, details.label.reducible, details.brier_parts[0], details.units, _mean_interval, 5)
    ax.set(xlabel="reducible", ylabel="measured distance from the true shares")
    return ax


def ratings(result: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Plots each item's mean vote on an ordered label against its `rating`."""
    ax, label = style.axes(ax), result._details.label
    x, y = label.predicted_rating, label.mean_value(label.votes)
    if not (rows := _sample(x + y)).size:
        return style.placeholder(ax, "This needs an ordered label, with votes.")
    ax.plot(x[rows], y[rows], "o", color=style.BLUE, **_DOTS)
    ax.axline((y[rows[0]], y[rows[0]]), slope=1, **style.DASHED)
    levels = {at: name for at, name in zip(label.scale, label.classes, strict=True) if at == at}
    if len(levels) <= _MOST_TICKS:
        ax.set_yticks(list(levels), style.short_labels(list(levels.values()), 16))
    ax.set(xlabel="rating", ylabel="mean vote")
    return ax


def _sample(values: PerItem) -> Int[np.ndarray, " sampled"]:
    """Returns the items whose value is known in a random order, or of very many a sample."""
    return np.random.default_rng(0).permutation(np.flatnonzero(np.isfinite(values)))[:_MOST_POINTS]


def _binned(
    ax: Axes,
    stated: PerItem,
    observed: PerItem,
    units: Int[np.ndarray, " items"],
    interval: Callable[..., tuple[float, float]],
    most_bins: int = 10,
) -> None:
    """Plots each bin's means, with a 95% interval, beside the diagonal."""
    count = int(np.clip(np.isfinite(stated + observed).sum() // 20, 1, most_bins))
    bins = equal_mass_bins(stated + 0 * observed, count)
    if parts := [bins == one for one in np.unique(bins[bins >= 0])]:
        x, y = (np.array([values[part].mean() for part in parts]) for values in (stated, observed))
        ends = np.array([interval(observed[p], np.ones(p.sum()), units[p]) for p in parts])
        ax.axline((0, 0), slope=1, **style.DASHED)
        ax.errorbar(x, y, np.abs(ends.T - y), fmt="o-", color=style.BLUE, markersize=4)


def _mean_interval(
    totals: PerItem, counts: PerItem, units: Int[np.ndarray, " items"]
) -> tuple[float, float]:
    """Returns the normal interval of a mean, with a cluster-robust standard error."""
    mean = totals.sum() / counts.sum()
    margin = 1.96 * np.linalg.norm(np.bincount(units, totals - mean * counts)) / counts.sum()
    return float(mean - margin), float(mean + margin)


def per_class(result: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Plots each class's recall, its coverage, and its share that is trusted and wrong.

    Args:
      result: The result of `evaluate`.
      ax: The axes to draw on. By default, those of a new figure.

    Returns:
      The axes.
    """
    titles = {
        "recall": "recall",
        "label_set_coverage": "in label_set",
        "let_through": "trusted and wrong",
    }
    return _dot_plot(style.axes(ax), result.classes, titles, "The data has no label.")


def per_concept(result: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Plots each concept's accuracy, and how well its two scores do their jobs.

    Args:
      result: The result of `evaluate`.
      ax: The axes to draw on. By default, those of a new figure.

    Returns:
      The axes.
    """
    titles = {
        "accuracy": "accuracy",
        "rho_aleatoric_entropy": "rho(aleatoric, H)",
        "auroc_epistemic": "error AUROC of epistemic",
    }
    return _dot_plot(style.axes(ax), result.concepts, titles, "The data has no concepts.")


def _dot_plot(ax: Axes, lines: Lines, titles: Mapping[str, str], if_empty: str) -> Axes:
    """Plots figures with their intervals. Of very many lines, it keeps those with most items."""
    first = next(iter(titles))
    sizes = {name: lines[name][first].n for name in lines if lines[name][first].n}
    if not (largest := sorted(sizes, key=lambda name: -sizes[name])):
        return style.placeholder(ax, if_empty)
    names = [name for name in lines if name in largest[:MOST_LINES]]
    looks = zip((style.BLUE, style.GREEN, style.RED), "o^s", (-0.22, 0, 0.22), strict=True)
    for (key, title), (colour, marker, shift) in zip(titles.items(), looks, strict=True):
        value, low, high = np.array([lines[name][key][:3] for name in names], float).T
        if np.isfinite(value).any():
            places = np.arange(len(names)) + shift
            ax.hlines(places, low, high, color=colour, linewidth=1)
            ax.plot(value, places, marker, color=colour, markersize=4.5, label=title)
    for edge in range(1, len(names)):
        ax.axhline(edge - 0.5, color="#e5e5e5", linewidth=0.8, zorder=0)
    ax.set_yticks(range(len(names)), style.short_labels(names, 28))
    ax.set(ylim=(len(names) - 0.5, -0.5), xlim=(min(ax.get_xlim()[0], -0.02), 1.02))
    return style.legend(ax, handlelength=1)


def confusion_matrix(result: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Plots, for the items of each majority class, how many get each predicted class.

    Args:
      result: The result of `evaluate`.
      ax: The axes to draw on. By default, those of a new figure.

    Returns:
      The axes.
    """
    ax, label = style.axes(ax), result._details.label
    if not (counts := label.confusion).any():
        return style.placeholder(ax, "This needs a label, with votes.")
    kept = np.sort(np.argsort(-counts.sum(0) - counts.sum(1), kind="stable")[:MOST_CONFUSED])
    shares = np.nan_to_num(normalised(counts))[np.ix_(kept, kept)]
    ax.imshow(shares, cmap="Blues", norm=PowerNorm(0.6, 0, 1), interpolation="none")
    size = _name_classes(ax, [label.classes[k] for k in kept], 16 if len(kept) < 15 else 40)
    for (row, column), count in np.ndenumerate(counts[np.ix_(kept, kept)]):
        if count or len(kept) < 8:
            colour = "white" if shares[row, column] > 0.45 else "black"
            text = f"{count:.1f}".removesuffix(".0") if len(kept) < 15 else f"{count:.0f}"
            ax.text(column, row, text, ha="center", va="center", color=colour, size=size - 1)
    ax.set(xlabel="predicted", ylabel="the annotators' class")
    return ax


def class_doubt(result: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Plots, for the items of each class, each class's share of the epistemic uncertainty.

    Args:
      result: The result of `evaluate`.
      ax: The axes to draw on. By default, those of a new figure.

    Returns:
      The axes.
    """
    ax, label = style.axes(ax), result._details.label
    if not (rows := np.isfinite(label.epistemic_by_class + label.truth).all(-1)).any():
        return style.placeholder(ax, "The predictions have no epistemic_by_class.")
    kept = np.sort(np.argsort(-label.truth[rows].sum(0), kind="stable")[:MOST_LINES])
    shares = np.nan_to_num(normalised(label.truth[rows].T @ label.epistemic_by_class[rows]))
    image = ax.imshow(shares[np.ix_(kept, kept)], cmap="cividis", vmin=0, interpolation="none")
    ax.figure.colorbar(image, ax=ax, label="share of the doubt", shrink=0.6)
    _name_classes(ax, [label.classes[k] for k in kept], 16 if len(kept) < 15 else 40)
    ax.set(xlabel="class in doubt", ylabel="the annotators' class")
    return ax


def _name_classes(ax: Axes, classes: Sequence[str], longest: int) -> int:
    """Names a matrix's rows and columns, and returns the size of font that fits them."""
    names, size = style.short_labels(classes, longest), 9 if len(classes) < 15 else 7
    upright = len(names) * max(map(len, names)) > 30
    ax.set_xticks(range(len(names)), names, rotation=90 if upright else 0, fontsize=size)
    ax.set_yticks(range(len(names)), names, fontsize=size)
    return size


def credal_sets(result: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Plots five items of each action, with the probability bounds that enclose their credal sets.

    Two classes are drawn as intervals. Of over three, each item's likeliest two are kept apart.
    With no label it shows the concept whose bounds are widest.

    Args:
      result: The result of `evaluate`.
      ax: The axes to draw on. By default, those of a new figure.

    Returns:
      The axes.
    """
    ax, details = style.axes(ax), result._details
    widths = {
        n: np.nanmean(s.width) for n, s in details.answers.items() if np.isfinite(s.width).any()
    }
    if not widths:
        return style.placeholder(ax, "The predictions have no probability bounds.")
    slot = details.answers[name := max(widths, key=widths.__getitem__)]
    rows = _sample(slot.width + slot.confidence)
    chosen = {x: rows[details.action[rows] == x][:_SETS_PER_ACTION] for x in _ACTION_STYLES}
    (_intervals if len(slot.classes) <= 2 else _triangle)(ax, slot, chosen)
    if slot is not details.label:
        ax.set_title(style.short_labels([name])[0], loc="left", fontsize="medium")
    return ax


def _intervals(ax: Axes, slot: SlotEval, chosen: Chosen) -> None:
    for line, (action, rows) in enumerate(chosen.items()):
        colour, marker = _ACTION_STYLES[action]
        places = line + np.linspace(-0.3, 0.3, _SETS_PER_ACTION)[: len(rows)]
        ax.hlines(places, slot.lower[rows, -1], slot.upper[rows, -1], color=colour, linewidth=2)
        ax.plot(slot.probabilities[rows, -1], places, marker, color=colour, markersize=4)
    ax.set_yticks(range(len(chosen)), list(chosen))
    ax.set(xlabel=f"probability of {style.short_labels(slot.classes)[-1]}", xlim=(-0.02, 1.02))
    ax.invert_yaxis()


def _triangle(ax: Axes, slot: SlotEval, chosen: Chosen) -> None:
    names, count = style.short_labels(slot.classes, 20), len(slot.classes)
    if count > 3:
        names = ["the likeliest class", "all others", "the runner-up"]

    def merged(values: Float[np.ndarray, "items classes"], row: int | np.integer) -> Bounds:
        second, first = values[row, np.argsort(slot.probabilities[row])[-2:]]
        others = values[row].sum() - first - second
        return values[row] if count == 3 else np.r_[first, others, second]

    ax.fill(*_CORNERS.T, facecolor="none", edgecolor=style.GREY, linewidth=1)
    for (x, y), name, side in zip(_CORNERS, names, ("left", "center", "right"), strict=True):
        ax.text(x, y + (0.03 if y else -0.06), name, ha=side)
    for action, rows in chosen.items():
        colour, marker = _ACTION_STYLES[action]
        for row in rows:
            outline = polygon(merged(slot.lower, row), merged(slot.upper, row)) @ _CORNERS
            ax.fill(*outline.T, color=colour, alpha=0.25)
        centres = np.reshape([merged(slot.probabilities, row) for row in rows], (-1, 3)) @ _CORNERS
        ax.plot(*centres.T, marker, color=colour, markersize=4, label=action)
    ax.set(aspect="equal", ylim=(-0.08, 0.95))
    ax.set_axis_off()
    ax.legend(loc="upper right", frameon=False, handletextpad=0)


def polygon(lower: Bounds, upper: Bounds) -> Float[np.ndarray, "6 3"]:
    """Returns the corners, in order, of the three-class distributions within the bounds."""
    corners = []
    # Each corner gives what the lower bounds leave over to the classes in some order.
    for order in itertools.permutations(range(3)):
        corner = lower.copy()
        for k in order:
            corner[k] += np.clip(1 - corner.sum(), 0, upper[k] - lower[k])
        corners.append(corner)
    return np.array(corners)[[0, 2, 3, 5, 4, 1]]
