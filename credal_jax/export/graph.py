"""A model as one pure function, from token ids or features to scores, bounds and decisions."""

import functools
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from credal_jax.data.scales import within
from credal_jax.decisions.actions import ACTIONS
from credal_jax.decisions.label_sets import ROUNDING
from credal_jax.decisions.policy import Policy
from credal_jax.encoders.backbone import PackedRows
from credal_jax.encoders.features import View
from credal_jax.encoders.running import as_stored
from credal_jax.heads import Inputs
from credal_jax.methods.forward import forward
from credal_jax.methods.scores import Scores
from credal_jax.methods.task import Task
from credal_jax.model.contents import Contents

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
    state = state._replace(variables=jax.tree.map(jnp.asarray, state.variables))
    network = contents.encoder.network if contents.encoder else None

    def one(item: Arrays) -> Scores:
        with jax.default_matmul_precision("highest"):
            scores, _ = forward(contents.method, state, _views(contents, network, item))
        return Scores(*jax.tree.map(lambda x: x[0], scores))

    return jax.vmap(one)


def predicting(contents: Contents) -> Callable[[Arrays], dict[str, Array]]:
    """Returns the function that is exported."""
    score, task = scoring(contents), contents.method
    decide = jax.vmap(functools.partial(_outputs, task, contents.calibration.policy))

    def predict(inputs: Arrays) -> dict[str, Array]:
        scores = score(inputs)
        return decide(scores, inputs.get("flagged", jnp.zeros_like(scores.row_epistemic, bool)))

    return predict


def _views(contents: Contents, network: PyTree, item: Arrays) -> dict[View, Inputs]:
    """Runs the frozen layers on one item, up to the last that the method reads."""
    method = contents.method
    if contents.encoder is None:
        return dict.fromkeys(method.views, Inputs.of_vectors(item["features"][None]))
    (backbone, weights), spec = network, contents.encoder.spec
    mask = (item["attention_mask"] > 0).astype(np.int32)[None]
    owners, lengths, positions = mask - 1, mask.sum(-1), (mask.cumsum(-1) - 1) * mask
    rows = PackedRows(item["input_ids"][None], item["token_type_ids"][None], positions, owners)
    states = backbone.apply(weights, rows, stop=spec.layer)
    views: dict[View, Inputs] = {}
    for view in method.views:
        if view == "tokens" and spec.states == "tokens":
            tokens = as_stored(states[0]).astype(np.float32)
            views[view] = Inputs(tokens, owners if method.tunes else owners[0], lengths)
        else:
            last = backbone.apply(weights, rows, states, start=spec.layer)
            pooled = (mask > 0) & (positions == 0) if spec.pooling == "cls" else mask > 0
            chosen = Inputs(last[0], pooled[0].astype(np.int32) - 1, pooled.sum(-1))
            views[view] = Inputs.of_vectors(chosen.mean())
    return views


def _outputs(
    task: Task, policy: Policy, scores: PyTree, flagged: Bool[Array, ""]
) -> dict[str, Array]:
    """Returns one item's outputs. A field that `predict` gives as None is absent."""
    risk = _risk(policy, scores.probabilities[task.headline], scores.raw_risk[task.headline])
    outputs = {
        "labels": scores.probabilities.argmax(-1),
        "probabilities": scores.probabilities,
        "lower": scores.lower,
        "upper": scores.upper,
        "epistemic_by_class": scores.by_class,
        "skewed": scores.skewed,
        "slot_epistemic": scores.epistemic,
        "slot_aleatoric": scores.aleatoric,
        "epistemic": scores.row_epistemic,
        "aleatoric": scores.row_aleatoric,
        "risk": risk,
        "action": _action(policy, scores, risk, flagged),
    }
    if task.has_label:
        outputs["label_set"] = _label_set(policy, scores.probabilities[0, : task.classes[0]])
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


def _label_set(policy: Policy, p: Float[Array, " classes"]) -> Bool[Array, " classes"]:
    def unimodal(x: Array) -> Array:
        before = np.tri(len(x), dtype=bool)
        return jnp.minimum(*(jnp.where(side, x[None], 0).max(-1) for side in (before, before.T)))

    ordered, cuts = any(policy.tolerance.scales), np.array(policy.cuts[: len(p)])
    p = unimodal(p) if ordered else p
    inside = (p == p.max()) | (p >= np.float32(cuts * (1 - ROUNDING)))
    return unimodal(inside.astype(np.float32)) > 0 if ordered else inside


def _risk(
    policy: Policy, probabilities: Float[Array, "slots classes"], raw: Float[Array, " slots"]
) -> Float[Array, ""]:
    """`Policy.risk_of` for one item."""
    curve, (scales, distance) = policy.risk, policy.tolerance
    for slot, scale in enumerate(scales):
        if scale and distance:
            p = probabilities[slot, : len(scale)]
            rivals = jnp.where(jnp.asarray(within(scale, distance))[p.argmax()], 0, p)
            raw = raw.at[slot].set((rivals.sum() + rivals.max()) / 2)
    raw = jnp.clip(raw, 1e-7, 1 - 1e-7)
    return jax.nn.sigmoid(curve.slope * jnp.log(raw / (1 - raw)) + curve.intercept).mean()


def _action(
    policy: Policy, scores: PyTree, risk: Float[Array, ""], flagged: Bool[Array, ""]
) -> Int[Array, ""]:
    """`Policy.decide` for one item, with each action as its position in `ACTIONS`."""
    trust, data, held_back = map(ACTIONS.index, ("trust", "data", policy.held_back))
    epistemic, thresholds = scores.row_epistemic, policy.thresholds
    lacks_knowledge = (epistemic > thresholds.epistemic) | flagged
    quadrant = action = lacks_knowledge + 2 * (scores.row_aleatoric > thresholds.aleatoric)
    low = quadrant == trust
    if gate := policy.gate:
        passes = (risk <= gate.risk) & (epistemic <= gate.epistemic) & ~flagged
        action = jnp.where(passes, trust, jnp.where(low, held_back, quadrant))
    if guard := policy.guard:
        p = scores.probabilities[0]
        critical = np.isin(np.arange(len(p)), guard.classes)
        predicted = (critical & (jnp.arange(len(p)) == p.argmax())).any()
        holds = (p.sum(where=critical) >= guard.probability) & ~predicted
        unsure = (critical & (scores.by_class[0] > guard.doubt)).any()
        reason = jnp.where(low, jnp.where(unsure, data, held_back), quadrant)
        action = jnp.where(holds, reason, action)
    return action.astype(np.int32)
