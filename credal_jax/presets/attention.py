"""Attention over an encoder's tokens, with closed-form ellipsoids. Three presets build on it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from credal_jax import heads, losses
from credal_jax._core.arrays import softmax
from credal_jax._runtime import hosts
from credal_jax._runtime.threads import run_in_threads
from credal_jax.config import Config
from credal_jax.data.table import VoteTable
from credal_jax.decisions import selection
from credal_jax.decisions.calibrators import (
    CalibrationSet,
    fit_policy,
    fit_reducible,
    unfamiliar_threshold,
)
from credal_jax.decisions.policy import Policy, Thresholds
from credal_jax.decisions.radius import BoundSample, fit_radius
from credal_jax.ellipsoid import log_volume
from credal_jax.encoders.features import Features, Indices
from credal_jax.errors import CredalError
from credal_jax.heads import Inputs
from credal_jax.heads.attention import AttentionSizes, joined_members
from credal_jax.heads.neighbours import Distances, NeighbourIndex, embedded
from credal_jax.presets.base import Preset
from credal_jax.presets.concepts import Bottleneck, MeanOutput, mean_output, with_corrections
from credal_jax.presets.credal_sets import credal_scores
from credal_jax.presets.ellipsoid_scales import Signs, class_offsets, ellipsoid_scales, fit_scales
from credal_jax.presets.objectives import (
    Scalar,
    aleatoric_target,
    cross_entropies,
    entropy_error,
    mean_over_votes,
    ordinal_loss,
    voted,
)
from credal_jax.presets.outputs import BySlot, Corrections, Groups, HeadOutputs, Scores, State
from credal_jax.presets.rescaling import answers_kernel, entropy_lines, stack_weights
from credal_jax.presets.scoring import over_items, score_only
from credal_jax.routing import Params, RoutingTable, Stage
from credal_jax.training.inference import map_rows
from credal_jax.training.scaler import MeanTokens, prepared
from credal_jax.training.stages import (
    RoutedLosses,
    Targets,
    TrainingRun,
    apply_in_loss,
    initial_variables,
)
from credal_jax.training.step import Batch

CALIBRATORS = (
    Stage(("bounds",), reads=("mean", "aleatoric", "epistemic", "calibration_votes")),
    Stage(("label_set",), reads=("mean", "calibration_votes")),
    Stage(("risk",), reads=("mean", "aleatoric", "calibration_votes")),
    Stage(("reducible",), reads=("mean", "aleatoric", "calibration_votes")),
    Stage(("action",), reads=("epistemic", "risk", "reducible", "calibration_votes")),
)
ROUTING = RoutingTable(
    (
        Stage(("mean",), reads=("votes", "corrections"), routes={"likelihood": "mean"}),
        Stage(("aleatoric",), reads=("entropy", "votes"), routes={"ambiguity": "aleatoric"}),
        Stage(("epistemic",), reads=("mean", "aleatoric", "votes")),
        *CALIBRATORS,
    )
)

INDEX, _SIZES = NeighbourIndex(), AttentionSizes()
# The entropy's squared error is small beside the cross-entropy that shares its network.
_ENTROPY_WEIGHT = 4.0
# Of the softplus that keeps `aleatoric` positive. A hard floor would tie the clearest items.
_FLOOR_SHARPNESS = 50.0
# The half-axes of a concept that a person has set.
_CORRECTED_SIGMA = 1e-6


@dataclasses.dataclass(frozen=True, kw_only=True)
class Attention(Preset):
    """Doubt that no votes show to be ambiguity counts as a lack of knowledge."""

    name: ClassVar[str] = "attention"
    compares_pairs: ClassVar[bool] = True
    single_vote_note: ClassVar[str] = (
        "There `aleatoric` is 0, all doubt counts as a lack of data, and the width of `lower` and "
        "`upper` rests on a prior."
    )
    # How far the bounds reach beyond the ellipsoid. A softmax never gives a share of exactly 0 or
    # 1, which annotators often do.
    margin: ClassVar[float] = 0.01

    bottleneck: str = "open"
    hidden: int = 128
    members: int = 2
    dropout: float = 0.15
    feature_dropout: float = 0.45
    hard_labels: bool = False

    @classmethod
    def of(cls, config: Config, table: VoteTable) -> Self:
        preset = super().of(config, table)
        if preset.strict and not preset.has_bottleneck:
            raise CredalError("--bottleneck=strict needs a label and concepts. See --concepts.")
        return preset

    @property
    def views(self) -> tuple[str, ...]:
        return ("tokens",)

    @property
    def routing(self) -> RoutingTable:
        return ROUTING

    @property
    def strict(self) -> bool:
        return self.bottleneck == "strict"

    @property
    def networks(self) -> dict[str, PyTree]:
        sizes = self.classes, self.hidden, self.members, self.dropout, self.feature_dropout
        return {
            "mean": heads.AttentionMean(*sizes, bottleneck=self.has_bottleneck, strict=self.strict),
            "aleatoric": heads.AttentionAleatoric(*sizes),
        }

    # Training.

    def fit(self, run: TrainingRun) -> Groups:
        mean, aleatoric = self.fit_networks(run)
        return Groups(mean, aleatoric, self.fit_index(run))

    @property
    def for_folds(self) -> Self:
        return dataclasses.replace(self, members=max(self.members // 2, 1))

    def join(self, run: TrainingRun, folds: Sequence[Groups]) -> tuple[Preset, Groups]:
        """Makes the folds' own networks the ensemble, which spares training any more."""
        mean, aleatoric = (x[0] and joined_members(x) for x in list(zip(*folds, strict=True))[:2])
        preset = dataclasses.replace(self, members=len(folds) * self.for_folds.members)
        return preset, Groups(mean, aleatoric, self.fit_index(run))

    def fit_networks(self, run: TrainingRun) -> list[PyTree]:
        """Trains the mean and the aleatoric head at the same time. Neither reads the other."""
        return run_in_threads(lambda fit: fit(run), [self.fit_mean, self.fit_aleatoric])

    def fit_mean(self, run: TrainingRun) -> PyTree:
        data = run.reading("tokens", "votes")
        start = initial_variables(self.networks, run.config.seed, data.tokens.width)["mean"]
        return run.train(RoutedLosses(self, likelihood="mean"), {"mean": start}, data)["mean"]

    def fit_aleatoric(self, run: TrainingRun) -> PyTree:
        data = run.reading("tokens", "entropy", "votes")
        objective = RoutedLosses(self, ambiguity="aleatoric")
        start = initial_variables(self.networks, run.config.seed, data.tokens.width)["aleatoric"]
        return run.train(objective, {"aleatoric": start}, data)["aleatoric"]

    def fit_index(self, run: TrainingRun) -> PyTree:
        """Indexes the training items' mean tokens. Attention could ignore the foreign ones."""
        data, votes = run.data[self.views[0]], run.targets["votes"][run.rows]
        shares = votes / np.maximum(votes.sum(-1, keepdims=True), 1e-9)
        vectors = MeanTokens(data.tokens.take(run.rows), data.scaler)
        primary = shares[:, self.class_mask & self.primary_slots[:, None]]
        index = INDEX.fit(run.config.seed, vectors, primary)
        index["rows"] = np.where(index["rows"] >= 0, run.rows[index["rows"]], -1).astype(np.int32)
        # Hosts with other linear algebra libraries could choose other eigenvectors.
        return hosts.from_first(index) | self.class_counts(run)

    def class_counts(self, run: TrainingRun) -> dict[str, PyTree]:
        """Returns the number of rows, and how much wider the rare classes' ellipsoids are."""
        votes = run.targets["votes"][run.rows]
        counts = np.sum(votes / np.maximum(votes.sum(-1, keepdims=True), 1e-9), 0)
        offset = class_offsets(counts, len(votes), self.class_mask)
        return {"count": np.float32(len(votes)), "offset": offset}

    def likelihood_loss(self, params: Params, batch: Batch) -> Scalar:
        centre = apply_in_loss(self.apply_mean, "mean", params, batch)
        loss = self._cross_entropy(centre.members, batch)
        if not self.has_bottleneck:
            return loss
        # The path through the concepts learns to predict the label without the direct path.
        logits, votes, hard = centre.through_concepts, batch.given["votes"], self.hard_labels
        alone = losses.task_loss(logits, votes[:, 0], where=self.class_mask[0], hard=hard)
        if self.cut_weights[0].any():
            alone = ordinal_loss(self, alone[:, None], logits[:, None], votes, hard)[:, 0]
        alone = mean_over_votes(alone, votes[:, 0], voted(batch, hard)[:, 0])
        return loss + alone / len(self.classes)

    def ambiguity_loss(self, params: Params, batch: Batch) -> Scalar:
        ambiguity = apply_in_loss(self.networks["aleatoric"].apply, "aleatoric", params, batch)
        error = entropy_error(self, ambiguity, batch)
        return _ENTROPY_WEIGHT * error + self._cross_entropy(ambiguity.logits, batch)

    def _cross_entropy(
        self, logits: Float[Array, "items members slots classes"], batch: Batch
    ) -> Scalar:
        """Weighs all slots alike."""
        label, concepts = cross_entropies(self, logits, batch, self.hard_labels)
        return (label + int(self.is_concept.sum()) * concepts) / len(self.classes)

    def rescale(self, state: State, held_out: HeadOutputs, targets: Targets) -> Groups:
        groups = state.groups._replace(mean=self.rescale_mean(state.groups.mean, held_out, targets))
        if held_out.aleatoric:
            entropy, logits = jax.tree.map(lambda x: x.mean(1), held_out.aleatoric)
            constants = {
                "temperature": stack_weights(logits, None, targets["votes"], self.class_mask)[0],
                "line": entropy_lines(entropy, np.asarray(aleatoric_target(self, targets))),
            }
            groups = groups._replace(aleatoric=groups.aleatoric | {"constants": constants})
        signs = map_rows(_signs, self, (state._replace(groups=groups),), held_out, 256, light=True)
        scales = fit_scales(self.classes, signs, groups.epistemic["count"])
        return groups._replace(epistemic=groups.epistemic | scales)

    def rescale_mean(self, variables: PyTree, held_out: HeadOutputs, targets: Targets) -> PyTree:
        shares = held_out.kernel and np.asarray(held_out.kernel.shares)
        temperature, weight = stack_weights(
            np.asarray(held_out.mean.logits),
            shares,
            targets["votes"],
            self.class_mask,
            self.cut_weights,
        )
        if self.strict:  # The label must follow from the very probabilities that are shown.
            temperature[1:] = 1
        constants = {"temperature": temperature, "kernel_weight": weight}
        variables = (variables or {}) | {"constants": constants}
        if self.has_bottleneck and not self.strict:
            logits = np.asarray(held_out.mean.logits)
            label = logits[:, 0] / temperature[0]
            label += 0 if shares is None else weight[0] * shares[:, 0]
            # In NumPy, since each JAX operation here would compile a program of its own.
            gain = _SIZES.task_gain * _SIZES.open_concept_weight / temperature[0]
            prior = gain * np.asarray(variables["params"]["task"]["kernel"])
            constants["answers"] = answers_kernel(
                logits, label, targets["votes"], self.class_mask, prior
            )
        return variables

    # Scoring.

    def apply_mean(self, variables: PyTree, inputs: Inputs, rngs: PyTree = None) -> heads.Centre:
        return self.networks["mean"].apply(variables, inputs, rngs=rngs)

    def apply_epistemic(self, variables: PyTree, tokens: Inputs) -> Distances | Array:
        return INDEX.apply(variables, tokens.mean())

    def head_inputs(self, state: State, inputs: Mapping[str, Inputs]) -> Inputs:
        return prepared(inputs["tokens"], state.scalers["tokens"])

    def apply_heads(self, state: State, inputs: Mapping[str, Inputs]) -> HeadOutputs:
        tokens = self.head_inputs(state, inputs)
        return HeadOutputs(
            mean=self.apply_mean(state.groups.mean, tokens),
            aleatoric=self.networks["aleatoric"].apply(state.groups.aleatoric, tokens),
            epistemic=self.apply_epistemic(state.groups.epistemic, tokens),
        )

    def score(self, state: State, outputs: HeadOutputs, corrections: Corrections) -> Scores:
        mean, auxiliary, aleatoric, signs = self.read_heads(state, outputs, corrections)
        sigma, novelty = ellipsoid_scales(self.classes, state.groups.epistemic, signs)
        for_risk = self.for_risk(softmax(mean.logits, self.class_mask), auxiliary)
        scores = self.credal_scores(state, mean, sigma, aleatoric, corrections, for_risk)
        index: PyTree = outputs.epistemic or outputs.kernel
        extras: PyTree = {"novelty": novelty, "nearest": index.nearest}
        return scores._replace(**extras, auxiliary=auxiliary)

    def read_heads(
        self, state: State, outputs: HeadOutputs, corrections: Corrections
    ) -> tuple[MeanOutput, PyTree, BySlot, Signs]:
        """Returns the centres, the auxiliary probabilities, `aleatoric` and the signs of doubt."""
        mean = self.centres(state, outputs, corrections)
        auxiliary, aleatoric = self.ambiguity(state, outputs, corrections, mean)
        aleatoric = jnp.where(state.supervised[None], aleatoric, 0)
        p = softmax(mean.logits, self.class_mask)
        return mean, auxiliary, aleatoric, Signs.of(outputs, p, auxiliary, aleatoric)

    def centres(self, state: State, outputs: HeadOutputs, corrections: Corrections) -> MeanOutput:
        """Applies the corrections and the temperatures, and adds the kernel head's logits."""
        scales, layer = state.groups.mean["constants"], self._layer(state.groups.mean)
        stacked = (
            scales["kernel_weight"][None, :, None] * outputs.kernel.shares
            if outputs.kernel
            else 0.0
        )
        return mean_output(
            self, outputs.mean, corrections, layer, jnp.asarray(scales["temperature"]), stacked
        )

    def ambiguity(
        self, state: State, outputs: HeadOutputs, corrections: Corrections, mean: MeanOutput
    ) -> tuple[Float[Array, "items slots classes"], BySlot]:
        """Returns the aleatoric head's own probabilities, and the vote entropy that it expects."""
        assert outputs.aleatoric is not None
        entropy, logits = jax.tree.map(lambda x: x.mean(1), outputs.aleatoric)
        scales = state.groups.aleatoric["constants"]
        # Corrections move these logits as they moved the mean head's.
        logits = with_corrections(logits / scales["temperature"][None, :, None], corrections)
        auxiliary = softmax(logits.at[:, 0].add(mean.shift), self.class_mask)
        return auxiliary, self.on_line(scales["line"], entropy)

    def on_line(self, line: Float[Array, "2 slots"], entropy: BySlot) -> BySlot:
        """Maps a raw entropy to the expected one, between 0 and the most that there can be."""
        expected = jax.nn.softplus(_FLOOR_SHARPNESS * (line[:1] * entropy + line[1:]))
        return jnp.minimum(expected / _FLOOR_SHARPNESS, self.max_entropy[None])

    def for_risk(
        self, probabilities: Array, auxiliary: Array
    ) -> Float[Array, "items slots classes"]:
        """Averages the two heads, since their disagreement shows errors."""
        return (probabilities + auxiliary) / 2

    def credal_scores(
        self,
        state: State,
        mean: MeanOutput,
        sigma: Float[Array, "items slots classes"],
        aleatoric: BySlot,
        corrections: Corrections,
        for_risk: Float[Array, "items slots classes"] | None = None,
    ) -> Scores:
        """Scores the ellipsoids. `epistemic` is the geometric mean of each one's half-axes."""
        scale = jnp.where(corrections[..., None] >= 0, _CORRECTED_SIGMA, sigma)
        volume = log_volume(scale, where=self.class_mask)
        return credal_scores(
            self,
            state,
            mean,
            scale,
            epistemic=jnp.exp(volume / (2 * np.array([self.classes]))),
            aleatoric=aleatoric,
            aleatoric_slots=state.supervised & self.primary_slots,
            corrected=corrections >= 0,
            for_risk=for_risk,
            margin=self.margin,
            strict=self._layer(state.groups.mean) if self.strict else None,
        )._replace(sigma=sigma)  # type: ignore[arg-type]

    def _layer(self, mean: PyTree) -> Bottleneck | None:
        if not self.has_bottleneck:
            return None
        layer = mean["params"]["task"]
        return Bottleneck(
            kernel=_SIZES.task_gain * jnp.asarray(layer["kernel"]),
            bias=_SIZES.task_gain * jnp.asarray(layer["bias"]),
            weight=1.0 if self.strict else _SIZES.open_concept_weight,
            temperature=mean["constants"]["temperature"][0],
            answers=mean["constants"].get("answers"),
        )

    # Calibrating, and choosing items to label.

    def bound_samples(self, scores: Scores, table: VoteTable) -> list[BoundSample]:
        arrays: PyTree = scores.probabilities, scores.auxiliary, scores.sigma
        return [
            BoundSample.of(*(x[:, s, :k] for x in arrays), table.votes[:, s], table.exact[:, s])  # type: ignore[call-arg]
            for s, k in enumerate(self.classes)
        ]

    def calibrate(self, rows: CalibrationSet, config: Config, critical: Sequence[int]) -> Policy:
        unfamiliar = unfamiliar_threshold(rows.scores.epistemic, config.unfamiliar_share)
        return fit_policy(
            self,
            config,
            critical,
            rows,
            Thresholds(unfamiliar, config.ambiguous_above),
            radius=[fit_radius(slot, config.bound_coverage, self.margin) for slot in rows.bounds],
            reducible=fit_reducible(rows),
            risk_reads_aleatoric="aleatoric" in self.routing.stage_of("risk").reads,
        )

    def rank_for_labelling(
        self, state: State, features: Features, names: Sequence[str], count: int
    ) -> tuple[Indices, Float[np.ndarray, " items"]]:
        p = score_only(self, state, features, "probabilities").probabilities

        order = selection.variance_reduction(
            -selection.margins(p[:, self.primary_slots]),
            lambda rows: self.labelling_vectors(state, features.take(rows)),
            count,
        )
        return order, -np.argsort(order).astype(float)

    def labelling_vectors(
        self, state: State, features: Features
    ) -> Float[np.ndarray, "items width"]:
        """Returns unit vectors that are whitened by the training items."""
        pooled = over_items(_mean_token, self, state, features)
        return np.asarray(embedded(state.groups.epistemic, pooled, np))


def _signs(preset: Attention, state: State, outputs: HeadOutputs) -> Signs:
    return preset.read_heads(state, outputs, jnp.full(outputs.mean.logits.shape[:2], -1))[-1]


def _mean_token(preset: Attention, state: State, inputs: Mapping[str, Inputs]) -> Array:
    return preset.head_inputs(state, inputs).mean()
