"""The published method of Mukherjee et al. (2026): three MLPs on mean-pooled features."""

import dataclasses
import functools
import operator
from collections.abc import Mapping, Sequence
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, PyTree

from credal_jax import heads, losses
from credal_jax._core.arrays import entropy, softmax
from credal_jax._runtime.threads import run_in_threads
from credal_jax.config import Config
from credal_jax.data.table import VoteTable
from credal_jax.decisions.calibrators import CalibrationSet, fit_policy
from credal_jax.decisions.policy import Policy, Thresholds
from credal_jax.ellipsoid import log_volume
from credal_jax.encoders.features import Ragged
from credal_jax.errors import CredalError
from credal_jax.heads import Centre, Inputs
from credal_jax.heads.pooled import Pooled, frozen_projection
from credal_jax.presets.base import Preset
from credal_jax.presets.concepts import Bottleneck, mean_output
from credal_jax.presets.credal_sets import credal_scores, scale_keywords
from credal_jax.presets.objectives import Scalar, cross_entropies, entropy_error, present
from credal_jax.presets.outputs import Corrections, Groups, HeadOutputs, Scores, State
from credal_jax.routing import Params, RoutingTable, Stage
from credal_jax.training.inference import map_batches
from credal_jax.training.loop import TrainData
from credal_jax.training.scaler import MeanTokens, Scaler, prepared
from credal_jax.training.stages import (
    RoutedLosses,
    TrainingRun,
    Variables,
    apply_in_loss,
    initial_variables,
)
from credal_jax.training.step import Batch

_MEAN = Stage(("mean",), reads=("votes", "corrections"), routes={"likelihood": "mean"})
_CALIBRATORS = (
    Stage(("label_set",), reads=("mean", "calibration_votes")),
    Stage(("risk",), reads=("mean", "calibration_votes")),
    Stage(("action",), reads=("mean", "epistemic", "aleatoric", "risk", "calibration_votes")),
)
ROUTING = RoutingTable(
    (
        _MEAN,
        Stage(("epistemic",), reads=("mean", "votes"), routes={"epistemic": "epistemic"}),
        Stage(("aleatoric",), reads=("entropy",), routes={"aleatoric": "aleatoric"}),
        *_CALIBRATORS,
    )
)

# Up to this many numbers, features are projected once and held in memory.
_MOST_PROJECTED = 2**26
# The score is a logarithm, so a corrected concept gets the least width that is ever trained.
_CORRECTED_SIGMA = 0.05


