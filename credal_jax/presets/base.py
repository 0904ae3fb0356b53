"""What a preset must provide, and what it may leave as it is."""

import abc
import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, PyTree

from credal_jax._runtime import hosts
from credal_jax.config import Config
from credal_jax.data.scales import scales_of
from credal_jax.data.table import Slot, VoteTable, group_draws, has_label
from credal_jax.decisions import selection
from credal_jax.decisions.calibrators import CalibrationSet
from credal_jax.decisions.drift import sketched
from credal_jax.decisions.policy import Policy
from credal_jax.decisions.radius import BoundSample
from credal_jax.encoders.encoder import Encoder
from credal_jax.encoders.features import Features, Indices
from credal_jax.errors import CredalError, warn
from credal_jax.heads import Inputs
from credal_jax.presets.outputs import Corrections, Groups, HeadOutputs, Scores, State
from credal_jax.presets.scoring import score_only
from credal_jax.routing import RoutingTable
from credal_jax.task import Task
from credal_jax.training.batches import BatchShape
from credal_jax.training.loop import TrainData
from credal_jax.training.scaler import MeanTokens, Scaler
from credal_jax.training.splits import Splits, make_splits
from credal_jax.training.stages import Targets, TrainingRun

_FEWEST_HUMAN_LABELS = 20


