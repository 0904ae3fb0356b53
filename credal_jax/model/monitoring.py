"""Watching unlabelled traffic: whether it has drifted, and what its new topics are."""

import collections
import dataclasses
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy
from jaxtyping import Bool
from sklearn.preprocessing import normalize

from credal_jax._runtime import notebook
from credal_jax._runtime.atomic import check_output
from credal_jax.data.prediction_files import write_files
from credal_jax.data.queue_files import QUEUED, SAMPLE, TOPIC, TOPICS_FILE, with_blanks
from credal_jax.data.table import Slot, VoteTable
from credal_jax.decisions.drift import FEWEST_ROWS, DriftTest, past_rounding
from credal_jax.decisions.policy import ACTIONS
from credal_jax.decisions.units import item_hashes
from credal_jax.encoders.features import Features, Indices
from credal_jax.errors import CredalError, printable
from credal_jax.model.predictions import Predictions
from credal_jax.model.queues import Row, input_row
from credal_jax.report import builder, clusters

if TYPE_CHECKING:
    from credal_jax.model.model import Model

FILES = ("monitor.html", "summary.json", TOPICS_FILE, "items.csv", "sample.csv")

# A topic has this many distinct items, and is so common that the training rows would have held
# this many if it were not new.
_FEWEST_ITEMS, _FEWEST_EXPECTED = 6, 5
# Most items near a topic are unfamiliar, and far more than chance would give.
_LEAST_UNFAMILIAR, _SIGNIFICANCE = 0.6, 1e-5
_MOST_COMPARED, _MOST_SINGLES = 20_000, 500
_CONCEPT_DRIFT = (
    "Texts alone cannot show a change in what the labels mean. That needs a labelled random "
    "sample, which `monitor --sample=200` draws."
)


class Topic(NamedTuple):
    """A group of similar unfamiliar items.

    Attributes:
      name: `topic-1` for the largest, and so on.
      size: Its number of items.
      keywords: The words that set it apart from the other items.
      examples: Its most typical texts.
      ids: Its items' ids, or their positions if they have none. The most typical is first.
      predicted: The label that the model gives most of them now, or None with no label.
    """

    name: str
    size: int
    keywords: list[str]
    examples: list[str]
    ids: list[Any]
    predicted: str | None


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Monitoring:
    """What `Model.monitor` found. Printing it gives a summary.

    Attributes:
      model_id: The model that was watched.
      tests: Each comparison with the calibration rows, with its `name`, its value `now` and
        `before`, its `p_value` and its `alarm`. There are none with under 30 distinct items.
      actions: The number of items with each action.
      topics: The new topics, the largest first.
    """

    model_id: str
    tests: list[DriftTest]
    actions: dict[str, int]
    topics: list[Topic]
    _table: VoteTable
    _slots: tuple[Slot, ...]
    _has_target: bool
    # The rows of items.csv: each one's position, topic and predicted label.
    _queue: list[tuple[int, str, str | None]]

    @property
    def drifted(self) -> bool:
        """Whether any test raised an alarm."""
        return any(test.alarm for test in self.tests)

    @property
    def verdict(self) -> str:
        """Says whether the model's risk and error targets can still be believed."""
        claims = "error target" if self._has_target else "risk"
        if not self.tests:
            return f"Too few rows to say: the test needs {FEWEST_ROWS} distinct items."
        if self.drifted:
            causes = "; ".join(str(test) for test in self.tests if test.alarm)
            return f"These items have drifted: {causes}. Do not rely on the model's {claims}."
        doubt = ", apart from the new topics" if self.topics else ""
        return (
            "These items resemble the calibration rows. Nothing speaks against the model's "
            f"{claims}{doubt}."
        )

    def sample(self, count: int) -> list[Row]:
        """Draws items at random. Once labelled they can calibrate, which a queue cannot."""
        if count < 1:
            raise CredalError(f"--sample must be 1 or more; got {count}.")
        rows = (input_row(self._table, item) for item in self._drawn(count).tolist())
        return [shown | {"split": "validation", QUEUED: SAMPLE} | kept for shown, kept in rows]

    def to_dict(self) -> dict[str, Any]:
        """Returns what `summary.json` holds, which is no item's id or text."""
        return {
            "model_id": self.model_id,
            "items": len(self._table),
            "drifted": self.drifted,
            "verdict": self.verdict,
            "tests": [test._asdict() for test in self.tests],
            "actions": self.actions,
            "topics": [
                {"name": x.name, "size": x.size, "keywords": x.keywords} for x in self.topics
            ],
        }

    def save(
        self, path: str | os.PathLike[str], *, sample: int = 0, overwrite: bool = False
    ) -> None:
        """Writes `monitor.html`, `summary.json`, `topics.csv` and `items.csv` to a folder.

        With `sample`, it also writes that many random items to `sample.csv`, to be labelled. Those
        are left out of `items.csv`, since a row that trains cannot calibrate.
        """
        check_target(folder := Path(path).expanduser(), overwrite)
        topics: list[Any] = [
            {TOPIC: x.name, "label": None, "size": x.size, "keywords": ", ".join(x.keywords)}
            | {"examples": "\n".join(x.examples), "predicted": x.predicted}
            for x in self.topics
        ]
        page = builder.render("monitor.html", title="New traffic", seen=self, advice=self._advice)
        texts = {"monitor.html": page, "summary.json": json.dumps(self.to_dict(), indent=1)}
        tables = {TOPICS_FILE: topics, "items.csv": with_blanks(self._items(sample), self._slots)}
        if sample:
            tables["sample.csv"] = with_blanks(self.sample(sample), self._slots)
        headers = {TOPICS_FILE: (TOPIC, "label", "size", "keywords"), "items.csv": ("id",)}
        write_files(folder, texts, tables, headers)

    def _drawn(self, count: int) -> Indices:
        return np.random.default_rng(0).permutation(len(self._table))[:count]

    def _items(self, sample: int) -> Iterator[Row]:
        hashes = item_hashes(self._table)
        sampled = np.isin(hashes, hashes[self._drawn(sample)])
        for item, topic, label in (entry for entry in self._queue if not sampled[entry[0]]):
            shown, kept = input_row(self._table, item)
            advice = {TOPIC: topic, "predicted": label, "split": "train", QUEUED: "data"}
            yield shown | advice | kept

    @property
    def _advice(self) -> list[str]:
        steps = (
            "Type a class beside each topic in topics.csv, which labels its items in items.csv. A "
            "label in items.csv overrules it. Then give items.csv to `update`, with the old data."
        )
        return [steps] * bool(self.topics) + [_CONCEPT_DRIFT]

    def __repr__(self) -> str:
        actions = ", ".join(f"{count:,} {action}" for action, count in self.actions.items())
        topics = [
            f"  {x.name} ({', '.join([f'{x.size:,} items', *x.keywords])}): {x.examples[0]!r}"
            for x in self.topics[:20]
        ]
        found = f"New topics: {len(self.topics) or 'none'}."
        lines = [self.verdict, f"{len(self._table):,} items: {actions}.", found, *topics]
        return printable("\n".join([*lines, *self._advice]))

    def _repr_html_(self) -> str:
        rows = [(x.name, x.size, ", ".join(x.keywords), x.examples[0]) for x in self.topics]
        table = [("Topic", "Items", "Keywords", "Example"), *rows] if rows else []
        return notebook.card(self.verdict, notes=self._advice, tables=[table])


