"""The fitted model."""

import dataclasses
import functools
import numbers
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Float, Int, PyTree

from credal_jax._runtime import devices, hosts, notebook
from credal_jax._runtime.caches import keep_compiled_code
from credal_jax._runtime.progress import say
from credal_jax.auditing.weighting import with_weights
from credal_jax.config import CALIBRATED_ONLY, DECIDING, Config
from credal_jax.data.blocks import item_blocks
from credal_jax.data.given import as_source, as_table, votes_so_far
from credal_jax.data.names import listed
from credal_jax.data.options import ReadOptions
from credal_jax.data.predicted import logits_to_score
from credal_jax.data.table import Slot, VoteTable, regroup_classes
from credal_jax.decisions.calibrators import calibrators
from credal_jax.decisions.needs import Promise
from credal_jax.encoders.encoder import Encoder, Storing
from credal_jax.encoders.features import Features, Flags
from credal_jax.errors import CredalError, warn
from credal_jax.methods.forward import (
    BOUNDS,
    FOR_CALIBRATION,
    mean_inputs,
    score_features,
    score_raw,
)
from credal_jax.methods.scores import Scores, State
from credal_jax.model import hub, storage
from credal_jax.model.calibration import (
    Calibration,
    CalibrationSet,
    bound_samples,
    evidence_of,
    outcomes_of,
)
from credal_jax.model.choosing import PURPOSES, choose
from credal_jax.model.contents import Contents, item_hashes
from credal_jax.model.description import facts
from credal_jax.model.external import IN_SAMPLE
from credal_jax.model.leakage import calibration_rows, leakage_warnings
from credal_jax.model.predictions import Predictions, Scored
from credal_jax.model.queues import Queue, queue_rows
from credal_jax.model.relabelling import relabel_queue
from credal_jax.routing import RoutingTable
from credal_jax.training.groups import Given, routing_table
from credal_jax.training.scaler import MeanTokens

if TYPE_CHECKING:
    from credal_jax.evaluation.result import Evaluation

_SECONDS_BETWEEN_REPORTS = 10