class Encoded(NamedTuple):
    """What a fit starts from.

    Attributes:
      preset: The preset, with any sizes that follow from the encoder.
      encoder: None if the rows have no texts.
      features: Those of every row.
      settings: Settings that follow from the encoder or the data, and replace the preset's own.
      notes: Weaknesses that have been warned of.
      assumption: A sentence that the model's promises must carry, or empty.
      pretrained: The weights of the encoder's layers above the features, if they are fine-tuned.
      class_names: The pooled vectors of the label's class names, if a head learns from them.
    """

    preset: "Preset"
    encoder: Encoder | None
    features: Features
    settings: Mapping[str, Any] = {}
    notes: tuple[str, ...] = ()
    assumption: str = ""
    pretrained: PyTree = None
    class_names: Float[np.ndarray, "classes width"] | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Preset(Task, abc.ABC):
    """A model's structure, and how it is fitted and scored. A saved model records its fields.

    Compiled code takes it as a static argument, so it holds no seed and no learning rate. A field
    that is named like a setting of `Config` takes that setting's value.

    A fit calls `of`, `split` and `encode` once; `fit` for all training rows, or on small data for
    each fold, followed by `join`; and then `stack`, `rescale`, `score` and `calibrate`, which see
    the heads' outputs for held-out rows.
    """

    name: ClassVar[str]
    # Whether its texts are packed into rows, as a network with self-attention needs them.
    packed: ClassVar[bool] = False
    # Whether its token states also carry a sentence encoder's comparison of a pair's texts.
    compares_pairs: ClassVar[bool] = False
    # Whether each row must bring another model's predictions.
    wraps_a_model: ClassVar[bool] = False
    # A slot is supervised if this many training rows, or half of them, have several votes on it.
    enough_supervision: ClassVar[int] = 100
    # What the summary of a fit says about the other slots.
    single_vote_note: ClassVar[str]
    # What the `evaluate` command says beside the figures of a model with concepts.
    evaluation_note: ClassVar[str] = ""

    @property
    @abc.abstractmethod
    def views(self) -> tuple[str, ...]:
        """The views of an item's features that the heads read."""

    @property
    @abc.abstractmethod
    def routing(self) -> RoutingTable:
        """What trains each group and calibrator, and what each may read."""

    @abc.abstractmethod
    def fit(self, run: TrainingRun) -> Groups:
        """Trains the heads on the run's rows."""

    @property
    def for_folds(self) -> Self:
        """The preset that each fold fits."""
        return self

    def join(self, run: TrainingRun, folds: Sequence[Groups]) -> tuple["Preset", Groups]:
        """Returns the final heads, once the folds have theirs. By default it fits afresh."""
        return self, self.fit(run)

    def stack(
        self, run: TrainingRun, groups: Groups, held_out: HeadOutputs, splits: Splits
    ) -> tuple["Preset", Groups, HeadOutputs]:
        """Adds any head that scores its own training rows without bias, and so needs no folds."""
        return self, groups, held_out

    @abc.abstractmethod
    def apply_heads(self, state: State, inputs: Mapping[str, Inputs]) -> HeadOutputs:
        """Runs the heads on a batch of features. Pure."""

    def rescale(self, state: State, held_out: HeadOutputs, targets: Targets) -> Groups:
        """Fits temperatures and other scales to outputs for rows that the heads have not seen."""
        return state.groups

    @abc.abstractmethod
    def score(self, state: State, outputs: HeadOutputs, corrections: Corrections) -> Scores:
        """Turns the heads' outputs into scores, with some concepts set by a person. Pure."""

    @abc.abstractmethod
    def calibrate(self, rows: CalibrationSet, config: Config, critical: Sequence[int]) -> Policy:
        """Fits the decisions to the calibration rows."""

    def bound_samples(self, scores: Scores, table: VoteTable) -> list[BoundSample]:
        """Returns what calibrates each slot's bounds; nothing if they are not calibrated."""
        return []

    @classmethod
    def learnable(cls, table: VoteTable) -> VoteTable:
        """Returns the rows and slots that the preset can learn from."""
        if table._is_bare:
            raise CredalError(
                "The data has no column of texts. Name one with --text, or, if it has a model's "
                "predictions, use --preset=external."
            )
        return table

    @classmethod
    def of(cls, config: Config, table: VoteTable) -> Self:
        """Returns the preset for these settings and the table's slots."""
        names = {field.name for field in dataclasses.fields(cls)}
        members = [index for index, slot in enumerate(table.slots) if slot.in_set]
        votes = table.votes[table.annotated[:, members].all(-1)][:, members, :2]
        # Where an item's shares of "yes" add up to less than 1, an annotator chose no label.
        nonempty = np.all((votes[..., 1] / votes.sum(-1)).sum(-1) > 0.999) and len(votes)
        return cls(
            classes=tuple(len(slot.classes) for slot in table.slots),
            has_label=has_label(table.slots),
            scales=scales_of(table.slots, config.ordered),
            nonempty_set=tuple(members) if nonempty else (),
            **{name: value for name, value in vars(config).items() if name in names},
        )

    def supervised(self, targets: Targets, rows: Indices) -> Bool[np.ndarray, " slots"]:
        """Marks the slots on which enough of the rows have several votes."""
        enough = np.clip(targets["votes"][rows].any(-1).sum(0) / 2, 1, self.enough_supervision)
        return (targets["entropy"][rows] >= 0).sum(0) >= enough

    def split(self, table: VoteTable) -> Splits:
        """Rows from a queue, and rows that only a machine has labelled, only train."""
        validation, only_train = np.array(table.splits) == "validation", table.is_queued
        if table._machine:
            voted = table.annotated[:, self.primary_slots].any(-1)
            if (voted & ~only_train).sum() < _FEWEST_HUMAN_LABELS:
                raise CredalError(
                    f"People have labelled {voted.sum()} rows. A machine's labels cannot show its "
                    f"own errors, so label a random sample: {_FEWEST_HUMAN_LABELS} at the very "
                    "least, and better 300. To take them for the truth, name them with --label."
                )
            only_train = only_train | ~voted
        return make_splits(table.groups, validation, only_train)

    def encode(
        self, config: Config, given: Collection[str], table: VoteTable, splits: Splits
    ) -> Encoded:
        """Opens the encoder and encodes every row. `given` names the settings that the user set."""
        if table.texts is None:
            return Encoded(self, None, Features.of_vectors(np.asarray(table.features)))
        encoder, notes = self.open_encoder(config, given, table.texts)
        return Encoded(self, encoder, encoder.encode(table.texts), encoder.own_settings, notes)

    def open_encoder(
        self, config: Config, given: Collection[str], texts: Sequence[Any], pairs: bool = True
    ) -> tuple[Encoder, tuple[str, ...]]:
        """Returns the encoder, with the warnings that it gave about the texts' language."""
        pairs &= self.compares_pairs and not all(isinstance(text, str) for text in texts)
        with hosts.together():
            encoder = Encoder.of(
                config, given, pairs=pairs, tuned=self.packed, pooled="pooled" in self.views
            )
        hosts.check_same(encoder.spec.digest, "encoder")
        notes = tuple(encoder.language_warnings(texts))
        for note in notes:
            warn(note)
        return encoder, notes

    def training_data(
        self, features: Features, splits: Splits, batch_size: int
    ) -> dict[str, TrainData]:
        """Returns each view with its scaler and its shape of batch, and no targets yet."""
        data = {}
        for view in self.views:
            tokens = features.view(view)
            lengths = tokens.lengths[np.union1d(splits.train, splits.tuning)]
            shape = BatchShape.of(lengths, batch_size, self.packed)
            # A text that is longer than a whole batch trains on its beginning.
            tokens = dataclasses.replace(tokens, lengths=np.minimum(tokens.lengths, shape.tokens))
            data[view] = TrainData(tokens, Scaler.of(tokens, splits.train), shape, {})
        return data

    def features(
        self, state: State, encoder: Encoder | None, table: VoteTable, label: Slot, **how: Any
    ) -> Features:
        """Returns the features of new rows. `how` holds keywords of `Encoder.encode`."""
        needed = "texts" if encoder else f"{len(state.scalers[self.views[0]].mean)} features"
        given = "texts" if table.features is None else f"{table.features.shape[1] or 'no'} features"
        if given != needed:
            if table._is_bare and encoder:
                given = "no texts. Name their column with --text"
            raise CredalError(f"The model was fitted on {needed}, and these rows have {given}.")
        if encoder is None:
            return Features.of_vectors(np.asarray(table.features))
        return encoder.encode(table.contents, **{"pooled": "pooled" in self.views, **how})

    def check_calibration_rows(self, table: VoteTable, label: Slot) -> str:
        """Refuses rows that cannot calibrate. Returns what promises from them assume, if any."""
        return ""

    def describe_input(self, content: str) -> str:
        """Says what the model reads, given the words for its texts or features."""
        return content

    def content_vectors(self, state: State, features: Features) -> MeanTokens | None:
        """Returns vectors by which items can be compared; None if the preset reads no content."""
        view = "pooled" if "pooled" in self.views else self.views[0]
        return MeanTokens(features.view(view), state.scalers[view])

    def sketches(self, state: State, features: Features) -> Float[np.ndarray, "items width"] | None:
        """Returns the items' content vectors in the short form that the drift test reads."""
        vectors = self.content_vectors(state, features)
        return sketched(vectors[:]) if vectors else None

    def indexed_rows(self, groups: Groups) -> Indices:
        """Returns the training row behind each position that `Scores.nearest` can hold."""
        rows = (groups.epistemic or {}).get("rows", np.arange(0))
        return np.asarray(rows[rows >= 0])

    def rank_for_labelling(
        self, state: State, features: Features, names: Sequence[str], count: int
    ) -> tuple[Indices, Float[np.ndarray, " items"]]:
        """Returns the order in which to pick about `count` items for labelling, and their worth."""
        epistemic = score_only(self, state, features, "row_epistemic").row_epistemic
        return selection.weighted_draw(epistemic, group_draws(names, "queue")), epistemic

    def record(self) -> dict[str, PyTree]:
        """Returns the preset as JSON data."""
        return {"name": self.name, **vars(self)}
