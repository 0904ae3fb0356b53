"""Writes an evaluation as a page: its verdict, tables, plots and examples."""

import json
import os
from pathlib import Path

import numpy as np

from credal_jax._runtime.atomic import check_output, replacing
from credal_jax.data.prediction_files import check_suffix
from credal_jax.data.table import LABEL
from credal_jax.errors import CredalError
from credal_jax.evaluation import result as figures
from credal_jax.evaluation.alignment import Details, SlotEval
from credal_jax.evaluation.result import Evaluation
from credal_jax.report import builder, plots, wording
from credal_jax.report.clusters import clusters

_MOST_BYTES = 4_000_000  # of examples


def write_report(
    result: Evaluation,
    path: str | os.PathLike[str],
    *,
    title: str = "What can be automated",
    overwrite: bool = False,
) -> None:
    """Writes an evaluation as one HTML page, which opens offline. It holds the items' texts.

    Args:
      result: The result of `evaluate`.
      path: The file to write, ending in `.html` or `.htm`. An earlier report is replaced.
      title: The page's title.
      overwrite: Whether to replace a file that is not a report.

    Examples:
      >>> import tempfile
      >>> import credal_jax as cj
      >>> data = [{"text": "Superb", "label": "good"}, {"text": "Cold soup", "label": "bad"}]
      >>> result = cj.evaluate([{"label": "good"}, {"label": "good"}], data)
      >>> with tempfile.TemporaryDirectory() as folder:
      ...     write_report(result, f"{folder}/report.html")
    """
    if not isinstance(result, Evaluation):
        raise CredalError("write_report takes the result of `evaluate`, and then a file's name.")
    target = check_report_target(path, overwrite)

    def plot(name: str, heading: str, caption: str) -> builder.Panel | None:
        return builder.panel(heading, caption, lambda ax: getattr(plots, name)(result, ax=ax))

    page = builder.render(
        "report.html",
        title=title,
        result=result,
        figures=figures,
        plot=plot,
        verdict=wording.verdict(result),
        outcomes=wording.class_outcomes(result._details),
        confusions=wording.confusions(result),
        clusters=clusters(result._details),
        examples=_examples(result._details),
    )
    with replacing(target) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def check_report_target(path: str | os.PathLike[str], overwrite: bool) -> Path:
    """Refuses a name that is not a page's, and an existing file that is not a report."""
    check_suffix(path, (".html", ".htm"), "report")
    marks = b'<footer class="quiet">credal_jax ', b'<section id="examples">'
    return check_output(path, overwrite, lambda file: all(x in file.read_bytes() for x in marks))


def _examples(details: Details) -> list[list[str | float | None]]:
    """Lists all items, or of very many a sample that takes from each action in turn."""
    order = np.random.default_rng(0).permutation(len(details.table))
    turn = np.zeros(len(order))
    for action in np.unique(details.action):
        chosen = order[details.action[order] == action]
        turn[chosen] = np.arange(len(chosen))
    rows, size = {}, 0
    for item in np.argsort(turn, kind="stable").tolist():
        rows[item] = _example(details, item)
        text = json.dumps(rows[item])
        # In the page, each of these characters is written in six.
        if (size := size + len(text) + 5 * sum(map(text.count, "<>&'"))) > _MOST_BYTES:
            break
    return [rows[item] for item in sorted(rows)]


def _example(details: Details, item: int) -> list[str | float | None]:
    """Returns an item's id, text, prediction, votes, outcome, action and three scores."""
    label, error = details.label, details.error[item]
    parts = [_answer(name, slot, item) for name, slot in details.answers.items()]
    predicted, votes = (", ".join(filter(None, side)) for side in zip(*parts, strict=True))
    if label.scale and np.isfinite(rating := label.predicted_rating[item]):
        predicted += f" (rating {rating:.2f})"
    texts = details.table.ids[item], wording.item_text(details.table, item), predicted, votes
    scores = label.epistemic[item], label.aleatoric[item], label.risk[item]
    return [
        *map(wording.shortened, texts),
        "" if np.isnan(error) else {0: "right", 1: "wrong"}.get(error, "tied"),
        str(details.action[item]),
        *(round(float(x), 3) if np.isfinite(x) else None for x in scores),
    ]


def _answer(name: str, slot: SlotEval, item: int) -> tuple[str, str]:
    """Returns a slot's prediction and votes in words. A label of a set shows only if chosen."""
    chosen, votes = slot.label[item] == 1, slot.votes[item]
    if slot.in_set:
        cast = f"{name} ({votes[1]:.3g} of {votes.sum():.3g})"
        return name if chosen[1] else "", cast if votes[1] else ""
    said = slot.classes[chosen.argmax()] if chosen.any() else ""
    ranked = [k for k in np.argsort(-votes, kind="stable")[:5] if votes[k]]
    cast = ", ".join(f"{slot.classes[k]} ({votes[k]:.3g})" for k in ranked)
    prefix = "" if name == LABEL else f"{name}: "
    return said and prefix + said, cast and prefix + cast
