"""The default preset on an encoder that the mean group fine-tunes, and the others read frozen."""

import dataclasses
import functools
import math
import tempfile
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from credal_jax._runtime import hosts
from credal_jax._runtime.caches import cache_root
from credal_jax._runtime.progress import progress
from credal_jax.config import Config
from credal_jax.data.table import VoteTable
from credal_jax.encoders.backbone import Backbone, Dropout, PackedRows, split_weights
from credal_jax.encoders.families import read_backbone
from credal_jax.encoders.features import Ragged
from credal_jax.encoders.running import as_stored
from credal_jax.errors import CredalError
from credal_jax.heads import Centre, Inputs
from credal_jax.presets import forecast
from credal_jax.presets.attention import CALIBRATORS, Attention
from credal_jax.presets.base import Encoded, Preset
from credal_jax.presets.objectives import Scalar
from credal_jax.presets.outputs import Groups, State
from credal_jax.routing import Params, RoutingTable, Stage
from credal_jax.training.batches import BatchShape, token_places
from credal_jax.training.inference import each_batch
from credal_jax.training.loop import TrainData
from credal_jax.training.scaler import prepared
from credal_jax.training.splits import Splits
from credal_jax.training.stages import RoutedLosses, TrainingRun, apply_in_loss, initial_variables
from credal_jax.training.step import Batch

ROUTING = RoutingTable(
    (
        Stage(("mean",), reads=("votes", "corrections"), routes={"likelihood": "mean"}),
        Stage(
            ("aleatoric",), reads=("mean", "entropy", "votes"), routes={"ambiguity": "aleatoric"}
        ),
        Stage(("epistemic",), reads=("mean", "aleatoric", "votes")),
        *CALIBRATORS,
    )
)

