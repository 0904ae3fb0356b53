"""A model as one pure function, from token ids or features to scores, bounds and decisions."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PyTree

from credal_jax.decisions.policy import Policy, decide
from credal_jax.encoders.backbone import PackedRows
from credal_jax.encoders.running import as_stored
from credal_jax.heads import Inputs
from credal_jax.model.contents import Contents
from credal_jax.presets.outputs import Scores
from credal_jax.presets.scoring import forward
from credal_jax.task import Task

Arrays = Mapping[str, Array]
Signature = dict[str, jax.ShapeDtypeStruct]


def signature(contents: Contents) -> Signature:
    """Returns the inputs, with a symbolic batch size and length."""
    batch, length = jax.export.symbolic_shape("batch, length")
    if contents.encoder is None:
        (scaler, *_) = contents.state.scalers.values()
        return {"features": jax.ShapeDtypeStruct((batch, len(scaler.mean)), np.float32)}
    tokens = jax.ShapeDtypeStruct((batch, length), np.int32)
    inputs = dict.fromkeys(("input_ids", "token_type_ids", "attention_mask"), tokens)
    return inputs | {"flagged": jax.ShapeDtypeStruct((batch,), bool)}


def scoring(contents: Contents) -> Callable[[Arrays], Scores]:
    """Returns `forward` on a padded batch.

    It is traced for one item and then vectorised, so that `forward` sees no symbolic batch size.
    """
    state = contents.calibrated_state
    state = state._replace(groups=jax.tree.map(jnp.asarray, state.groups))
    encoders = contents.encoder, contents.encoder and contents.encoder.sentence_encoder
    networks = [encoder.network for encoder in encoders if encoder]

    def one(item: Arrays) -> Scores:
        with jax.default_matmul_precision("highest"):
            scores, _ = forward(contents.preset, state, _views(contents, networks, item))
        return Scores(*jax.tree.map(lambda x: x[0], scores))

    return jax.vmap(one)


def predicting(contents: Contents) -> Callable[[Arrays], dict[str, Array]]:
    """Returns the function that is exported."""
    score, task = scoring(contents), contents.preset
    outputs = jax.vmap(lambda *item: _outputs(task, contents.policy, *item))

    def predict(inputs: Arrays) -> dict[str, Array]:
        scores = score(inputs)
        return outputs(scores, inputs.get("flagged", jnp.zeros_like(scores.row_epistemic, bool)))

    return predict


def _views(contents: Contents, networks: PyTree, item: Arrays) -> dict[str, Inputs]:
    """Runs the frozen layers on one item, up to the last that the preset reads."""
    preset, encoder = contents.preset, contents.encoder
    if encoder is None:
        return dict.fromkeys(preset.views, Inputs.of_vectors(item["features"][None]))
    mask = (item["attention_mask"] > 0).astype(np.int32)[None]
    owners, lengths, positions = mask - 1, mask.sum(-1), (mask.cumsum(-1) - 1) * mask
    rows = PackedRows(item["input_ids"][None], item["token_type_ids"][None], positions, owners)
    (backbone, weights), *second = networks
    states, views = backbone.apply(weights, rows, stop=encoder.spec.layer), {}
    for view in preset.views:
        if view == "tokens" and encoder.spec.states == "tokens":
            tokens = as_stored(states[0]).astype(np.float32)
            views[view] = Inputs(tokens, owners if preset.packed else owners[0], lengths)
            continue
        if view == "pooled" and (spec := encoder.spec.sentence_encoder):
            last = second[0][0].apply(second[0][1], rows)
        else:
            last, spec = (
                backbone.apply(weights, rows, states, start=encoder.spec.layer),
                encoder.spec,
            )
        pooled = (mask > 0) & (positions == 0) if spec.pooling == "cls" else mask > 0
        chosen = Inputs(last[0], pooled[0].astype(np.int32) - 1, pooled.sum(-1))
        views[view] = Inputs.of_vectors(chosen.mean())
    return views


def _outputs(
    task: Task, policy: Policy, scores: PyTree, flagged: Bool[Array, ""]
) -> dict[str, Array]:
    """Returns one item's outputs. A field that `predict` gives as None is absent."""
    batch, flags = jax.tree.map(lambda x: x[None], (scores, flagged))
    decided = jax.tree.map(lambda x: x[0], decide(task, policy, batch.for_decisions(task, flags)))
    outputs = {
        "labels": scores.choices,
        "probabilities": scores.probabilities,
        "lower": scores.lower,
        "upper": scores.upper,
        "epistemic_by_class": scores.by_class,
        "skewed": scores.skewed,
        "slot_epistemic": scores.epistemic,
        "slot_aleatoric": scores.aleatoric,
        "epistemic": scores.row_epistemic,
        "aleatoric": scores.row_aleatoric,
        "risk": decided.risk,
        "action": decided.action.astype(np.int32),
    }
    if task.has_label:
        outputs["label_set"] = decided.label_set
    if decided.reducible is not None:
        outputs["reducible"] = decided.reducible
    if task.scales:
        values = np.zeros(task.class_mask.shape, np.float32)
        for row, scale in zip(values, task.scales, strict=True):
            row[: len(scale) or None] = scale or np.nan
        outputs["rating"] = jnp.sum(scores.probabilities * values, -1)
    if task.has_bottleneck:
        outputs["label_from_concepts"] = scores.through_concepts.argmax()
        outputs |= {n: getattr(scores, n) for n in ("concept_share", "contribution", "influence")}
        outputs["ask_about"] = 1 + scores.influence[1:].argmax()
    elif not task.has_label:
        outputs["ask_about"] = (-scores.probabilities.max(-1)).argmax()
    if scores.novelty is not None:
        outputs |= {"novelty": scores.novelty, "similar": scores.nearest}
    return outputs
