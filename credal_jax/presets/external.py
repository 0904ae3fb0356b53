"""The default preset around the user's own model, whose logits take the mean head's place."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from credal_jax._core.arrays import entropy, softmax
from credal_jax.config import Config
from credal_jax.data.names import listed
from credal_jax.data.predicted import as_logits, logits_to_score, read_predicted, scale_note
from credal_jax.data.table import Slot, VoteTable
from credal_jax.decisions import selection
from credal_jax.encoders.encoder import Encoder
from credal_jax.encoders.features import Features, Indices
from credal_jax.errors import CredalError, warn
from credal_jax.heads import Centre, Inputs
from credal_jax.presets.attention import CALIBRATORS, Attention
from credal_jax.presets.base import Encoded, Preset
from credal_jax.presets.external_checks import check_held_out, check_order, with_predicted_classes
from credal_jax.presets.objectives import aleatoric_target, cumulative_cross_entropy
from credal_jax.presets.outputs import (
    BySlot,
    Corrections,
    Groups,
    HeadOutputs,
    Scores,
    State,
    margin_risk,
)
from credal_jax.presets.rescaling import entropy_lines
from credal_jax.presets.scoring import score_only
from credal_jax.routing import RoutingTable, Stage
from credal_jax.training.splits import Splits, make_splits, validation_splits
from credal_jax.training.stages import Targets, TrainingRun

_MEAN = Stage(("mean",), reads=("votes", "corrections"))
_CALIBRATORS = tuple(
    Stage(("risk",), reads=("mean", "calibration_votes")) if "risk" in stage.fits else stage
    for stage in CALIBRATORS
)
ROUTING = RoutingTable(
    (
        _MEAN,
        Stage(("aleatoric",), reads=("entropy", "votes"), routes={"ambiguity": "aleatoric"}),
        Stage(("epistemic",), reads=("mean", "aleatoric", "votes")),
        *_CALIBRATORS,
    )
)
BARE_ROUTING = RoutingTable(
    (
        _MEAN,
        Stage(("aleatoric",), reads=("mean", "entropy", "votes")),
        Stage(("epistemic",), reads=("mean",)),
        *_CALIBRATORS,
    )
)
_BARE_SIGMA = 0.25


@dataclasses.dataclass(frozen=True, kw_only=True)
class External(Attention):
    """The mean group fits only a temperature, which changes no label.

    The other groups train on the items and their votes, and never see a training row's prediction.
    `logits` says whether the rows bring logits, and not probabilities.
    """

    name: ClassVar[str] = "external"
    wraps_a_model: ClassVar[bool] = True
    logits: bool = False

    @classmethod
    def learnable(cls, table: VoteTable) -> VoteTable:
        if table._machine:
            raise CredalError(
                "--machine_label trains a classifier, and --preset=external has yours."
            )
        return with_predicted_classes(table)

    @property
    def views(self) -> tuple[str, ...]:
        return ("tokens", "predicted")

    @property
    def routing(self) -> RoutingTable:
        return ROUTING

    def describe_input(self, content: str) -> str:
        return f"another model's predictions, and {content}"

    def split(self, table: VoteTable) -> Splits:
        """With enough validation rows, only their predictions are used."""
        validation = np.array(table.splits) == "validation"
        validation &= ~table.is_queued & ~validation.all()
        splits = validation_splits(table.groups, validation)
        return splits or make_splits(table.groups, validation, table.is_queued)

    def encode(
        self, config: Config, given: Collection[str], table: VoteTable, splits: Splits
    ) -> Encoded:
        """Checks the predictions before any text is encoded."""
        predicted = read_predicted(table, table.slots[0])
        if missing := [table.ids[row] for row in splits.held_out if not predicted.present[row]]:
            raise CredalError(
                f"These items have no `predicted`: {listed(missing, 5)}. Only training rows may "
                "lack it, and only if 100 rows or more are marked as split=validation."
            )
        logits, used = as_logits(predicted, predicted.are_logits), splits.held_out
        check_order(table.take(used), logits[used])
        assumption, notes = check_held_out(table.take(used), logits[used]), []
        if note := scale_note(predicted):
            warn(note)
            notes.append(note)
        fields = vars(dataclasses.replace(self, logits=predicted.are_logits))
        if table._is_bare:
            start = Encoded(BareExternal(**fields), None, Features.of_vectors(logits))
            notes.append(
                "The rows have no text and no features, so an unfamiliar item cannot be found, "
                "`novelty` and `similar` are missing, and all scores rest on the probabilities."
            )
        else:
            start = super().encode(config, given, table, splits)._replace(preset=External(**fields))
        features = start.features.with_predicted(logits)
        return start._replace(
            features=features, notes=(*notes, *start.notes), assumption=assumption
        )

    def features(
        self, state: State, encoder: Encoder | None, table: VoteTable, label: Slot, **how: Any
    ) -> Features:
        logits = logits_to_score(table, label, self.logits)
        return super().features(state, encoder, table, label, **how).with_predicted(logits)

    def check_calibration_rows(self, table: VoteTable, label: Slot) -> str:
        return check_held_out(table, logits_to_score(table, label, self.logits))

    def fit(self, run: TrainingRun) -> Groups:
        return Groups(aleatoric=self.fit_aleatoric(run), epistemic=self.fit_index(run))

    def apply_heads(self, state: State, inputs: Mapping[str, Inputs]) -> HeadOutputs:
        tokens = self.head_inputs(state, inputs)
        return HeadOutputs(
            mean=_given_centre(inputs),
            aleatoric=self.networks["aleatoric"].apply(state.groups.aleatoric, tokens),
            epistemic=self.apply_epistemic(state.groups.epistemic, tokens),
        )

    def for_risk(
        self, probabilities: Array, auxiliary: Array
    ) -> Float[Array, "items slots classes"]:
        """The user's model may know far more than the aleatoric head, which so has no say."""
        return probabilities