@dataclasses.dataclass(frozen=True, kw_only=True)
class Paper(Preset):
    """The label follows from the concepts alone. `decorrelated` adds the loss of that name."""

    name: ClassVar[str] = "paper"
    enough_supervision: ClassVar[int] = 20
    single_vote_note: ClassVar[str] = (
        "There `aleatoric` is the entropy of the prediction, and not observed disagreement."
    )
    evaluation_note: ClassVar[str] = (
        "This preset's `aleatoric` is about the concepts, so judge it per concept."
    )

    hidden: int = 256
    dropout: float = 0.1
    hard_labels: bool = False
    kl: str = "exact"
    covariance: str = "diagonal"
    errors: str = "train"
    projection: str = "frozen"
    decorrelated: bool = False

    @classmethod
    def of(cls, config: Config, table: VoteTable) -> Self:
        if config.ordered:
            raise CredalError(
                "--ordered has no meaning with --preset=paper, which treats all classes as "
                "unordered. Use the default preset."
            )
        return dataclasses.replace(super().of(config, table), decorrelated=config.decorrelation > 0)

    @property
    def views(self) -> tuple[str, ...]:
        return ("pooled",)

    @property
    def coupled_routes(self) -> dict[str, str | tuple[str, ...]]:
        """The routes of a stage that trains both uncertainty heads, if a loss couples them."""
        used = {"decorrelation": self.decorrelated, "orthogonality": self.projection == "learned"}
        shared = {loss: ("epistemic", "aleatoric") for loss in used if used[loss]}
        return {"epistemic": "epistemic", "aleatoric": "aleatoric", **shared} if shared else {}

    @property
    def routing(self) -> RoutingTable:
        if not self.coupled_routes:
            return ROUTING
        both = Stage(("epistemic", "aleatoric"), ("mean", "votes", "entropy"), self.coupled_routes)
        return RoutingTable((_MEAN, both, *_CALIBRATORS))

    @property
    def networks(self) -> dict[str, Pooled]:
        """A frozen projection depends on the seed, so it is a constant outside these networks."""
        projection = "learned" if self.projection == "learned" else "none"
        sizes = self.classes, self.hidden, self.dropout, projection
        return {
            "mean": heads.PooledMean(*sizes, bottleneck=self.has_bottleneck, parent=None),
            "epistemic": heads.PooledEpistemic(*sizes, full=self.covariance == "full", parent=None),
            "aleatoric": heads.PooledAleatoric(*sizes, parent=None),
        }

    @property
    def has_ellipsoid(self) -> Bool[np.ndarray, " slots"]:
        return self.is_concept | (not self.has_bottleneck)

    # Training.

    def fit(self, run: TrainingRun) -> Groups:
        mean = self.fit_stage(run, run.reading("pooled", "votes"), likelihood="mean")
        return Groups(**mean, **self.fit_uncertainty(run, mean["mean"]))

    def fit_uncertainty(self, run: TrainingRun, mean: PyTree) -> Variables:
        """Trains the other two heads. The epistemic one learns the frozen mean head's errors."""
        centres, (rows, stop) = self.centres(run.data["pooled"], mean), run.split()
        errors = run
        # Errors on training rows shrink as the mean head overfits; held-out ones do not.
        if self.errors == "held_out" and len(stop):
            errors = dataclasses.replace(run, rows=stop, stop=rows[:0])
        if self.coupled_routes:
            data = run.reading("pooled", "votes", "entropy", mean=centres)
            return self.fit_stage(errors, data, **self.coupled_routes)
        stages = [
            lambda: self.fit_stage(
                errors, run.reading("pooled", "votes", mean=centres), epistemic="epistemic"
            ),
            lambda: self.fit_stage(run, run.reading("pooled", "entropy"), aleatoric="aleatoric"),
        ]
        return functools.reduce(operator.or_, run_in_threads(operator.call, stages))

    def fit_stage(
        self, run: TrainingRun, data: TrainData, **routes: str | tuple[str, ...]
    ) -> Variables:
        """Trains the groups that `routes` names. A lone head's inputs are projected only once."""
        groups, preset = [group for group in routes.values() if isinstance(group, str)], self
        start = self.initial_variables(run.config.seed, data.tokens.width, *groups)
        projection = start[groups[0]].get("constants", {}).get("projection")
        small = len(data.tokens) * data.tokens.width <= _MOST_PROJECTED
        if projection is not None and len(groups) == 1 and small:
            vectors = Ragged.of_vectors(MeanTokens(data.tokens, data.scaler)[:] @ projection.T)
            data = dataclasses.replace(data, tokens=vectors, scaler=None)
            preset = dataclasses.replace(self, projection="none")
        return run.train(RoutedLosses(preset, **routes), start, data)

    def initial_variables(self, seed: int, width: int, *groups: str) -> Variables:
        frozen = self.projection == "frozen" and width > 1
        variables = initial_variables(self.networks, seed, width // 2 if frozen else width)
        for group in groups if self.projection != "none" and width > 1 else ():
            projection = frozen_projection(self.networks[group].clone(seed=seed), width)
            collection = variables[group].setdefault("constants" if frozen else "params", {})
            collection["projection"] = projection
        return {group: variables[group] for group in groups}

    def centres(self, data: TrainData, mean: PyTree) -> Centre:
        """Returns a trained mean head's output for all rows."""
        rows = np.arange(len(data.tokens))
        return map_batches(_centres, self, (mean, data.scaler), {"pooled": data.tokens}, rows)

    def output(self, group: str, params: Params, batch: Batch) -> PyTree:
        """Returns a head's output inside a loss: computed if it trains, looked up if frozen."""
        if group not in params:
            return batch.given[group]
        return apply_in_loss(functools.partial(self.apply_head, group), group, params, batch)

    def likelihood_loss(self, params: Params, batch: Batch) -> Scalar:
        logits = self.output("mean", params, batch).members
        label, concepts = cross_entropies(self, logits, batch, self.hard_labels)
        return label + concepts

    def aleatoric_loss(self, params: Params, batch: Batch) -> Scalar:
        return entropy_error(self, self.output("aleatoric", params, batch), batch)

    def epistemic_loss(self, params: Params, batch: Batch) -> Scalar:
        votes = batch.given["votes"]
        values = losses.epistemic_loss(
            self.output("mean", params, batch._replace(key=None)).logits,
            votes=votes,
            beta=batch.weights.beta,
            method="box" if self.kl == "box" else "exact",
            where=self.class_mask,
            **scale_keywords(self.output("epistemic", params, batch)),
        )
        counted = present(batch) & votes.any(-1) & self.has_ellipsoid[None]
        return batch.weights.epistemic * losses.masked_mean(values, where=counted)

    def decorrelation_loss(self, params: Params, batch: Batch) -> Scalar:
        scale = scale_keywords(self.output("epistemic", params, batch))
        epistemic = log_volume(**scale, where=self.class_mask)
        aleatoric = self.output("aleatoric", params, batch).entropy.mean(1)
        scores = (x[:, self.has_ellipsoid].mean(-1) for x in (epistemic, aleatoric))
        loss = losses.decorrelation_loss(*scores, where=present(batch)[:, 0])
        return batch.weights.decorrelation * loss

    def orthogonality_loss(self, params: Params, _: Batch) -> Scalar:
        first, second = (params[group].get("projection") for group in ("epistemic", "aleatoric"))
        if first is None:  # One feature cannot be split into two subspaces.
            return jnp.zeros(())
        return losses.orthogonality_loss(first, second, orthonormal=True) / len(first)

    # Scoring and calibrating.

    def apply_head(
        self, group: str, variables: PyTree, inputs: Inputs, rngs: PyTree = None
    ) -> PyTree:
        if self.projection == "frozen" and inputs.tokens.shape[-1] > 1:
            inputs = Inputs.of_vectors(inputs.mean() @ variables["constants"]["projection"].T)
        return self.networks[group].apply({"params": variables["params"]}, inputs, rngs=rngs)

    def apply_heads(self, state: State, inputs: Mapping[str, Inputs]) -> HeadOutputs:
        pooled = prepared(inputs["pooled"], state.scalers["pooled"])
        groups = state.groups._asdict().items()
        return HeadOutputs(**{name: self.apply_head(name, own, pooled) for name, own in groups})

    def score(self, state: State, outputs: HeadOutputs, corrections: Corrections) -> Scores:
        assert outputs.aleatoric is not None
        layer, corrected = None, corrections >= 0
        if self.has_bottleneck:
            layer = Bottleneck(**jax.tree.map(jnp.asarray, state.groups.mean["params"]["task"]))
        mean = mean_output(self, outputs.mean, corrections, layer, jnp.ones(len(self.classes)))

        least = _CORRECTED_SIGMA * jnp.eye(max(self.classes))
        if self.covariance == "full":
            scale = jnp.where(corrected[..., None, None], least, jnp.asarray(outputs.epistemic))
        else:
            scale = jnp.where(
                corrected[..., None], _CORRECTED_SIGMA, jnp.asarray(outputs.epistemic)
            )

        # Where no votes could supervise the aleatoric head, the prediction's entropy stands in.
        fallback_entropy = entropy(softmax(mean.logits, self.class_mask))
        learned = outputs.aleatoric.entropy.mean(1)
        return credal_scores(
            self,
            state,
            mean,
            scale,
            epistemic=log_volume(**scale_keywords(scale), where=self.class_mask),
            aleatoric=jnp.where(state.supervised[None], learned, fallback_entropy),
            aleatoric_slots=state.supervised & self.is_concept,
            corrected=corrected,
            strict=layer,
        )

    def calibrate(self, rows: CalibrationSet, config: Config, critical: Sequence[int]) -> Policy:
        """The actions are the paper's quadrants, which the two scores' medians divide."""
        thresholds = Thresholds.at_medians(rows.scores.epistemic, rows.scores.aleatoric)
        return fit_policy(self, config, critical, rows, thresholds)


def _centres(preset: Paper, mean: PyTree, scaler: Scaler, inputs: Mapping[str, Inputs]) -> Centre:
    return preset.apply_head("mean", mean, prepared(inputs["pooled"], scaler))
