"""The fitted model."""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import PyTree

from credal_jax.config import Config
from credal_jax.data.given import as_items, as_table
from credal_jax.data.names import listed
from credal_jax.data.options import ReadOptions
from credal_jax.data.table import Slot, VoteTable, regroup_classes
from credal_jax.encoders.encoder import Encoder
from credal_jax.encoders.features import Features
from credal_jax.errors import CredalError, warn
from credal_jax.model import storage
from credal_jax.model.calibration import Calibration, outcomes_of
from credal_jax.model.contents import Contents, item_hashes
from credal_jax.model.predictions import Predictions
from credal_jax.model.scores import Scores
from credal_jax.routing import RoutingTable

if TYPE_CHECKING:
    from credal_jax.evaluation.result import Evaluation

# A few copies of training texts are ordinary; more mean that the wrong rows were given.
_TOLERATED_OVERLAP = 0.05


class Model:
    """A trained and calibrated model, from `fit` or `load`. It never changes."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents

    def __repr__(self) -> str:
        slots = ", ".join(f"{slot.name} ({len(slot.classes)})" for slot in self.slots)
        return f"Model({self.id}, preset={self.config.preset!r}; slots and classes: {slots})"

    @functools.cached_property
    def id(self) -> str:
        """A short digest of the model, which its output rows carry as `model_id`."""
        return storage.digest(self._contents)[:6]

    @property
    def config(self) -> Config:
        return self._contents.scorer.recipe.config

    @property
    def slots(self) -> tuple[Slot, ...]:
        """The label, if there is one, then the concepts, each with its classes."""
        return self._contents.slots

    @property
    def columns(self) -> ReadOptions:
        """The options that its data was read with. They apply to later files with those columns."""
        return self._contents.options

    @property
    def params(self) -> Mapping[str, PyTree]:
        """The variables of the `mean`, `epistemic` and `aleatoric` groups."""
        return dict(self._contents.scorer.variables)

    @property
    def routing(self) -> RoutingTable:
        """What trained each group and calibrator, and what each could read."""
        return self._contents.scorer.recipe.routing

    @property
    def notes(self) -> tuple[str, ...]:
        """The weaknesses that `fit` warned of."""
        return self._contents.notes

    def predict(self, items: Any, **columns: Any) -> Predictions:
        """One output row for each item. Beyond rounding, a row depends on its own item alone.

        Args:
          items: A list of texts or of pairs of texts, an array of features, a vote table, or
            anything that `read_votes` takes. Votes are ignored.
          **columns: Options of `read_votes`. Those that the model was fitted with apply unasked.
        """
        table = as_items(items, ReadOptions.of(**columns), self.columns)
        scores, flags = self._score(table)
        evidence = self._contents.scorer.evidence(scores)
        decisions = self._contents.calibration.policy.decide(
            evidence, np.array([bool(f) for f in flags])
        )
        return Predictions(table, self.slots, scores, evidence, decisions, flags, self.id)

    def evaluate(self, data: Any, *, split: str | None = None, **options: Any) -> "Evaluation":
        """Predicts one split of `data` and judges it. The keywords are those of `evaluate`.

        The data's classes go through the model's own mapping. `critical` also changes the actions.
        """
        from credal_jax.evaluation.evaluate import choose_split, evaluate

        table = self._aligned(data)
        split, wanted = choose_split(table, split)
        table = table.take(wanted)
        self._warn_if_seen(table)
        critical = options.pop("critical", None)
        model = self if critical is None else self.calibrate(critical=critical)
        return evaluate(
            model.predict(table), table, split=split, critical=model.config.critical, **options
        )

    def calibrate(
        self,
        data: Any = None,
        *,
        coverage: float | None = None,
        per_class: bool | None = None,
        critical: Sequence[str] | str | None = None,
    ) -> "Model":
        """A new model with the same parameters, and new risk, label sets and thresholds.

        Args:
          data: Newer votes: its validation rows if it has any, and its test rows only if it has
            no others. Rows that the model was fitted on are left out. None keeps the stored rows.
          coverage: How often `label_set` should hold the annotators' majority.
          per_class: Whether to meet that for each class.
          critical: The classes of the label that must not be missed.
        """
        contents, scorer = self._contents, self._contents.scorer
        changes: dict[str, Any] = {
            "coverage": coverage,
            "per_class": per_class,
            "critical": critical,
        }
        config = dataclasses.replace(
            self.config, **{k: v for k, v in changes.items() if v is not None}
        )
        evidence, outcomes = contents.calibration.evidence, contents.calibration.outcomes
        if data is not None:
            table = self._calibration_rows(self._aligned(data))
            for known, found in zip(self.slots, table.slots, strict=True):
                if new := found.classes[len(known.classes) :]:
                    warn(f"The model has no class {listed(new)} of {known.name}, so it errs there.")
            evidence = scorer.evidence(self._score(table)[0])
            outcomes = outcomes_of(scorer.recipe, table.votes)
            contents = dataclasses.replace(contents, calibrated_on=np.unique(item_hashes(table)))
        calibration = Calibration.fit(evidence, outcomes, config, self.slots)
        scorer = dataclasses.replace(
            scorer, recipe=dataclasses.replace(scorer.recipe, config=config)
        )
        return Model(dataclasses.replace(contents, scorer=scorer, calibration=calibration))

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes the model as a folder, whole or not at all."""
        storage.save(self._contents, Path(path).expanduser(), overwrite)

    def _warn_if_seen(self, table: VoteTable) -> None:
        contents, hashes = self._contents, item_hashes(table)
        held_out = np.r_[contents.chose_on, contents.calibrated_on]
        for verb, known in (("trained", contents.trained_on), ("tuned or calibrated", held_out)):
            if (seen := np.isin(hashes, known)).mean() > _TOLERATED_OVERLAP:
                warn(
                    f"The model was {verb} on {seen.sum()} of these {len(table)} items, so the "
                    "figures flatter it. Evaluate on other data, or mark some rows as split=test."
                )
                return

    def _aligned(self, data: Any) -> VoteTable:
        table = as_table(data, remembered=self.columns)
        return regroup_classes(table, self.slots)

    def _calibration_rows(self, table: VoteTable) -> VoteTable:
        contents, splits = self._contents, np.array(table.splits)
        wanted = next(
            (rows for rows in (splits == "validation", splits != "test") if rows.any()), True
        )
        wanted &= table.annotated[:, contents.scorer.recipe.headline].any(-1)
        seen = wanted & np.isin(item_hashes(table), np.r_[contents.trained_on, contents.chose_on])
        if not (wanted & ~seen).any():
            raise CredalError("Calibration needs rows with votes that the model was not fitted on.")
        if seen.any():
            warn(f"{seen.sum()} rows that the model was fitted on were left out of calibration.")
        return table.take(wanted & ~seen)

    def _score(self, table: VoteTable) -> tuple[Scores, Sequence[tuple[str, ...]]]:
        scorer, encoder = self._contents.scorer, self._contents.encoder
        width = len(scorer.statistics.mean)
        given = "texts" if table.features is None else f"{table.features.shape[1]} features"
        if not len(table):  # One stand-in row gives the arrays their shapes.
            features = Features.of_vectors(np.zeros((1, width), np.float32))
        elif given != (needed := "texts" if encoder else f"{width} features"):
            raise CredalError(f"The model was fitted on {needed}, and these rows have {given}.")
        else:
            features = features_of(table, encoder, always_store=False)
        return scorer.scores(scorer.outputs(features)), features.flags


def features_of(table: VoteTable, encoder: Encoder | None, *, always_store: bool) -> Features:
    if encoder is None:
        return Features.of_vectors(np.asarray(table.features))
    return encoder.encode(table.contents, always_store=always_store)


def load(path: str | os.PathLike[str], *, encoder: str | os.PathLike[str] | None = None) -> Model:
    """Reads a saved model. `encoder` says where its encoder's folder is now, if that has moved."""
    return Model(storage.load(Path(path).expanduser(), os.fspath(encoder) if encoder else None))
