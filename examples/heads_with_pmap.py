"""Trains the `paper` preset's three heads on every local device, on synthetic votes.

JAX_NUM_CPU_DEVICES=4 python examples/heads_with_pmap.py
"""

import functools

import jax
import numpy as np
import optax
from scipy import special, stats

from credal_jax import ellipsoid, heads, losses
from credal_jax.routing import check_separation, routed_value_and_grad
from credal_jax.votes import vote_entropy

# Votes are counts by item, slot and class. A row of zeros is missing, and has no loss.
rng, devices = np.random.default_rng(0), jax.local_device_count()
x = rng.normal(size=(1200, 8)).astype(np.float32)
annotators = rng.choice([0, 1, 5], size=(len(x), 1), p=[0.05, 0.05, 0.9])
votes = np.float32(rng.multinomial(annotators, special.softmax(3 * np.float64(x[:, None, :3]), -1)))
entropy = np.where(annotators > 1, vote_entropy(votes), -1)  # One vote shows no disagreement.
data = {"x": x, "votes": votes, "entropy": entropy}
train, test = ({k: v[part] for k, v in data.items()} for part in np.s_[:960, 960:])

size = {"classes": (3,), "hidden": 32, "projection": "none"}
networks = {
    "mean": heads.PooledMean(**size),
    "epistemic": heads.PooledEpistemic(**size),
    "aleatoric": heads.PooledAleatoric(**size),
}
params = {
    group: network.init(jax.random.key(seed), heads.Inputs.of_vectors(x[:1]))
    for seed, (group, network) in enumerate(networks.items())
}


def output(group, params, batch):
    return networks[group].apply(params[group], heads.Inputs.of_vectors(batch["x"]))


# With `axis_name`, the devices' mean gradient is that of one device, however uneven the masks.
def likelihood(params, batch, axis_name=None):
    values = losses.concept_loss(output("mean", params, batch).logits, batch["votes"])
    return losses.masked_mean(values, where=batch["votes"].any(-1), axis_name=axis_name)


def width(params, batch, axis_name=None):
    mu, sigma = output("mean", params, batch).logits, output("epistemic", params, batch)
    values = losses.epistemic_loss(mu, sigma, batch["votes"])
    return losses.masked_mean(values, where=batch["votes"].any(-1), axis_name=axis_name)


def ambiguity(params, batch, axis_name=None):
    expected = output("aleatoric", params, batch).entropy.mean(1)
    values = losses.aleatoric_loss(expected, batch["entropy"])
    return losses.masked_mean(values, where=batch["entropy"] >= 0, axis_name=axis_name)


objectives = {"likelihood": likelihood, "width": width, "ambiguity": ambiguity}
routes = {"likelihood": "mean", "width": "epistemic", "ambiguity": "aleatoric"}
value_and_grad = routed_value_and_grad(objectives, routes)
# One clip over all the groups would couple them, so each has its own.
optimiser = optax.partition(
    {group: optax.chain(optax.clip_by_global_norm(1.0), optax.adam(0.01)) for group in params},
    {group: group for group in params},
)


@functools.partial(jax.pmap, axis_name="data")
def step(state, batch):
    params, moments = state
    values, gradients = value_and_grad(params, batch, axis_name="data")
    updates, moments = optimiser.update(jax.lax.pmean(gradients, "data"), moments, params)
    return (optax.apply_updates(params, updates), moments), values


state = jax.tree.map(lambda x: np.stack([x] * devices), (params, optimiser.init(params)))
shards = {name: np.stack(np.split(x, devices)) for name, x in train.items()}
log = []
for _ in range(100):
    state, values = step(state, shards)
    log.append(jax.device_get(values))
params = jax.tree.map(lambda x: x[0], jax.device_get(state[0]))
for name in routes:
    print(f"{name} loss: {log[0][name][0]:.4f} to {log[-1][name][0]:.4f}")

# Routing would hide a loss's gradient in another group. This reports any that there is.
print("leaks:", check_separation(objectives, routes, params, train))

mu, sigma, aleatoric = (output(group, params, test) for group in networks)
lower, upper = ellipsoid.probability_bounds(mu.logits, sigma)
known = test["entropy"] >= 0
rho = stats.spearmanr(aleatoric.entropy.mean(1)[known], test["entropy"][known]).statistic
print(f"accuracy: {(mu.logits.argmax(-1) == test['votes'].argmax(-1))[known].mean():.3f}")
print(f"rho of aleatoric and the votes' entropy: {rho:.3f}")
print(f"mean width of the bounds: {(upper - lower).mean():.3f}")
