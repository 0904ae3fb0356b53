"""Writes an evaluation as a page: its verdict, tables, plots and examples."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from credal_jax._runtime.atomic import check_output, replacing
from credal_jax.data.prediction_files import check_suffix
from credal_jax.data.table import BINARY, LABEL
from credal_jax.decisions.confidence import rate_interval
from credal_jax.errors import CredalError
from credal_jax.evaluation import result as figures
from credal_jax.evaluation.alignment import Details, SlotEval
from credal_jax.evaluation.result import Evaluation
from credal_jax.report import builder, plots
from credal_jax.report.builder import count, percent
from credal_jax.report.clusters import clusters

_MOST_BYTES = 4_000_000  # of examples
_MOST_EXPLAINED, _LONGEST_EXPLAINED = 6, 160


class ClassOutcome(NamedTuple):
    """`caught` items are trusted and right, and `wrong` ones trusted and wrong."""

    name: str
    size: float
    caught: float
    wrong: float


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
        verdict=_verdict(result),
        outcomes=_class_outcomes(result._details),
        confusions=_confusions(result),
        clusters=clusters(result._details),
        explanations=_explanations(result._details),
        examples=_examples(result._details),
    )
    with replacing(target) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def check_report_target(
    path: str | os.PathLike[str], overwrite: bool, section: str = "examples"
) -> Path:
    """Refuses a name that is not a page's, and an existing file that is no page with `section`."""
    check_suffix(path, (".html", ".htm"), "report")
    marks = b'<footer class="quiet">credal_jax ', f'<section id="{section}">'.encode()
    return check_output(path, overwrite, lambda file: all(x in file.read_bytes() for x in marks))


def _verdict(result: Evaluation) -> list[str]:
    """Returns a headline and its sentences. A model that adds nothing is called so first."""
    headline, automated = _automation(result)
    if not (constant := result._constant):
        return [headline, automated]
    ours, theirs = (percent(1 - np.nanmean(x)) for x in (result._details.error, constant.error))
    compared = (
        f"Over all items it is right on {ours}, and always answering {constant.answer} would be "
        f"right on {theirs}."
    )
    if constant.warning:
        return [constant.warning, compared, automated]
    return [headline, automated, compared]


def _automation(result: Evaluation) -> tuple[str, str]:
    details, share, rate = result._details, result["trusted_share"], result["trusted_error"]
    if share.value is None:
        return "These predictions do not say which to trust.", ""
    if not share.value:
        return "Nothing can be automated.", "The model trusts none of these items."
    trusted = details.action == "trust"
    headline = f"{percent(share.value)} of the items can be automated"
    counted = f"The model trusts {trusted.sum():,} of {result.items:,} items."
    if rate.value is None or result._constant is None:
        return f"{headline}.", f"{counted} None of them has votes to check it by."
    checked = f"the {rate.n:,} with votes" if rate.n < trusted.sum() else "those"
    errors, where = count(rate.value * rate.n), "" if LABEL in details.answers else " in some part"
    # Even an evaluation without intervals must not state this rate as certain.
    rows = trusted & np.isfinite(details.error)
    low, high = rate_interval(details.error[rows], np.ones(rate.n), details.units[rows])
    return (
        f"{headline}, with {percent(rate.value)} errors among them.",
        f"{counted} Of {checked}, {errors} {'is' if errors == '1' else 'are'} wrong{where} (95% "
        f"interval: {percent(low)} to {percent(high)}). Always answering {result._constant.answer} "
        f"would be wrong on {count(result._constant.error[rows].sum())} of them.",
    )


def _confusions(result: Evaluation) -> list[tuple[float, str, str]]:
    """Returns the confusions, commonest first: the count, the true class and the predicted one."""
    pairs = ((n, voted, said) for voted, row in result.confusion.items() for said, n in row.items())
    return sorted((x for x in pairs if x[0] and x[1] != x[2]), key=lambda x: -x[0])


def _class_outcomes(details: Details) -> list[ClassOutcome]:
    """Counts each class's items, the least caught first; with no label, each concept's."""
    found, trusted = [], details.action == "trust"
    for name, slot in details.answers.items():
        right, true = slot.tallies[:2]
        counts = zip(true.sum(0), trusted @ right, trusted @ (true - right), strict=True)
        titles = [x if name == LABEL else f"{name}: {x}" for x in slot.classes]
        lines = [ClassOutcome(title, *own) for title, own in zip(titles, counts, strict=False)]
        is_yes_or_no = name != LABEL and slot.classes == BINARY
        found += [lines[1]._replace(name=name)] if is_yes_or_no else lines
    return sorted((x for x in found if x.size), key=lambda x: (x.caught / x.size, -x.size))


def _explanations(details: Details) -> list[tuple[str, object, object]]:
    """Explains a few short texts: of each action, a wrong one and a right one."""
    if not (explain := details.explain):
        return []
    table, chosen = details.table, dict[tuple[str, bool], int]()
    texts, contents = [builder.item_text(table, item) for item in range(len(table))], table.contents
    for item, text in enumerate(texts):
        if 0 < len(text) <= _LONGEST_EXPLAINED:
            chosen.setdefault((details.action[item], details.error[item] > 0.5), item)
    items = [chosen[key] for key in sorted(chosen, reverse=True)[:_MOST_EXPLAINED]]
    return [(texts[i], answer_in_words(details, i)[1], explain(contents[i])) for i in items]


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
    predicted, votes = answer_in_words(details, item)
    if label.scale and np.isfinite(rating := label.predicted_rating[item]):
        predicted += f" (rating {rating:.2f})"
    texts = details.table.ids[item], builder.item_text(details.table, item), predicted, votes
    scores = label.epistemic[item], label.aleatoric[item], label.risk[item]
    return [
        *map(builder.shortened, texts),
        "" if np.isnan(error) else {0: "right", 1: "wrong"}.get(error, "tied"),
        str(details.action[item]),
        *(round(float(x), 3) if np.isfinite(x) else None for x in scores),
    ]


def answer_in_words(details: Details, item: int) -> list[str]:
    """Returns an item's prediction, and its votes."""
    parts = [_answer(name, slot, item) for name, slot in details.answers.items()]
    return [", ".join(filter(None, side)) for side in zip(*parts, strict=True)]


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
