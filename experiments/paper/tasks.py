"""A data set as methods see it, and the rows that they are scored on."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from credal_jax.baselines import Bench, Estimate
from credal_jax.baselines.bench import Baseline, Trainer
from credal_jax.baselines.estimate import GroundTruth
from credal_jax.config import ENCODING, Config
from credal_jax.data.given import as_table
from credal_jax.data.joining import join_tables
from credal_jax.data.table import VoteTable, group_draws
from credal_jax.encoders.encoder import Encoder
from credal_jax.encoders.features import Features, Indices
from credal_jax.errors import CredalError
from experiments.paper import ranking
from experiments.paper.questions import QUESTION_SETS, load_questions
from experiments.runs import data_digest, digest, files_digest, model_code

FOREIGN = "foreign"


class ResumableBench(Bench):
    """A bench on given features that keeps its networks in `folder`.

    It also has the level `"candidates"`, where every answer with a vote is right.
    """

    def __init__(
        self,
        table: VoteTable,
        features: Features,
        level: str,
        folder: Path,
        settings: dict[str, Any],
    ) -> None:
        self._prepare(table, level, settings)
        trainer = ranking.CandidateTrainer if level == "candidates" else Trainer
        self._trainer = trainer(self, features, settings, folder)


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """`split` names the rows to score. Questions are cross-validated, so there it is all of them.

    Nothing is encoded until a method runs.
    """

    table: VoteTable
    split: str
    level: str
    encoder: str
    settings: Mapping[str, Any]
    folder: Path

    @functools.cached_property
    def configuration(self) -> dict[str, Any]:
        chosen = {name: getattr(self, name) for name in ("split", "level", "settings")}
        encoder = self._encoder and self._encoder.spec.digest
        return {"data": data_digest(self.table), "encoder": encoder, **chosen}

    @functools.cached_property
    def scored(self) -> Indices:
        wanted = np.isin(self.table.splits, (self.split, FOREIGN)) | (self.level == "candidates")
        if self.split not in self.table.splits and self.level != "candidates":
            raise CredalError(f"--split: the data has no {self.split} rows.")
        return np.flatnonzero(wanted)

    def truth(self, rows: Indices) -> GroundTruth:
        return GroundTruth.of(self.table.take(rows), any_voted=self.level == "candidates")

    def run(self, method: Baseline, seed: int, rows: Indices) -> Estimate:
        """Each of `rows` is answered on the bench that holds it out."""
        places, parts = [], []
        for bench in self.benches:
            own = np.isin(np.array(bench.table.splits)[rows], (self.split, FOREIGN))
            if own.any():
                places.append(np.flatnonzero(own))
                parts.append(_checked(method(bench, seed, rows[own]), int(own.sum()), bench))
        order = np.argsort(np.concatenate(places))
        joined: Estimate = jax.tree.map(lambda *xs: np.concatenate(xs)[order], *parts)
        return joined

    @functools.cached_property
    def benches(self) -> list[Bench]:
        if self.level == "candidates" and self._encoder:
            turns = list(ranking.ranking_folds(self.table, self._encoder))
        elif self._encoder:
            turns = [(self.table, self._encoder.encode(self.table.contents))]
        else:
            turns = [(self.table, Features.of_vectors(np.asarray(self.table.features)))]
        code = model_code() + files_digest([Path(ranking.__file__)])
        networks = self.folder / "networks" / digest(self.configuration, code)
        settings = {"encoder": self.encoder, **self.settings}
        return [
            ResumableBench(*turn, self.level, networks / str(i), settings)
            for i, turn in enumerate(turns)
        ]

    @functools.cached_property
    def _encoder(self) -> Encoder | None:
        own = {name: value for name, value in self.settings.items() if name in ENCODING}
        return None if self.table.texts is None else Encoder.of(Config(encoder=self.encoder, **own))


def _checked(estimate: Estimate, rows: int, bench: Bench) -> Estimate:
    shape = (rows, *bench.real.shape)
    wanted, found = [shape, shape[:2], shape[:2]], [np.shape(x) for x in estimate[:3]]
    if found != wanted:
        raise CredalError(f"A method's Estimate must have the shapes {wanted}; got {found}.")
    if not np.allclose(np.sum(estimate.probabilities * bench.real, -1), 1, atol=1e-3):
        raise CredalError("A method's probabilities must sum to 1 over each slot's own classes.")
    return estimate


def load_table(data: str, most: Mapping[str, int], foreign: Sequence[str]) -> VoteTable:
    """At most `most[split]` rows of a split, those with several votes first; then foreign rows."""
    if data in QUESTION_SETS:
        return ranking.ranking_table(load_questions(data))
    table = as_table(data)
    draws = group_draws(table.groups, "sample") + ~table.shows_ambiguity.any(-1)
    order, kept = np.argsort(draws, kind="stable"), np.ones(len(table), bool)
    for split, count in most.items():
        kept[order[np.array(table.splits)[order] == split][count:]] = False
    return _with_foreign(table.take(kept), foreign) if foreign else table.take(kept)


def _with_foreign(table: VoteTable, texts: Sequence[str]) -> VoteTable:
    if table.texts is None:
        raise CredalError("--foreign compares texts, and this data has features.")
    others = as_table(
        [{"id": f"{FOREIGN}-{i}", "text": x} for i, x in enumerate(texts)], votes=False
    )
    others = dataclasses.replace(others, splits=[FOREIGN] * len(texts), groups=texts)
    return join_tables([table, others])