_HEAD_RATE = 2e-3
_ALEATORIC_SCHEDULE = {
    "learning_rate": _HEAD_RATE,
    "weight_decay": 0.3,
    "min_steps": 200,
    "epochs": 3,
}
# The learning rate that suits an encoder is about this, over its width and its tuned layers.
_RATE_BY_SIZE = 0.35
# Many classes take more steps to tell apart, up to a number of epochs.
_STEPS_PER_CLASS, _MOST_EPOCHS = 16, 30


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tuned(Attention):
    """The layers from `first_layer` up are the mean group's. The embeddings never change.

    The later groups read the states after `inner_layer` layers too. The last layer discards what
    does not bear on the votes, and with it much of what marks a text as foreign.
    """

    name: ClassVar[str] = "tuned"
    packed: ClassVar[bool] = True

    architecture: str = ""
    first_layer: int = 0
    inner_layer: int = 0
    precision: str = "float32"

    @property
    def routing(self) -> RoutingTable:
        return ROUTING

    @property
    def backbone(self) -> Backbone:
        return read_backbone(self.architecture, "of this model", self.precision)

    def describe_input(self, content: str) -> str:
        return f"{content}, which was fine-tuned"

    def encode(
        self, config: Config, given: Collection[str], table: VoteTable, splits: Splits
    ) -> Encoded:
        """Sets the schedule by the encoder's size, and says what it will cost, before any work."""
        if table.texts is None:
            raise CredalError(
                "--preset=tuned fine-tunes an encoder on texts, and this data has features. Give "
                "the texts, or use the default preset."
            )
        encoder, notes = self.open_encoder(config, given, table.texts)
        spec, settings = encoder.spec, dict[str, Any](encoder.own_settings)
        preset = dataclasses.replace(self, architecture=spec.architecture, first_layer=spec.layer)
        layers = preset.backbone.layers
        preset = dataclasses.replace(preset, inner_layer=max(spec.layer, 2 * layers // 3))
        by_size = min(_RATE_BY_SIZE / spec.width / (layers - spec.layer), 1e-3)
        settings["learning_rate"] = config.learning_rate or float(f"{by_size:.2g}")
        if not {"epochs", "min_steps"}.intersection(given):
            most = _MOST_EPOCHS * math.ceil(len(splits.train) / config.batch_size)
            wanted = min(_STEPS_PER_CLASS * max(self.classes), most)
            settings["min_steps"] = max(config.min_steps, wanted)
        pretrained = split_weights(encoder.pretrained(), spec.layer)[1]["params"]
        lengths = np.array([len(text.ids) for text in encoder.tokenize(table.texts)])
        with hosts.together():
            config = dataclasses.replace(config, **settings)
            forecast.announce(config, preset.backbone, pretrained, lengths, splits)
        features = encoder.encode(table.texts)
        return Encoded(preset, encoder, features, settings, notes, pretrained=pretrained)

    # Encoders cannot be joined into one ensemble, so the final one is trained afresh.
    for_folds = Preset.for_folds
    join = Preset.join

    def fit(self, run: TrainingRun) -> Groups:
        mean = self.fit_mean(run)
        frozen = dataclasses.replace(run, data={"tokens": self._tuned_states(run, mean)})
        aleatoric = self.fit_aleatoric(frozen.with_settings(**_ALEATORIC_SCHEDULE))
        return Groups(mean, aleatoric, self.fit_index(frozen))

    def fit_mean(self, run: TrainingRun) -> PyTree:
        data = dataclasses.replace(run.reading("tokens", "votes"), scaler=None)
        start = initial_variables(self.networks, run.config.seed, data.tokens.width)["mean"]
        start["params"]["pretrained"], rate = run.pretrained, run.config.learning_rate
        # Temperature scaling mends a tuned encoder's overconfidence, so it need not stop early.
        run = run if run.config.patience else dataclasses.replace(run, stop=run.rows[:0])
        run, objective = (
            run.with_settings(learning_rate=_HEAD_RATE),
            RoutedLosses(self, likelihood="mean"),
        )
        return run.train(objective, {"mean": start}, data, pretrained_rate=rate)["mean"]

    def likelihood_loss(self, params: Params, batch: Batch) -> Scalar:
        states = apply_in_loss(self.apply_layers, "mean", params, batch)
        return super().likelihood_loss(params, batch._replace(inputs=states))

    def head_inputs(self, state: State, inputs: Mapping[str, Inputs]) -> Inputs:
        states = self.apply_layers(state.groups.mean, prepared(inputs["tokens"], None))
        return jax.lax.stop_gradient(states)

    def apply_mean(self, variables: PyTree, inputs: Inputs, rngs: PyTree = None) -> Centre:
        last = inputs._replace(tokens=inputs.tokens[:, : -self.backbone.width])
        return super().apply_mean(variables, last, rngs)

    def apply_layers(self, variables: PyTree, inputs: Inputs, rngs: PyTree = None) -> Inputs:
        """Returns each token's last state, its pair's columns and its inner state, unpacked."""
        assert inputs.owners is not None
        segments, backbone = inputs.owners, self.backbone
        lower, shared = jnp.split(inputs.tokens.astype(jnp.float32), [backbone.width], -1)
        # Above the embeddings only the distances between tokens count, so a row is numbered whole.
        positions = jnp.broadcast_to(jnp.arange(segments.shape[1]), segments.shape)
        dropout = None
        if self.dropout and rngs:
            dropout = Dropout(self.dropout, jax.random.fold_in(rngs["dropout"], 0))
        weights = {"params": variables["params"]["pretrained"]}
        rows = PackedRows(segments, segments, positions, segments)
        run = functools.partial(backbone.apply, weights, rows, dropout=dropout)
        middle = self.inner_layer
        inner = run(lower.reshape(*segments.shape, -1), start=self.first_layer, stop=middle)
        last = run(inner, start=middle).reshape(lower.shape)
        tokens = jnp.concatenate([last, shared, inner.reshape(lower.shape)], -1)
        return Inputs(tokens, segments.ravel(), inputs.lengths)

    def _tuned_states(self, run: TrainingRun, mean: PyTree) -> TrainData:
        """Encodes all rows into a file with no name. They are one fit's, and are never cached."""
        lower = run.data["tokens"].tokens
        lengths, rows, starts = lower.lengths, np.arange(len(lower)), np.zeros_like(lower.lengths)
        batches = each_batch(_stored_states, self, (mean,), {"tokens": lower}, rows, packed=True)
        title, show = "Encoding texts with the tuned layers", run.show and not run.name
        with (
            tempfile.TemporaryFile(dir=cache_root()) as file,
            progress(title, len(rows), show=show) as advance,
        ):
            written = 0
            for batch, shape, states in batches:
                starts[batch] = written + lengths[batch].cumsum() - lengths[batch]
                file.write(states[token_places(lengths[batch], shape)].tobytes())
                written += lengths[batch].sum()
                advance(len(batch))
            file.flush()
            block = np.asarray(np.memmap(file, np.float16, "r")).reshape(written, -1)
        tokens = Ragged([block], 0 * rows, starts, lengths)
        return TrainData(tokens, None, BatchShape.of(lengths, run.config.batch_size), {})


def _stored_states(
    preset: Tuned, mean: PyTree, inputs: Mapping[str, Inputs]
) -> Float[Array, "tokens width"]:
    return as_stored(preset.apply_layers(mean, prepared(inputs["tokens"], None)).tokens)
