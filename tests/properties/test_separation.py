"""Gradient separation, with all three groups trained at once so that nothing hides a leak."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import credal_jax as cj
from credal_jax import Config, losses
from credal_jax.heads import Inputs
from credal_jax.presets import BY_NAME
from credal_jax.presets.scoring import forward
from credal_jax.routing import routed_grad
from credal_jax.training.stages import LossWeights, RoutedLosses, initial_variables
from credal_jax.training.step import Batch, Optimiser, descend, initial_state

OWNER = {"likelihood": "mean", "ambiguity": "aleatoric"}
WEIGHTS = LossWeights(1.0, 1.5, 2.0, 0.1, 0.5)


def problem(method, seed=0, items=9, width=6, missing=0.3, weights=WEIGHTS):
    """Parameters, a batch, and other targets for the same batch."""
    generator = np.random.default_rng(seed)
    slots = (items, len(method.classes))
    absent = generator.random((2, *slots)) < missing

    def targets():
        votes = generator.integers(0, 6, (items, *method.class_mask.shape)) * method.class_mask
        entropy = np.where(absent[1], -1, generator.random(slots))
        return {"votes": np.float32(votes * ~absent[0][..., None]), "entropy": np.float32(entropy)}

    if method.name == "paper":
        variables = method.initial_variables(seed, width, *method.networks)
    else:
        variables = initial_variables(method.networks, seed, width)
    constants = {group: own.get("constants", {}) for group, own in variables.items()}
    inputs = Inputs.of_vectors(jnp.float32(generator.normal(size=(items, width))))
    batch = Batch(inputs, targets(), constants, weights, jax.random.key(seed))
    return {group: own["params"] for group, own in variables.items()}, batch, targets()


def differs(a, b):
    return not jax.tree.all(jax.tree.map(np.array_equal, a, b))


def leaks(method, params, batch, other, **how):
    """The names of the statements of the theorem that fail."""
    return leak_finder(method, **how)(params, batch, other)


def leak_finder(method, *, summed, replaced=None, clip=lambda gradients: gradients):
    routes = method.routing.routes
    named = RoutedLosses(method, **routes).losses | (replaced or {})
    plain = jax.grad(lambda p, b: sum(loss(p, b) for loss in named.values()))
    gradient = plain if summed else routed_grad(named, routes)

    @jax.jit
    def train(params, batch):
        def step(state, key):
            gradients = clip(gradient(state.params, batch._replace(key=key)))
            return descend(state, gradients, Optimiser(0.01, 1.0), 0.02), None

        return jax.lax.scan(step, initial_state(params), jax.random.split(batch.key, 12))[0].params

    @jax.jit
    def by_loss(params, batch):
        return {name: jax.grad(loss)(params, batch) for name, loss in named.items()}

    return functools.partial(failed_statements, train, by_loss if summed else None)


def failed_statements(train, by_loss, params, batch, other):
    found = set()
    if by_loss:
        for name, by_group in by_loss(params, batch).items():
            others = [by_group[group] for group in params if group != OWNER.get(name, name)]
            found |= {"cross-gradient"} if any(map(np.any, jax.tree.leaves(others))) else set()
    complete = (
        min((batch.given["entropy"][:, -1] >= 0).sum(), batch.given["votes"][:, -1].any(-1).sum())
        >= 3
    )
    weights, trained = batch.weights, train(params, batch)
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
        "lambda_a": (
            batch._replace(weights=weights._replace(aleatoric=9.0)),
            ("mean", "epistemic"),
        ),
    }
    if "epistemic" not in params:  # The default has no loss that reads these two.
        del changes["lambda_e"], changes["beta"]
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(trained))
    for name, (changed, untouched) in changes.items():
        again = train(params, changed)
        if any(differs(trained[group], again[group]) for group in untouched if group in params):
            found.add(name)
        # A change that moved nothing at all would make the statement empty.
        assert differs(trained, again) or not complete, name
    return found


def method_of(preset, classes=(3, 2, 3), has_label=True, **changes):
    names = ["label" if has_label else "a", "b", "c"]
    votes = {name: list("vwxyz"[:n]) for name, n in zip(names, classes, strict=False)}
    table = cj.read_votes([{"text": "x", "label": votes.pop("label", None), "concepts": votes}])
    return BY_NAME[preset].of(Config.of(preset, hidden=5, **changes), table)


paper = functools.partial(method_of, "paper")


@pytest.mark.parametrize("summed", [False, True])
@settings(max_examples=2)
@given(
    classes=st.lists(st.integers(2, 5), min_size=1, max_size=3),
    has_label=st.booleans(),
    covariance=st.sampled_from(["full", "diagonal"]),
    items=st.integers(4, 9),
    width=st.integers(2, 7),
    seed=st.integers(0, 1000),
)
def test_the_groups_are_separated(summed, classes, has_label, covariance, seed, **shape):
    """Compiling is what costs time, so each drawn structure is tried on many drawn problems."""
    method, generator = (
        paper(classes, has_label, covariance=covariance),
        np.random.default_rng(seed),
    )
    find_leaks = leak_finder(method, summed=summed)
    for missing in [0.0, 1.0, *generator.random(10)]:
        weights = LossWeights(*generator.uniform(0.1, 5, 5).tolist())
        drawn = {"seed": int(generator.integers(2**31)), "missing": missing, "weights": weights}
        assert find_leaks(*problem(method, **drawn, **shape)) == set()


def kl_without_stop_gradient(method, params, batch):
    mu, sigma = (
        method.output("mean", params, batch).logits,
        method.output("epistemic", params, batch),
    )
    kl = losses.hausdorff_kl(mu, sigma, where=method.class_mask).mean()
    return batch.weights.epistemic * batch.weights.beta * kl


def test_a_kl_without_the_stop_gradient_is_caught_although_routing_would_hide_it():
    method = paper()
    replaced = {"epistemic": functools.partial(kl_without_stop_gradient, method)}
    check = functools.partial(leaks, method, *problem(method), replaced=replaced)
    assert check(summed=True) == {"cross-gradient", "lambda_e", "beta"}
    assert check(summed=False) == set()


def test_one_global_clip_is_caught():
    def clip(gradients):
        return optax.clip_by_global_norm(1.0).update(gradients, None)[0]

    found = leaks(paper(), *problem(paper()), summed=False, clip=clip)
    assert found == {"entropy", "labels", "lambda_e", "beta", "lambda_a"}


@pytest.mark.parametrize("coupling", [{"decorrelation": 0.5}, {"projection": "learned"}])
def test_the_coupling_options_are_caught_and_declared(coupling):
    method = paper(**coupling)
    assert {"cross-gradient", "entropy", "labels"} <= leaks(method, *problem(method), summed=True)
    assert "entropy" in method.routing.depends_on("epistemic")
    assert "entropy" not in paper().routing.depends_on("epistemic")


def test_the_default_groups_are_separated_but_for_the_declared_votes():
    method = method_of("default")
    assert leaks(method, *problem(method), summed=True) == {"labels"}
    assert "votes" in method.routing.depends_on("aleatoric")


def test_no_gradient_leaves_the_default_ellipsoids(default_model):
    method, state = default_model._contents.preset, default_model._contents.state
    inputs = Inputs.of_vectors(jnp.float32(np.random.default_rng(0).normal(size=(9, 8))))

    def size(variables):
        by_view = dict.fromkeys(method.views, inputs)
        return forward(method, state._replace(groups=variables), by_view)[0].epistemic.sum()

    gradients = jax.jit(jax.grad(size))(jax.tree.map(np.float32, state.groups))._asdict()
    moved = {name for name, tree in gradients.items() if any(map(np.any, jax.tree.leaves(tree)))}
    assert moved == {"epistemic"}