class Model:
    """A trained and calibrated model, from `fit` or `load`. It never changes."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents

    def __repr__(self) -> str:
        slots = ", ".join(f"{slot.name} ({len(slot.classes)})" for slot in self.slots)
        return f"Model({self.id}, preset={self.config.preset!r}; slots and classes: {slots})"

    def _repr_html_(self) -> str:
        settings = [("Setting", "Value"), *vars(self.config).items()]
        return notebook.card(
            f"Model {self.id}",
            notes=[*map(str, self.promises), *self.notes],
            tables=[[("", ""), *facts(self._contents)]],
            folded={"Settings": [settings]},
        )

    @functools.cached_property
    def id(self) -> str:
        """A short digest of the model, which its output rows carry as `model_id`."""
        return storage.model_id(self._contents)

    @property
    def config(self) -> Config:
        """Its settings, with the needs that it was last calibrated for."""
        return self._contents.config

    @property
    def slots(self) -> tuple[Slot, ...]:
        """The label, if there is one, then the concepts, each with its classes."""
        return self._contents.slots

    @property
    def columns(self) -> Mapping[str, Any]:
        """The keywords that its data was read with. They apply to later files with such columns."""
        return self._options.given()

    @property
    def _options(self) -> ReadOptions:
        return self._contents.options

    @functools.cached_property
    def _state(self) -> State:
        """The calibrated arrays, which stay on the devices between calls, in single precision."""
        state = self._contents.calibrated_state
        widened = jax.tree.map(lambda x: np.float32(x) if x.dtype == np.float16 else x, state)
        return State(*devices.place(widened))

    @property
    def params(self) -> Mapping[str, PyTree]:
        """The variables of the `mean`, `epistemic` and `aleatoric` groups."""
        return dict(self._contents.state.variables)

    @property
    def routing(self) -> RoutingTable:
        """What trained each group and calibrator, and what each could read."""
        method = self._contents.method
        groups = with_weights(method.groups()) if self.config.annotator_weights else method.groups()
        return routing_table((*groups, *calibrators(method, self.config)))

    @property
    def notes(self) -> tuple[str, ...]:
        """The weaknesses that `fit` warned of."""
        return self._contents.notes

    @property
    def promises(self) -> tuple[Promise, ...]:
        """How each stated need fared on the calibration rows."""
        return tuple(self._contents.calibration.policy.promises)

    def predict(self, items: object, **columns: object) -> Predictions:
        """Predicts one row for each item. Beyond rounding, a row depends on its own item alone.

        It warns if the scores have drifted from those of the calibration rows.

        Args:
          items: A list of texts or of pairs of texts, an array of features, a vote table, or
            anything that `read_votes` takes. Votes are ignored. For the `external` preset, each
            row also needs `predicted`.
          **columns: Options of `read_votes`. Those that the model was fitted with are the defaults.

        Returns:
          The rows, in the order of the items.
        """
        options = ReadOptions.of(**columns)
        table = as_table(as_source(items), options, remembered=self._options, votes=False)
        predictions = self._predict(table, self._features(table))
        for caution in self._contents.calibration.drift_warnings([predictions._drift_scores]):
            warn(caution)
        return predictions

    def stream(self, items: object, **columns: object) -> Iterator[Predictions]:
        """Yields the rows of `predict`, a few thousand at a time, for a file larger than memory.

        Warnings about all the rows come after the last of them.
        """
        contents, options = self._contents, ReadOptions.of(**columns)
        drift_scores, count, cut, reported = [], 0, 0, time.monotonic()
        for table in item_blocks(as_source(items), options, remembered=self._options):
            features = self._features(table, "never", quiet=True, show=not count)
            predictions = self._predict(table, features)
            count, cut = count + len(table), cut + features.truncated
            drift_scores.append(predictions._drift_scores)
            if count > len(table) and time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
                say(f"Predicted {count} rows")
                reported = time.monotonic()
            yield predictions
        if contents.encoder:
            contents.encoder.warn_of_truncation(cut, count)
        for caution in contents.calibration.drift_warnings(drift_scores):
            warn(caution)

    def select(self, items: object, purpose: str, count: int, **columns: object) -> Queue:
        """Selects the items most worth a person's time, with no near-duplicates among them.

        Args:
          items: As for `predict`.
          purpose: `"data"` for items whose labels would teach the model most; it passes over any
            that have votes. `"review"` for those on which annotators would disagree most, going
            by their own votes too. `"relabel"` for those whose votes' majority is most likely
            wrong, near-duplicates included.
          count: How many to choose, at most.
          **columns: Options of `read_votes`.

        Returns:
          A queue, which can be saved for a spreadsheet or an annotation tool.
        """
        if purpose not in PURPOSES:
            raise CredalError(f"--for must be one of {', '.join(PURPOSES)}; got {purpose!r}.")
        if not isinstance(count, numbers.Integral) or count < 1:
            raise CredalError(f"--count must be a whole number from 1 up; got {count!r}.")
        contents, source, options = self._contents, as_source(items), ReadOptions.of(**columns)
        if purpose == "relabel":
            table = regroup_classes(as_table(source, options, remembered=self._options), self.slots)
            return relabel_queue(contents, table, self._features(table), int(count))
        table = as_table(source, options, remembered=self._options, votes=False)
        votes = votes_so_far(source, table, self.slots, options, self._options)
        features = self._features(table)
        chosen = choose(contents, table, features, votes, purpose, int(count))
        predictions = self._predict(table.take(chosen), features.take(chosen), bounds=False)
        return Queue(queue_rows(predictions, self.slots, purpose), chosen, self.slots)

    def evaluate(self, data: object, *, split: str | None = None, **options: Any) -> "Evaluation":
        """Predicts one split of `data` and evaluates it. The keywords are those of `evaluate`.

        The data's classes go through the model's own mapping. `critical` and `tolerance` also
        change the actions.
        """
        from credal_jax.evaluation.evaluate import choose_split, evaluate

        table = self._aligned(data, options.get("by"))
        split, wanted = choose_split(table, split)
        table = table.take(wanted)
        needs = {name: options.pop(name, None) for name in ("critical", "tolerance")}
        model = self.calibrate(**needs) if any(x is not None for x in needs.values()) else self
        features = model._features(table, "always")
        predictions = model._predict(table, features)
        calibration = model._contents.calibration
        # Rows that it was fitted on score differently, and that is no drift.
        cautions = leakage_warnings(self._contents, table) or calibration.drift_warnings(
            [predictions._drift_scores]
        )
        for caution in cautions:
            warn(caution)
        result = evaluate(
            predictions, table, split=split, critical=model.config.critical, **options
        )
        details = result._details._replace(
            thresholds=calibration.policy.thresholds,
            promises=model.promises,
            cautions=(*cautions, *(note for note in model.notes if note.startswith(IN_SAMPLE))),
            notes=[note for note in model.notes if not note.startswith(IN_SAMPLE)],
            vectors=self._vectors(features.take(result._details.unfamiliar)),
        )
        return dataclasses.replace(result, _details=details)

    def calibrate(self, data: object = None, **settings: Any) -> "Model":
        """Returns a new model with the same parameters, and new bounds, risk and decisions.

        Args:
          data: Newer votes, which replace the stored rows. Its train rows count only if it has no
            validation rows, and its test rows only if it has no others. Rows that the model was
            fitted on, and rows from a queue, are left out. None keeps the stored rows.
          **settings: `coverage`, `per_class`, `critical`, `tolerance`, `max_error`, `max_missed`,
            `max_review`, `confidence`, `bound_coverage`, `unfamiliar_share` or `ambiguous_above`,
            as in `Config`. The others keep their values.
        """
        if unknown := settings.keys() - set(DECIDING):
            raise CredalError(
                f"calibrate cannot change {listed(unknown)}, only {listed(DECIDING)}."
            )
        contents, method = self._contents, self._contents.method
        settings = {name: value for name, value in settings.items() if value is not None}
        if (lacking := sorted(settings.keys() & set(CALIBRATED_ONLY))) and not method.calibrated:
            raise CredalError(
                f"--{lacking[0]} has no meaning for this model (method {method.name}, version "
                f"{method.version}). Fit it again with the preset default or tuned."
            )
        config = dataclasses.replace(self.config, **settings)
        rows = contents.calibration.rows
        if data is not None:
            table = calibration_rows(contents, self._aligned(data))
            for known, found in zip(self.slots, table.slots, strict=True):
                if added := found.classes[len(known.classes) :]:
                    warn(
                        f"The model has no class {listed(added)} of {known.name}, so it errs there."
                    )
            scores, flags = self._calibration_scores(table)
            samples = zip(bound_samples(method, scores, table), rows.bounds, strict=True)
            rows = CalibrationSet(
                evidence=evidence_of(method, scores, flags),
                outcomes=outcomes_of(method, table),
                bounds=[new if new.tells_width else old for new, old in samples],
            )
            contents = dataclasses.replace(contents, calibrated_on=np.unique(item_hashes(table)))
        calibration = Calibration.fit(method, rows, config, self.slots)
        return Model(dataclasses.replace(contents, config=config, calibration=calibration, id=None))

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes the model as a folder, whole or not at all. Every host of a job calls it."""
        hosts.on_first(lambda: storage.save(self._contents, Path(path).expanduser(), overwrite))

    def push_to_hub(
        self,
        repo_id: str,
        *,
        private: bool = True,
        evaluation: "Evaluation | None" = None,
        token: str | None = None,
    ) -> str:
        """Uploads the model to the Hugging Face hub, with a card of figures, limits and encoder.

        Args:
          repo_id: `"owner/name"`. The repository is created if need be.
          private: False makes a new repository public, and allows a push to a public one.
          evaluation: The result of `evaluate`, for the card. Without it, the card has the figures
            on the calibration rows.
          token: A token that may write. By default `HF_TOKEN`, or the saved login.

        Returns:
          The commit, which `load` takes as `revision`.
        """
        return hub.push(self._contents, repo_id, private, evaluation, token)

    def _aligned(self, data: object, keep: str | None = None) -> VoteTable:
        table = as_table(data, remembered=self._options, keep=keep)
        return regroup_classes(table, self.slots)

    def _features(self, table: VoteTable, store: Storing = "never", **how: bool) -> Features:
        contents, method = self._contents, self._contents.method
        encoder, width = contents.encoder, len(contents.state.scalers[method.views[0]].mean)
        if not len(table):  # One stand-in row gives the arrays their shapes.
            features = Features.of_vectors(np.zeros((1, width), np.float32))
            return features.with_predicted(np.zeros((1, method.classes[0]), np.float32))
        logits = None
        if method.external:
            if not (method.reads_content or table._predicted or table.features is None):
                table = dataclasses.replace(table, _predicted=table.features.tolist())
            logits = logits_to_score(table, self.slots[0], method.takes_logits)
            if not method.reads_content:
                return Features.of_vectors(logits).with_predicted(logits)
        given = "texts" if table.features is None else f"{table.features.shape[1] or 'no'} features"
        if given != (needed := "texts" if encoder else f"{width} features"):
            given = (
                "no texts. Name their column with --text" if table._is_bare and encoder else given
            )
            raise CredalError(f"The model was fitted on {needed}, and these rows have {given}.")
        features = features_of(table, encoder, store, **{"pooled": "pooled" in method.views, **how})
        return features if logits is None else features.with_predicted(logits)

    def _vectors(self, features: Features) -> Float[np.ndarray, "items width"] | None:
        """Returns the items' mean vectors, as the epistemic group sees them."""
        method, state = self._contents.method, self._contents.state
        if not (len(features) and method.reads_content):
            return None
        if method.tunes:
            return mean_inputs(method, state, features)
        return MeanTokens(features.view(method.views[0]), state.scalers[method.views[0]])[:]

    def _calibration_scores(self, table: VoteTable) -> tuple[Scores, Flags]:
        contents, features = self._contents, self._features(table, "always")
        return score_features(contents.method, contents.state, features, BOUNDS)[0], features.flags

    def _predict(self, table: VoteTable, features: Features, bounds: bool = True) -> Predictions:
        contents, flags = self._contents, features.flags
        skip = FOR_CALIBRATION if bounds else FOR_CALIBRATION + BOUNDS
        scores, raw = score_features(contents.method, self._state, features, skip)
        if not bounds:  # They cost most of the time, and a queue does not show them.
            scores = scores._replace(lower=scores.probabilities, upper=scores.probabilities)

        rescore = functools.partial(self._rescored, scores, raw, flags)
        return Predictions(table, contents, self.id, self._decided(scores, flags), rescore)

    def _rescored(
        self, before: Scores, raw: Given, flags: Flags, corrections: Int[np.ndarray, "items slots"]
    ) -> Scored:
        """Rows with no correction keep their scores to the last bit."""
        method, state = self._contents.method, self._state
        after = score_raw(method, state, raw, corrections, FOR_CALIBRATION)
        changed = (corrections >= 0).any(-1)
        scores = jax.tree.map(lambda new, old: np.where(changed, new.T, old.T).T, after, before)
        return self._decided(scores, flags)

    def _decided(self, scores: Scores, flags: Flags) -> Scored:
        evidence = evidence_of(self._contents.method, scores, flags)
        return Scored(scores, self._contents.calibration.policy.decide(evidence), flags)


def features_of(
    table: VoteTable, encoder: Encoder | None, store: Storing = "always", **how: bool
) -> Features:
    if encoder is None:
        return Features.of_vectors(np.asarray(table.features))
    return encoder.encode(table.contents, store, **how)


def load(
    path: str | os.PathLike[str],
    *,
    encoder: str | os.PathLike[str] | None = None,
    revision: str | None = None,
    token: str | None = None,
) -> Model:
    """Reads a model that this release or an earlier one saved.

    Args:
      path: The model's folder, or `"hf://owner/name"`. Only that form is looked for on the hub.
      encoder: Where its encoder's folder is now, if that has moved.
      revision: A branch, tag or commit on the hub. `"hf://owner/name@revision"` means the same.
      token: For a private repository. By default `HF_TOKEN`, or the saved login.

    Returns:
      The model, with the id and the predictions that it had when it was saved.
    """
    if isinstance(path, str) and path.startswith(hub.SCHEME):
        path = hub.fetch(path, revision, token)
    elif revision:
        raise CredalError(f"revision is for a model at hf://owner/name, and {path} is local.")
    keep_compiled_code()
    return Model(storage.load(Path(path).expanduser(), os.fspath(encoder) if encoder else None))
