"""Fitting any of the networks, and sampling from the result."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PyTree
from numpy.typing import ArrayLike

from credal_jax.errors import CredalError
from credal_jax.losses import task_loss
from credal_jax.posteriors.networks import MeanFieldBNN, Network
from credal_jax.votes import vote_shares

_SAMPLED_AT_ONCE = 1000


@dataclasses.dataclass(frozen=True, eq=False)
class Posterior:
    """A fitted network. `params` has a pytree for each member of an ensemble, or else one."""

    network: Network
    params: tuple[PyTree, ...]

    def sample(
        self, inputs: ArrayLike, *, key: Array, count: int = 50
    ) -> Float[np.ndarray, "samples items classes"]:
        """Probabilities from `count` draws, or from each member of an ensemble."""
        if count < 1:
            raise CredalError(f"count must be at least 1; got {count}.")
        x = _inputs(inputs)
        keys = jax.random.split(key, 1 if self.network.deterministic else count)
        parts = [
            x[start : start + _SAMPLED_AT_ONCE] for start in range(0, len(x), _SAMPLED_AT_ONCE)
        ]
        draws = [[_draws(self.network, own, part, keys) for part in parts] for own in self.params]
        return np.concatenate([np.concatenate(member, axis=1) for member in draws])


def fit(
    network: Network,
    inputs: ArrayLike,
    labels: ArrayLike,
    *,
    key: Array,
    epochs: int = 20,
    batch_size: int = 128,
    learning_rate: float = 1e-3,
    validation: tuple[ArrayLike, ArrayLike] | None = None,
) -> Posterior:
    """Trains with Adam. The KL's weight rises from 0 to 1/N over the first fifth of the epochs.

    Args:
      network: One of the four networks.
      inputs: Features or images, one for each item, scaled to about unit size.
      labels: Each item's class index, or its counts of votes.
      key: Decides the start, the order of the data and the noise.
      epochs: Passes over the data.
      batch_size: Items in a step.
      learning_rate: Adam's.
      validation: Inputs and labels. If given, the epoch that predicts them best is kept, from
        those after a BNN's warm-up.
    """
    x, votes = _examples(inputs, labels, network.classes)
    held_out = _examples(*validation, network.classes) if validation else None
    if epochs < 1 or batch_size < 1:
        raise CredalError(f"epochs and batch_size must be positive; got {epochs} and {batch_size}.")

    def member(key: Array) -> PyTree:
        start, check, *keys = jax.random.split(key, epochs + 2)
        params = best = _init(network, start, x[:1])
        moments, least = optax.adam(learning_rate).init(params), math.inf
        for epoch, own in enumerate(keys):
            warmed = epoch >= epochs / 5
            weight = min(1.0, epoch / (epochs / 5)) / len(x)
            size = min(batch_size, len(x))
            params, moments, loss = _epoch(
                network, size, params, moments, x, votes, own, learning_rate, weight
            )
            if not np.isfinite(loss):
                raise CredalError(
                    f"The loss diverged in epoch {epoch + 1}. Lower the learning_rate."
                )
            miss = math.inf
            # A weight's scale means little until the KL has its full weight.
            if held_out and (warmed or not isinstance(network, MeanFieldBNN)):
                p = Posterior(network, (params,)).sample(held_out[0], key=check, count=8).mean(0)
                miss = float(-np.sum(np.asarray(vote_shares(held_out[1])) * np.log(p + 1e-12)))
            if miss <= least:
                best, least = params, miss
        return best

    return Posterior(
        network, tuple(map(member, jax.random.split(key, getattr(network, "members", 1))))
    )


def _inputs(inputs: ArrayLike) -> Float[Array, "items *features"]:
    x = np.asarray(inputs, np.float32)
    if x.ndim < 2 or not x.size or not np.isfinite(x).all():
        raise CredalError(f"inputs must be finite, in the shape (items, ...); got {x.shape}.")
    return jnp.asarray(x)


def _examples(
    inputs: ArrayLike, labels: ArrayLike, classes: int
) -> tuple[Float[Array, "items *features"], Float[Array, "items classes"]]:
    x, y = _inputs(inputs), np.asarray(labels)
    if y.shape in ((len(x),), (len(x), 1)) and np.isin(y, np.arange(classes)).all():
        y = np.eye(classes)[y.ravel().astype(int)]
    if y.shape != (len(x), classes) or not (y >= 0).all():
        raise CredalError(
            f"labels must be {len(x)} classes from 0 to {classes - 1}, or counts for each class."
        )
    return x, jnp.asarray(y, jnp.float32)


@functools.partial(jax.jit, static_argnums=0)
def _init(network: Network, key: Array, x: Array) -> PyTree:
    first, second = jax.random.split(key)
    return network.init({"params": first, "sample": second}, x)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _epoch(
    network: Network,
    size: int,
    params: PyTree,
    moments: PyTree,
    x: Array,
    votes: Array,
    key: Array,
    rate: float,
    weight: float,
) -> tuple[PyTree, PyTree, Float[Array, ""]]:
    def loss(params: PyTree, rows: Array, key: Array) -> Float[Array, ""]:
        drawn: Any = network.apply(params, x[rows], rngs={"sample": key})
        return task_loss(drawn[0], votes[rows]).mean() + weight * drawn[1]

    def step(state: tuple[PyTree, PyTree], batch: tuple[Array, Array]) -> tuple[PyTree, Array]:
        value, gradient = jax.value_and_grad(loss)(state[0], *batch)
        updates, moments = optax.adam(rate).update(gradient, state[1])
        return (optax.apply_updates(state[0], updates), moments), value

    order, noise = jax.random.split(key)
    steps = len(x) // size
    rows = jax.random.permutation(order, len(x))[: steps * size].reshape(steps, size)
    (params, moments), values = jax.lax.scan(
        step, (params, moments), (rows, jax.random.split(noise, steps))
    )
    return params, moments, values.mean()


@functools.partial(jax.jit, static_argnums=0)
def _draws(
    network: Network, params: PyTree, x: Array, keys: Array
) -> Float[Array, "samples items classes"]:
    def one(key: Array) -> Float[Array, "items classes"]:
        drawn: Any = network.apply(params, x, rngs={"sample": key})
        return jax.nn.softmax(drawn[0])

    return jax.lax.map(one, keys)