@dataclasses.dataclass(frozen=True, kw_only=True)
class BareExternal(External):
    """For rows with no text and no features, where the probabilities are the only sign of doubt.

    With several votes an item `epistemic` is constant, and `aleatoric` is a line on the
    prediction's entropy. With single votes `epistemic` grows with the risk.
    """

    name: ClassVar[str] = "external-bare"

    @property
    def views(self) -> tuple[str, ...]:
        return ("predicted",)

    @property
    def routing(self) -> RoutingTable:
        return BARE_ROUTING

    def describe_input(self, content: str) -> str:
        return "another model's predictions, and nothing else"

    def features(
        self, state: State, encoder: Encoder | None, table: VoteTable, label: Slot, **how: Any
    ) -> Features:
        if table.features is not None and not table._is_bare and not any(table._predicted or ()):
            # It was a plain array of probabilities.
            table = dataclasses.replace(table, _predicted=table.features.tolist())
        logits = logits_to_score(table, label, self.logits)
        return Features.of_vectors(logits).with_predicted(logits)

    join = Preset.join

    def fit(self, run: TrainingRun) -> Groups:
        return Groups()

    def apply_heads(self, state: State, inputs: Mapping[str, Inputs]) -> HeadOutputs:
        return HeadOutputs(_given_centre(inputs))

    def rescale(self, state: State, held_out: HeadOutputs, targets: Targets) -> Groups:
        mean = self.rescale_mean(None, held_out, targets)
        p = softmax(held_out.mean.logits / mean["constants"]["temperature"][0], self.class_mask)
        both = self._entropy(p), aleatoric_target(self, targets)
        return Groups(mean, {"line": entropy_lines(*map(np.asarray, both))})

    def score(self, state: State, outputs: HeadOutputs, corrections: Corrections) -> Scores:
        mean, supervised = self.centres(state, outputs, corrections), state.supervised[None]
        p: PyTree = softmax(mean.logits, self.class_mask)
        aleatoric = supervised * self.on_line(state.groups.aleatoric["line"], self._entropy(p))
        doubt = jnp.where(supervised, 0, margin_risk(p, p.argmax(-1)))
        sigma = jnp.broadcast_to(_BARE_SIGMA * (1 + 2 * doubt[..., None]), p.shape)
        return self.credal_scores(state, mean, sigma, aleatoric, corrections)._replace(auxiliary=p)

    def _entropy(self, p: Float[Array, "items slots classes"]) -> BySlot:
        return cumulative_cross_entropy(self, p, p) if self.cut_weights.any() else entropy(p)

    def content_vectors(self, state: State, features: Features) -> None:
        return None

    def rank_for_labelling(
        self, state: State, features: Features, names: Sequence[str], count: int
    ) -> tuple[Indices, Float[np.ndarray, " items"]]:
        margins = selection.margins(
            score_only(self, state, features, "probabilities").probabilities
        )
        return np.argsort(margins, kind="stable"), -margins


def _given_centre(inputs: Mapping[str, Inputs]) -> Centre:
    logits = inputs["predicted"].mean()
    return Centre(logits[:, None], logits[:, None, None], jnp.zeros_like(logits))
