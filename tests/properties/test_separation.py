"""Gradient separation, with all three groups trained at once so that nothing hides a leak."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from credal_jax import Config, losses
from credal_jax.heads import Ignorance, Inputs
from credal_jax.model.scores import opinions
from credal_jax.routing import routed_grad
from credal_jax.training.objectives import Batch, Weights, named_losses, output
from credal_jax.training.recipe import Recipe
from credal_jax.training.stages import initial_variables
from credal_jax.training.step import Optimiser, descend, initial_state

OWNER = {"likelihood": "mean", "ambiguity": "aleatoric"}
WEIGHTS = Weights(1.0, 1.5, 2.0, 0.1, 0.5)


def problem(recipe, seed=0, items=9, width=6, missing=0.3, weights=WEIGHTS):
    """Parameters, a batch, and other targets for the same batch."""
    generator = np.random.default_rng(seed)
    slots = (items, len(recipe.classes))
    absent = generator.random((2, *slots)) < missing

    def targets():
        votes = generator.integers(0, 6, (items, *recipe.real.shape)) * recipe.real
        entropy = np.where(absent[1], -1, generator.random(slots))
        return {"votes": np.float32(votes * ~absent[0][..., None]), "entropy": np.float32(entropy)}

    variables = {group: initial_variables(recipe, group, width) for group in recipe.networks}
    constants = {group: own.get("constants", {}) for group, own in variables.items()}
    inputs = Inputs.of_vectors(jnp.float32(generator.normal(size=(items, width))))
    batch = Batch(inputs, targets(), constants, weights, jax.random.key(seed))
    return {group: own["params"] for group, own in variables.items()}, batch, targets()


def differs(a, b):
    return not jax.tree.all(jax.tree.map(np.array_equal, a, b))


def leaks(recipe, params, batch, other, *, summed, replaced=None, clip=lambda gradients: gradients):
    """The names of the statements of the theorem that fail."""
    routes = recipe.routing.routes
    named = named_losses(recipe, routes) | (replaced or {})
    plain = jax.grad(lambda p, b: sum(loss(p, b) for loss in named.values()))
    gradient = plain if summed else routed_grad(named, routes)

    @jax.jit
    def train(batch):
        def step(state, key):
            gradients = clip(gradient(state.params, batch._replace(key=key)))
            return descend(state, gradients, Optimiser(0.01, 1.0), 0.02), None

        return jax.lax.scan(step, initial_state(params), jax.random.split(batch.key, 12))[0].params

    found = set()
    if summed:
        by_loss = jax.jit(
            lambda: {name: jax.grad(loss)(params, batch) for name, loss in named.items()}
        )()
        for name, by_group in by_loss.items():
            others = [by_group[group] for group in params if group != OWNER.get(name, name)]
            found |= {"cross-gradient"} if any(map(np.any, jax.tree.leaves(others))) else set()
    weights, trained = batch.weights, train(batch)
    changes = {
        "entropy": (
            batch._replace(given=batch.given | {"entropy": other["entropy"]}),
            ("mean", "epistemic"),
        ),
        "labels": (batch._replace(given=batch.given | {"votes": other["votes"]}), ("aleatoric",)),
        "lambda_e": (
            batch._replace(weights=weights._replace(epistemic=7.0)),
            ("mean", "aleatoric"),
        ),
        "beta": (batch._replace(weights=weights._replace(beta=3.0)), ("mean", "aleatoric")),
    }
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(trained))
    for name, (changed, untouched) in changes.items():
        again = train(changed)
        if any(differs(trained[group], again[group]) for group in untouched if group in params):
            found.add(name)
        # A change that moved nothing at all would make the statement empty.
        if name == "entropy" and (batch.given["entropy"] >= 0).any():
            assert differs(trained["aleatoric"], again["aleatoric"])
    return found


def paper(classes=(3, 2, 3), has_label=True, **changes):
    return Recipe(Config.of("paper", hidden=5, **changes), tuple(classes), has_label)


@pytest.mark.parametrize("summed", [False, True])
@settings(max_examples=4)
@given(
    classes=st.lists(st.integers(2, 5), min_size=1, max_size=3),
    has_label=st.booleans(),
    covariance=st.sampled_from(["full", "diagonal"]),
    items=st.integers(1, 9),
    width=st.integers(2, 7),
    missing=st.sampled_from([0.4, 0.0, 1.0]),
    weights=st.builds(Weights, *[st.floats(0.1, 5)] * 5),
    seed=st.integers(0, 1000),
)
def test_the_groups_are_separated(summed, classes, has_label, covariance, **drawn):
    recipe = paper(classes, has_label, covariance=covariance)
    assert leaks(recipe, *problem(recipe, **drawn), summed=summed) == set()


def kl_without_stop_gradient(recipe, params, batch):
    mu, sigma = (
        output(recipe, "mean", params, batch).logits,
        output(recipe, "epistemic", params, batch),
    )
    kl = losses.hausdorff_kl(mu, sigma, where=recipe.real).mean()
    return batch.weights.epistemic * batch.weights.beta * kl


def test_a_kl_without_the_stop_gradient_is_caught_although_routing_would_hide_it():
    recipe = paper()
    replaced = {"epistemic": functools.partial(kl_without_stop_gradient, recipe)}
    check = functools.partial(leaks, recipe, *problem(recipe), replaced=replaced)
    assert check(summed=True) == {"cross-gradient", "lambda_e", "beta"}
    assert check(summed=False) == set()


def test_one_global_clip_is_caught():
    def clip(gradients):
        return optax.clip_by_global_norm(1.0).update(gradients, None)[0]

    found = leaks(paper(), *problem(paper()), summed=False, clip=clip)
    assert found == {"entropy", "labels", "lambda_e", "beta"}


@pytest.mark.parametrize("coupling", [{"decorrelation": 0.5}, {"projection": "learned"}])
def test_the_coupling_options_are_caught_and_declared(coupling):
    recipe = paper(**coupling)
    assert {"cross-gradient", "entropy", "labels"} <= leaks(recipe, *problem(recipe), summed=True)
    assert "entropy" in recipe.routing.depends_on("epistemic")
    assert "entropy" not in paper().routing.depends_on("epistemic")


def test_the_default_groups_are_separated_but_for_the_declared_votes():
    recipe = Recipe(Config(hidden=5), (3, 2, 3), True)
    assert leaks(recipe, *problem(recipe), summed=True) == {"labels"}
    assert "votes" in recipe.routing.depends_on("aleatoric")


def test_no_gradient_leaves_the_default_ellipsoids(default_model):
    recipe = Recipe.of(default_model.config, default_model.slots)
    variables, x = default_model.params, jnp.float32(np.random.default_rng(0).normal(size=(9, 8)))
    head = Ignorance(recipe.classes)

    def size(variables):
        outputs = {
            g: n.apply(variables[g], Inputs.of_vectors(x)) for g, n in recipe.networks.items()
        }
        seen = opinions(recipe, variables, np.ones(3, bool), outputs)
        own = variables["epistemic"]
        return head.apply(own, head.leverage(own, x), seen.doubt, seen.aleatoric).sum()

    gradients = jax.jit(jax.grad(size))(variables)
    assert {g for g, own in gradients.items() if any(map(np.any, jax.tree.leaves(own)))} == {
        "epistemic"
    }
