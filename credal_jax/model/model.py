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
from jaxtyping import Int, PyTree

from credal_jax._runtime import devices, hosts, notebook
from credal_jax._runtime.caches import keep_compiled_code
from credal_jax._runtime.progress import say
from credal_jax.auditing.weighting import with_weights
from credal_jax.config import DECIDING, Config
from credal_jax.data.blocks import item_blocks
from credal_jax.data.given import as_source, as_table, votes_so_far
from credal_jax.data.names import column_key, listed
from credal_jax.data.options import ReadOptions
from credal_jax.data.table import Slot, VoteTable, regroup_classes
from credal_jax.decisions.calibrators import CalibrationSet, Outcomes
from credal_jax.decisions.drift import FEWEST_ROWS, DriftTest, Traffic, drift_tests
from credal_jax.decisions.policy import TRUST, decide
from credal_jax.decisions.targets import Promise
from credal_jax.decisions.units import Copies, item_hashes
from credal_jax.encoders.features import Features, Flags
from credal_jax.errors import CredalError, printable, warn
from credal_jax.model import hub, storage
from credal_jax.model.calibration import calibrated_policy, unbiased_rows
from credal_jax.model.contents import Contents
from credal_jax.model.description import facts
from credal_jax.model.explanation import Explanation, can_explain, explain
from credal_jax.model.predictions import Predictions
from credal_jax.model.queues import PURPOSES, Queue, choose, queue_rows
from credal_jax.model.relabelling import relabel_queue
from credal_jax.presets.outputs import Scores, State
from credal_jax.presets.scoring import BOUNDS, FOR_CALIBRATION, score_features, score_outputs
from credal_jax.routing import RoutingTable

if TYPE_CHECKING:
    from credal_jax.evaluation.result import Evaluation
    from credal_jax.model.monitoring import Monitoring
_SECONDS_BETWEEN_REPORTS = 10
# A few copies of training texts are ordinary; more mean that the wrong rows were given.
_TOLERATED_OVERLAP = 0.05