def check_target(folder: Path, overwrite: bool) -> None:
    """Refuses to replace earlier files, in which someone may have typed labels."""
    for name in FILES[2:] + FILES[:2]:
        check_output(folder / name, overwrite)


def monitor(model: "Model", table: VoteTable) -> Monitoring:
    if not len(table):
        raise CredalError("There are no items to monitor.")
    features = model._features(table)
    predictions = model._predict(table, features, bounds=False)
    threshold, label = model._contents.policy.thresholds.epistemic, model.slots[0]
    unfamiliar = predictions.epistemic > past_rounding(threshold)
    unfamiliar &= np.array(["empty" not in flags for flags in features.flags])
    names = np.array(label.classes if model._contents.preset.has_label else [None] * 2, object)
    labels = names.take(predictions._choices[:, 0], mode="clip")

    groups = _new_topics(model, predictions, features, unfamiliar)
    numbered = all(name == str(position) for position, name in enumerate(table.ids))
    topics, queue = list[Topic](), []
    for rows, (keywords, examples) in zip(groups, clusters.describe(table, groups), strict=True):
        ids = [row if numbered else table.ids[row] for row in rows.tolist()]
        ((commonest, _),) = collections.Counter(labels[rows]).most_common(1)
        name = f"topic-{len(topics) + 1}"
        topics.append(Topic(name, len(rows), keywords, examples, ids, commonest))
        queue += [(row, name, labels[row]) for row in rows.tolist()]
        unfamiliar[rows] = False
    singles = np.random.default_rng(0).permutation(np.flatnonzero(unfamiliar))[:_MOST_SINGLES]
    return Monitoring(
        model_id=model.id,
        tests=model._drift_tests([predictions._traffic(features)]),
        actions={action: int(np.sum(predictions.action == action)) for action in ACTIONS},
        topics=topics,
        _table=table,
        _slots=model.slots,
        _has_target=any(promise.met for promise in model.promises),
        _queue=queue + [(row, "", labels[row]) for row in singles.tolist()],
    )


def _new_topics(
    model: "Model",
    predictions: Predictions,
    features: Features,
    unfamiliar: Bool[np.ndarray, " items"],
) -> list[Indices]:
    """Clusters the unfamiliar items, and keeps those that familiar traffic would not give."""
    contents = model._contents
    vectors = contents.preset.content_vectors(contents.state, features)
    _, distinct, copies = np.unique(item_hashes(predictions.items), True, True)
    if not vectors or not (rows := distinct[unfamiliar[distinct]]).size:
        return []
    compared = distinct[:_MOST_COMPARED]  # They are in the order of their hashes.
    own, around = (normalize(vectors[x] + 1e-9) for x in (rows, compared))
    fewest = max(_FEWEST_ITEMS, _FEWEST_EXPECTED * len(distinct) / len(contents.trained_on))
    usual = np.mean(contents.calibration.scores.epistemic > contents.policy.thresholds.epistemic)
    topics = []
    for members in clusters.cluster(own):
        centre = own[members].mean(0)
        near = unfamiliar[compared[around @ centre >= np.median(own[members] @ centre) * 0.85]]
        chance = scipy.stats.binom.sf(near.sum() - 1, len(near), usual)
        if len(members) >= fewest and chance < _SIGNIFICANCE and near.mean() >= _LEAST_UNFAMILIAR:
            ranks = np.full(len(distinct), len(members))
            ranks[copies[rows[members]]] = np.arange(len(members))
            with_copies = np.argsort(ranks[copies], kind="stable")
            topics.append(with_copies[: np.sum(ranks[copies] < len(members))])
    return sorted(topics, key=len, reverse=True)
