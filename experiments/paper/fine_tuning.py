"""The ablation in which all three losses also train the encoder."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from credal_jax.baselines import Bench, Estimate
from credal_jax.encoders.backbone import Backbone, PackedRows
from credal_jax.encoders.encoder import Encoder
from credal_jax.encoders.features import Indices, Ragged
from credal_jax.encoders.tokens import Tokens
from credal_jax.errors import CredalError
from credal_jax.heads import Inputs
from credal_jax.presets.paper import Paper
from credal_jax.training.batches import BatchShape
from credal_jax.training.scaler import Scaler
from experiments.paper.ablations import unchanged
from experiments.paper.parts import Setup
from experiments.paper.variants import Summed

_SETTINGS = {"learning_rate": 2e-5, "batch_size": 16, "epochs": 2}


def _as_features(text: Tokens) -> Float[np.ndarray, "length 3"]:
    columns = text.ids, text.types, np.arange(len(text.ids))
    return np.stack(columns, -1).astype(np.float32)


class _EndToEnd(nn.Module):
    """The embeddings are among the constants, and stay frozen."""

    method: Paper
    backbone: Backbone

    @nn.compact
    def __call__(self, inputs: Inputs) -> dict[str, Any]:
        params, constants = self.variables["params"], self.variables["constants"]
        ids, types, positions = inputs.tokens.astype(jnp.int32).T[:, None]
        assert inputs.owners is not None
        packed = PackedRows(ids, types, positions, inputs.owners[None])
        weights = {"params": {**constants["embeddings"], **params["layers"]}}
        states = self.backbone.apply(weights, packed)
        pooled = Inputs.of_vectors(inputs._replace(tokens=states[0]).mean())
        pooled = Scaler(*constants["scaler"]).standardise(pooled)
        return {
            group: self.method.apply_head(
                group,
                {"params": params[group], "constants": constants[group]},
                pooled,
                rngs={"dropout": self.make_rng("dropout")} if self.has_rng("dropout") else {},
            )
            for group in ("mean", "epistemic", "aleatoric")
        }


def trainable_encoder(bench: Bench, seed: int, rows: Indices) -> Estimate:
    """Starts from the heads that were trained on the frozen encoder, and keeps the better epoch."""
    if bench.table.texts is None:
        raise CredalError("trainable_encoder needs texts, and this data has features.")
    encoder, heads = Encoder.of(bench._trainer.config), unchanged(bench, seed)
    backbone, weights = encoder.network
    setup = Setup.of(bench, seed, **_SETTINGS)
    layers = {name: own for name, own in weights["params"].items() if name.startswith("layer_")}
    constants = {
        "embeddings": {name: own for name, own in weights["params"].items() if name not in layers},
        "scaler": setup.material.scaler,
    }
    start = {
        "params": {"layers": layers} | {group: own["params"] for group, own in heads.items()},
        "constants": constants | {group: own.get("constants", {}) for group, own in heads.items()},
    }
    tokens = Ragged.of([_as_features(text) for text in encoder.tokenize(bench.table.texts)])
    material = dataclasses.replace(
        setup.material,
        tokens=tokens,
        scaler=None,
        shape=BatchShape.of(tokens.lengths, setup.config.batch_size),
    )
    setup, method = dataclasses.replace(setup, material=material), setup.method
    network = _EndToEnd(method, backbone)
    return setup.estimate(
        setup.in_one_stage(Summed(method, network), {"mean": start}), rows, network
    )