class Model:
    """A trained and calibrated model, from `fit` or `load`. It never changes."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents

    def __repr__(self) -> str:
        slots = ", ".join(f"{slot.name} ({len(slot.classes)})" for slot in self.slots)
        return printable(f"Model({self.id}, preset={self.config.preset!r}; classes: {slots})")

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
        """Its settings, with the error targets that it was last calibrated for."""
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
        return {name: x or {} for name, x in self._contents.state.groups._asdict().items()}

    @property
    def routing(self) -> RoutingTable:
        """What trained each group and calibrator, and what each could read."""
        table = self._contents.preset.routing
        return with_weights(table) if self.config.annotator_weights else table

    @property
    def notes(self) -> tuple[str, ...]:
        """The weaknesses that `fit` found."""
        return self._contents.notes

    @property
    def promises(self) -> tuple[Promise, ...]:
        """How each error target fared on the calibration rows."""
        return tuple(self._contents.policy.promises)

    def predict(self, items: object, **columns: object) -> Predictions:
        """Predicts one row for each item. Beyond rounding, a row depends on its own item alone.

        It warns if the items have drifted from the calibration rows. It stores nothing of them.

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
        predictions = self._predict(table, features := self._features(table))
        if len(table) >= FEWEST_ROWS:
            self._warn_of_drift([predictions._traffic(features)])
        return predictions

    def stream(self, items: object, **columns: object) -> Iterator[Predictions]:
        """Yields the rows of `predict`, a few thousand at a time, for a file larger than memory.

        Warnings about all the rows come after the last of them.
        """
        contents, options = self._contents, ReadOptions.of(**columns)
        traffic, count, cut, reported = list[Traffic](), 0, 0, time.monotonic()
        for table in item_blocks(as_source(items), options, remembered=self._options):
            features = self._features(table, quiet=True, show=not count)
            predictions = self._predict(table, features)
            count, cut = count + len(table), cut + features.truncated
            if len(table):
                traffic = [Traffic.sample([*traffic, predictions._traffic(features)])]
            if count > len(table) and time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
                say(f"Predicted {count} rows")
                reported = time.monotonic()
            yield predictions
        if contents.encoder:
            contents.encoder.warn_of_truncation(cut, count)
        self._warn_of_drift(traffic)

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

        The data's classes go through the model's own mapping. Settings that `calibrate` takes, such
        as `max_risk`, apply to this call. Rows that trained the model are left out, unless there
        are no others or `split` asks for them.
        """
        from credal_jax.evaluation.evaluate import choose_split, evaluate

        table = self._aligned(data, options.get("by"))
        chosen, wanted = choose_split(table, split)
        table, cautions = self._unseen_rows(table.take(wanted), keep=split in ("train", "all"))
        changes = {name: x for name in DECIDING if (x := options.pop(name, None)) is not None}
        model = self.calibrate(**changes) if changes else self
        features = model._features(table, store="always")
        predictions = model._predict(table, features)
        # Rows that it was fitted on score differently, and that is no drift.
        cautions = cautions or model._warn_of_drift([predictions._traffic(features)])
        result = evaluate(
            predictions, table, split=chosen, critical=model.config.critical, **options
        )
        contents, unfamiliar = model._contents, features.take(result._details.unfamiliar)
        vectors = contents.preset.content_vectors(contents.state, unfamiliar)
        details = result._details._replace(
            thresholds=contents.policy.thresholds,
            promises=model.promises,
            cautions=cautions,
            notes=model.notes,
            vectors=vectors[:] if vectors else None,
            explain=model.explain if can_explain(contents) else None,
        )
        return dataclasses.replace(result, _details=details)

    def calibrate(self, data: object = None, **settings: Any) -> "Model":
        """Returns a new model with the same parameters, and new bounds, risk and decisions.

        Args:
          data: Newer votes, which replace the stored rows. Its train rows count only if it has no
            validation rows, and its test rows only if it has no others. Rows that the model was
            fitted on, and rows from a queue, are left out. None keeps the stored rows.
          **settings: `coverage`, `per_class`, `critical`, `tolerance`, `max_risk`, `max_error`,
            `max_missed`, `max_review`, `confidence`, `bound_coverage`, `unfamiliar_share` or
            `ambiguous_above`, as in `Config`. The others keep their values.
        """
        if unknown := settings.keys() - set(DECIDING):
            raise CredalError(
                f"calibrate cannot change {listed(unknown)}, only {listed(DECIDING)}."
            )
        contents, preset, rows = self._contents, self._contents.preset, self._contents.calibration
        config = self.config._changed({k: x for k, x in settings.items() if x is not None})
        if data is not None:
            every_row = unbiased_rows(contents, self._aligned(data))
            copies = Copies.of(every_row)
            table = copies.merged(every_row)
            scores, flags, sketches = self._calibration_scores(table)
            samples = zip(preset.bound_samples(scores, table), rows.bounds, strict=True)
            rows = CalibrationSet(
                scores=scores.for_decisions(preset, np.array(list(map(bool, flags)))),
                outcomes=Outcomes.of(preset, every_row, copies),
                bounds=[new if new.has_several_votes else old for new, old in samples],
                assumption=preset.check_calibration_rows(table, self.slots[0]),
                sketches=sketches,
            )
            hashes = np.unique(item_hashes(table))
            contents = dataclasses.replace(contents, calibration=rows, calibrated_on=hashes)
        policy = calibrated_policy(preset, rows, config, self.slots)
        return Model(dataclasses.replace(contents, config=config, policy=policy, id=None))

    def monitor(self, items: object, **columns: object) -> "Monitoring":
        """Tests unlabelled items for drift, and groups the unfamiliar ones into topics.

        Args:
          items: As for `predict`: all the traffic of a period, or a random sample of it.
          **columns: Options of `read_votes`.

        Returns:
          The findings. `save` writes them as a page, a summary, and a queue to label by topic.
        """
        from credal_jax.model.monitoring import monitor

        options = ReadOptions.of(**columns)
        return monitor(
            self, as_table(as_source(items), options, remembered=self._options, votes=False)
        )

    def update(self, data: object, **settings: Any) -> "Model":
        """Fits a new model with this one's columns, classes, settings and error targets.

        Args:
          data: The old data together with the new, as in `["votes.csv", "answers.csv"]`. A model
            holds no training text, so it warns if some of its training rows are not among them.
          **settings: Keywords of `fit`, to change.

        Returns:
          The new model. What has changed is printed.
        """
        from credal_jax.model.updating import update

        return update(self, as_table(data, remembered=self._options), settings)

    def explain(self, text: str | tuple[str, str], data: object = None) -> Explanation:
        """Finds the words behind one prediction, by deleting each in turn.

        Args:
          text: A text, or a pair of texts.
          data: The training data, in which to look for the most similar texts.

        Returns:
          The words that drive the label, those that make the text ambiguous, and those that make it
          unfamiliar; the same for each concept; and the similar texts with their votes.
        """
        return explain(self, text, None if data is None else self._aligned(data))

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
        training_ids: bool = False,
    ) -> str:
        """Uploads the model to the Hugging Face hub, with a card of figures, limits and encoder.

        Args:
          repo_id: `"owner/name"`. The repository is created if need be.
          private: False makes a new repository public, and allows a push to a public one.
          evaluation: The result of `evaluate`, for the card. Without it, the card has the figures
            on the calibration rows.
          token: A token that may write. By default `HF_TOKEN`, or the saved login.
          training_ids: Whether to upload the training items' ids, which `similar` needs.

        Returns:
          The commit, which `load` takes as `revision`.
        """
        return hub.push(self._contents, repo_id, private, evaluation, token, training_ids)

    def _aligned(self, data: object, keep: str | None = None) -> VoteTable:
        """Reads votes under the model's slots, followed by any labels of a set that it lacks."""
        table = as_table(data, remembered=self._options, keep=keep)
        known = {column_key(slot.name) for slot in self.slots}
        new = [slot for slot in table.slots if slot.in_set and column_key(slot.name) not in known]
        return regroup_classes(table, [*self.slots, *new])

    def _unseen_rows(self, table: VoteTable, keep: bool) -> tuple[VoteTable, list[str]]:
        """Leaves out the rows that trained the model, and warns of any that it has still seen."""
        trained, tuned, calibrated = self._contents.has_seen(table)
        if not (keep or trained.all()) and trained.mean() > _TOLERATED_OVERLAP:
            say(f"{trained.sum():,} rows that trained the model are left out.")
            return self._unseen_rows(table.take(~trained), keep)
        for verb, seen in (("trained", trained), ("tuned or calibrated", tuned | calibrated)):
            if seen.mean() > _TOLERATED_OVERLAP:
                caution = (
                    f"The model was {verb} on {seen.sum()} of these {len(table)} items, so the "
                    "figures are optimistic. Evaluate on other data, or mark rows as split=test."
                )
                warn(caution)
                return table, [caution]
        return table, []

    def _features(self, table: VoteTable, store: str = "never", **how: bool) -> Features:
        preset, state = self._contents.preset, self._contents.state
        if not len(table):  # One stand-in row gives the arrays their shapes.
            widths = len(state.scalers[preset.views[0]].mean), preset.classes[0]
            vectors, logits = (np.zeros((1, width), np.float32) for width in widths)
            return Features.of_vectors(vectors).with_predicted(logits)
        encoder = self._contents.encoder
        return preset.features(state, encoder, table, self.slots[0], store=store, **how)

    def _calibration_scores(self, table: VoteTable) -> tuple[Scores, Flags, PyTree]:
        contents, features = self._contents, self._features(table, store="always")
        scores, _ = score_features(contents.preset, contents.state, features, BOUNDS)
        return scores, features.flags, contents.preset.sketches(contents.state, features)

    def _predict(self, table: VoteTable, features: Features, bounds: bool = True) -> Predictions:
        preset, skip = self._contents.preset, FOR_CALIBRATION + (() if bounds else BOUNDS)
        scores, outputs = score_features(preset, self._state, features, skip)
        if not bounds:  # They cost most of the time, and a queue does not show them.
            scores = scores._replace(lower=scores.probabilities, upper=scores.probabilities)

        def rescore(corrections: Int[np.ndarray, "items slots"]) -> Scores:
            """Rows with no correction keep their scores to the last bit."""
            after = score_outputs(preset, self._state, outputs, corrections, FOR_CALIBRATION)
            changed = (corrections >= 0).any(-1)
            return jax.tree.map(lambda new, old: np.where(changed, new.T, old.T).T, after, scores)

        return Predictions(table, self._contents, self.id, scores, features.flags, rescore)

    @functools.cached_property
    def _calibration_traffic(self) -> Traffic:
        contents, (scores, outcomes, *_, sketches) = self._contents, self._contents.calibration
        trusted = decide(contents.preset, contents.policy, scores).action == TRUST
        order = np.random.default_rng(0).permutation(len(trusted))
        rows = Traffic(scores.epistemic, trusted, scores.choices, sketches, order, outcomes.units)
        return Traffic.sample([rows])

    def _drift_tests(self, parts: list[Traffic]) -> list[DriftTest]:
        if sum(len(part.trusted) for part in parts) < FEWEST_ROWS:
            return []
        unfamiliar_above = self._contents.policy.thresholds.epistemic
        return drift_tests(self._calibration_traffic, Traffic.sample(parts), unfamiliar_above)

    def _warn_of_drift(self, parts: list[Traffic]) -> list[str]:
        """Takes the new rows in any number of parts, and returns the warning if it gave one."""
        if not (found := [str(test) for test in self._drift_tests(parts) if test.alarm]):
            return []
        caution = (
            f"These rows have drifted from the calibration rows: {'; '.join(found)}. Risk, label "
            "sets and error targets may not hold. `monitor` says what has changed."
        )
        warn(caution)
        return [caution]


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
