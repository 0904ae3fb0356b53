"""From the networks' outputs to each slot's ellipsoid, bounds and scores."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from credal_jax import perclass
from credal_jax._geometry import SIGMA_RANGE
from credal_jax._masking import centre, divide, entropy, softmax
from credal_jax.ellipsoid import log_volume, probability_bounds
from credal_jax.heads import Ambiguity, Centre, Ignorance
from credal_jax.heads.bottleneck import label_bounds
from credal_jax.model.interventions import Corrections, Path, corrected, effects
from credal_jax.training.objectives import scale_keywords
from credal_jax.training.recipe import Recipe, Variables

# A corrected concept's half-axes. The paper's score is a logarithm, so it gets its least target.
_SETTLED_SIGMA = {"default": 1e-6, "paper": SIGMA_RANGE[0]}


class Scores(NamedTuple):
    """`contest` runs from 0, when the predicted class has no rival, through 1/2 at a dead heat."""

    probabilities: Float[np.ndarray, "items slots classes"]
    lower: Float[np.ndarray, "items slots classes"]
    upper: Float[np.ndarray, "items slots classes"]
    by_class: Float[np.ndarray, "items slots classes"]
    skewed: Bool[np.ndarray, "items slots"]
    epistemic: Float[np.ndarray, "items slots"]
    aleatoric: Float[np.ndarray, "items slots"]
    contest: Float[np.ndarray, "items slots"]
    through_concepts: Float[np.ndarray, "items classes"]
    concept_share: Float[np.ndarray, " items"]
    contribution: Float[np.ndarray, "items slots"]
    influence: Float[np.ndarray, "items slots"]
    corrected: Bool[np.ndarray, "items slots"]


def ball_points(recipe: Recipe) -> Float[np.ndarray, "draws slots classes"]:
    """Points spread evenly through each slot's unit ball, in opposite pairs."""
    generator = np.random.default_rng(0)
    half = max(64, 2 * max(recipe.classes))
    points = np.zeros((half, *recipe.real.shape), np.float32)
    for slot, classes in enumerate(recipe.classes):
        radii = generator.permutation((np.arange(half) + 0.5) / half)[:, None] ** (1 / classes)
        x = generator.normal(size=(half, classes))
        # Random points favour some classes by chance, and fixed ones would do so for ever.
        for _ in range(20):
            left, _, right = np.linalg.svd(x, full_matrices=False)
            x = left @ right
            x *= radii / np.linalg.norm(x, axis=-1, keepdims=True)
        points[:, slot, :classes] = x
    return np.concatenate([points, -points])


class Opinions(NamedTuple):
    """The mean and aleatoric groups' outputs, on their final scales."""

    logits: Float[Array, "items slots classes"]
    aleatoric: Float[Array, "items slots"]
    doubt: Float[Array, "items slots"]
    contest: Float[Array, "items slots"]


def opinions(
    recipe: Recipe, variables: Variables, supervised: Array, outputs: dict[str, PyTree]
) -> Opinions:
    mean: Centre = outputs["mean"]
    ambiguity: Ambiguity = outputs["aleatoric"]
    logits, expected = mean.logits, ambiguity.entropy.mean(1)
    second = logits
    if ambiguity.logits is not None:
        scales = variables["aleatoric"]["constants"]
        logits = logits / variables["mean"]["constants"]["temperature"][None, :, None]
        second = ambiguity.logits.mean(1) / scales["temperature"][None, :, None]
        expected = scales["line"][:1] * expected + scales["line"][1:]
        # A soft floor, since a hard one would tie all the clearest items.
        expected = jnp.minimum(jax.nn.softplus(50 * expected) / 50, np.log(recipe.classes)[None])
    p, other = softmax(logits, recipe.real), softmax(second, recipe.real)
    chosen = jax.nn.one_hot(p.argmax(-1), p.shape[-1])
    both = (p + other) / 2
    contest = (jnp.sum(both * (1 - chosen), -1) + jnp.max(both * (1 - chosen), -1)) / 2
    aleatoric = jnp.where(supervised[None], expected, entropy(other))
    return Opinions(logits, aleatoric, jnp.sum(p * (1 - chosen), -1), contest)


def score_chunk(
    recipe: Recipe,
    variables: Variables,
    supervised: Array,
    points: Array,
    rows: tuple[dict[str, PyTree], Corrections],
) -> tuple[Array, ...]:
    """The fields of `Scores`, for one chunk of rows."""
    real, outputs, known = recipe.real, corrected(recipe, variables, *rows), rows[1] >= 0
    logits, aleatoric, doubt, contest = opinions(recipe, variables, supervised, outputs)
    scale = outputs["epistemic"]
    if not recipe.paper:
        scale = Ignorance(recipe.classes).apply(variables["epistemic"], scale, doubt, aleatoric)
    least = _SETTLED_SIGMA[recipe.config.preset] * jnp.ones(real.shape[-1])
    if scale.ndim == 4:
        scale = jnp.where(known[..., None, None], jnp.diag(least), scale)
    else:
        scale = jnp.where(known[..., None], least, scale)
    shape = scale_keywords(recipe, scale)
    epistemic = log_volume(**shape, where=real)
    if not recipe.paper:
        epistemic = jnp.exp(epistemic / (2 * real.sum(-1)[None]))
    p = softmax(logits, real)
    lower, upper = probability_bounds(logits, **shape, where=real)
    offsets = (
        jnp.einsum("nskj,dsj->dnsk", scale, points)
        if scale.ndim == 4
        else scale[None] * points[:, None]
    )
    draws = softmax(logits[None] + offsets, real)
    contribution = influence = jnp.zeros_like(contest)
    weight = 1.0
    if recipe.has_bottleneck:
        path = Path.of(recipe, variables)
        by_concept = effects(recipe, path, outputs["mean"], logits[:, 0])
        contribution, influence = (jnp.pad(x, ((0, 0), (1, 0))) for x in by_concept)
        kernel, bias, weight = path.scale * path.kernel, path.scale * path.bias, path.weight
    if recipe.strict:
        low, high = probability_bounds(logits, **shape, where=real, certified=True)
        propagate = jax.vmap(label_bounds, (None, None, 0, 0, None))
        least, most = propagate(kernel, bias, low[:, 1:], high[:, 1:], jnp.asarray(real[0]))
        lower, upper = lower.at[:, 0].set(least), upper.at[:, 0].set(most)
        through = jnp.einsum("dnck,ckj->dnj", draws[:, :, 1:], kernel) + bias[None, None]
        draws = draws.at[:, :, 0].set(softmax(through, real[0]))
        epistemic = epistemic.at[:, 0].set(epistemic[:, 1:].mean(-1))
    split = perclass.decompose(draws, where=real)
    through, whole = (
        centre(x, real[0]) for x in (outputs["mean"].through_concepts, outputs["mean"].logits[:, 0])
    )
    part = weight * through
    sizes = [jnp.linalg.norm(x, axis=-1) for x in (part, whole - part)]
    return (
        p,
        jnp.minimum(lower, p),
        jnp.maximum(upper, p),
        split.contribution,
        split.skewed,
        epistemic,
        jnp.where(known, 0, aleatoric),
        contest,
        softmax(through, real[0]),
        divide(sizes[0], sizes[0] + sizes[1]),
        contribution,
        influence,
        known,
    )
