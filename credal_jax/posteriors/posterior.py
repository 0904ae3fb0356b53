"""Fitting any of the networks, and sampling from the result."""

import dataclasses
import functools
import math
from collections.abc import Mapping

import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree, UInt32
from numpy.typing import ArrayLike

from credal_jax.encoders.features import Ragged
from credal_jax.errors import CredalError, warn
from credal_jax.losses import task_loss
from credal_jax.posteriors.networks import DeepEnsemble, MCDropout, MeanFieldBNN, Network, ResNet
from credal_jax.routing import Loss, Params, Routes
from credal_jax.training.batches import BatchShape
from credal_jax.training.loop import Epoch, LoopConfig, TrainData, train
from credal_jax.training.step import Batch, Optimiser
from credal_jax.votes import vote_shares

Variables = Mapping[str, PyTree]
Inputs = Float[Array, "items *features"]
InputArray = Float[np.ndarray, "items *features"]

_SAMPLING_BATCH_SIZE = 1000
_VALIDATION_DRAWS = 8


@dataclasses.dataclass(frozen=True, eq=False)
class Posterior:
    """A fitted network, from `posteriors.fit`.

    Attributes:
      network: The Flax module that was fitted.
      params: Its variables: one pytree for each member of an ensemble, or else just one.
    """

    network: Network
    params: tuple[PyTree, ...]

    def sample(
        self, inputs: ArrayLike, *, key: Array, count: int = 50
    ) -> Float[np.ndarray, "samples items classes"]:
        """Draws class probabilities from the posterior, `softmax(f_w(x))` for sampled weights w.

        Args:
          inputs: Features or images, like those that it was fitted on.
          key: The random key.
          count: The number of draws. An ensemble gives one for each member instead.

        Returns:
          Probabilities of shape (samples, items, classes), as `perclass.decompose` takes them.

        Examples:
          >>> x, key = np.eye(2), jax.random.key(0)
          >>> posterior = fit(DeepEnsemble(2, (), members=3), x, [0, 1], key=key, epochs=1)
          >>> posterior.sample(x, key=key).shape
          (3, 2, 2)
        """
        if count < 1:
            raise CredalError(f"count must be at least 1; got {count}.")
        x = _checked_inputs(inputs)
        keys = jax.random.split(key, 1 if isinstance(self.network, DeepEnsemble) else count)
        batches = np.split(x, range(_SAMPLING_BATCH_SIZE, len(x), _SAMPLING_BATCH_SIZE))
        draws = [
            np.concatenate([_sample(self.network, member, batch, keys) for batch in batches], 1)
            for member in self.params
        ]
        return np.concatenate(draws)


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
    backbone_variables: Variables | None = None,
    freeze_backbone: bool = False,
) -> Posterior:
    """Trains a Bayesian classifier with Adam.

    The loss is the mean cross-entropy plus `w KL(posterior || prior)`. For a BNN on N items, w
    rises from 0 to 1/N over the first fifth of the epochs. The other networks have no KL term.

    A Flax backbone is a Linen module, or an NNX one through `nnx.bridge.to_linen`, that maps inputs
    to features. If its `__call__` has an argument `train`, that is True while it is being trained,
    and it may then use `"dropout"` keys and update state such as BatchNorm's statistics.

    Args:
      network: An `MCDropout`, `DeepEnsemble`, `MeanFieldBNN` or `LowRankBNN`.
      inputs: Features or images, one for each item, scaled to about unit size.
      labels: Each item's class index, or its counts of votes.
      key: The random key for the initialisation, the order of the data and the noise.
      epochs: The number of passes over the data.
      batch_size: The number of items in a step.
      learning_rate: Adam's step size.
      validation: Inputs and labels. If given, the epoch that predicts them best is kept, from
        those after a BNN's warm-up.
      backbone_variables: Pretrained variables for a Flax backbone, as its `init` returns them.
      freeze_backbone: Whether to leave a Flax backbone unchanged, and train the layers on top.

    Returns:
      The fitted `Posterior`.

    Examples:
      >>> x, key = np.eye(2), jax.random.key(0)
      >>> posterior = fit(DeepEnsemble(2, (), members=3), x, [0, 1], key=key, learning_rate=0.5)
      >>> posterior.sample(x, key=key).mean(0).argmax(-1).tolist()
      [0, 1]
    """
    x, votes = _checked_examples(inputs, labels, network.classes)
    held_out = _checked_examples(*validation, network.classes) if validation else None
    if epochs < 1 or batch_size < 1:
        raise CredalError(f"epochs and batch_size must be positive; got {epochs} and {batch_size}.")
    if not isinstance(network.backbone, ResNet | nn.Module | None):
        raise CredalError(
            f"backbone must be a ResNet or a Linen module; got {type(network.backbone).__name__}. "
            "Wrap an NNX module with nnx.bridge.to_linen."
        )
    if (backbone_variables or freeze_backbone) and not isinstance(network.backbone, nn.Module):
        raise CredalError("backbone_variables and freeze_backbone need a Flax module as backbone.")
    if isinstance(network, MCDropout) and not network.hidden and network.backbone is None:
        warn("MCDropout drops nothing without a hidden layer or a backbone: its draws are equal.")

    size, steps = min(batch_size, len(x)), max(1, len(x) // batch_size)
    vectors = Ragged.of_vectors(x.reshape(len(x), -1))
    data = TrainData(vectors, None, BatchShape(size, size), {"votes": votes})
    elbo = _Elbo(network, x.shape[1:], freeze_backbone)

    def fit_member(key: Array) -> Variables:
        init_key, validation_key, *epoch_keys = jax.random.split(key, epochs + 2)
        state = _load_backbone(_init(network, init_key, x[:1]), backbone_variables or {})
        params = state.pop("params")
        _check_batch_statistics(network, {**state, "params": params}, x[:2])
        history: list[tuple[float, Variables]] = [(math.inf, state)]  # Validation loss and state.

        def epoch(number: int) -> Epoch:
            order, keys = jax.device_get(_order_and_keys(epoch_keys[number], len(x), steps))
            batches = list(order[: steps * size].reshape(steps, size))
            kl_weight = min(1.0, number / (epochs / 5)) / len(x)
            return Epoch(batches, keys, np.full(steps, learning_rate, np.float32), kl_weight)

        def end_of_epoch(params: Params, number: int) -> float:
            variables = {**history[-1][1], "params": jax.device_get(params["network"])}
            # The loop carries parameters alone, so running statistics are updated in a second pass.
            if state and not freeze_backbone:
                noise_key = epoch_keys[number]
                for rows in epoch(number).batches:
                    variables |= _apply_compiled(network, variables, x[rows], noise_key, True)[2]
            loss = math.inf
            # A weight's scale means little until the KL has its full weight.
            if held_out and not (isinstance(network, MeanFieldBNN) and number < epochs / 5):
                loss = _validation_loss(Posterior(network, (variables,)), *held_out, validation_key)
            history.append((loss, {name: variables[name] for name in state}))
            return loss

        config = LoopConfig(
            epochs=epochs,
            epoch=epoch,
            held_out_loss=end_of_epoch,
            optimiser=Optimiser(),
            diverged="The loss diverged in epoch {}. Lower the learning_rate.",
        )
        trained = train(elbo, config, {"network": {"params": params, "constants": state}}, data)
        _, best_state = min(reversed(history), key=lambda entry: np.float32(entry[0]))
        return {"params": trained["network"]["params"], **best_state}

    members = network.members if isinstance(network, DeepEnsemble) else 1
    return Posterior(network, tuple(map(fit_member, jax.random.split(key, members))))


def _checked_inputs(inputs: ArrayLike) -> InputArray:
    x = np.asarray(inputs, np.float32)
    if x.ndim < 2 or not x.size or not np.isfinite(x).all():
        raise CredalError(f"inputs must be finite, in the shape (items, ...); got {x.shape}.")
    return x


def _checked_examples(
    inputs: ArrayLike, labels: ArrayLike, classes: int
) -> tuple[InputArray, Float[np.ndarray, "items classes"]]:
    x, y = _checked_inputs(inputs), np.asarray(labels)
    if y.shape in ((len(x),), (len(x), 1)) and np.isin(y, np.arange(classes)).all():
        y = np.eye(classes)[y.ravel().astype(int)]
    if y.shape != (len(x), classes) or not (y >= 0).all():
        raise CredalError(
            f"labels must be {len(x)} classes from 0 to {classes - 1}, or counts for each class."
        )
    return x, y.astype(np.float32)


def _validation_loss(
    posterior: Posterior, x: InputArray, votes: Float[np.ndarray, "items classes"], key: Array
) -> float:
    p = posterior.sample(x, key=key, count=_VALIDATION_DRAWS).mean(0)
    return float(-np.sum(np.asarray(vote_shares(votes)) * np.log(p + 1e-12)))


@functools.partial(jax.jit, static_argnums=0)
def _init(network: Network, key: Array, x: Inputs) -> Variables:
    params_key, sample_key = jax.random.split(key)
    return network.init({"params": params_key, **_rngs(sample_key)}, x)


def _load_backbone(variables: Variables, pretrained: Variables) -> dict[str, PyTree]:
    """Replaces the backbone's part of each collection that `pretrained` has."""
    loaded = flax.core.unfreeze(dict(variables))
    for collection, tree in flax.core.unfreeze(dict(pretrained)).items():
        initial = loaded.get(collection, {}).get("backbone", {})
        if jax.tree.map(np.shape, initial) != jax.tree.map(np.shape, tree):
            raise CredalError(
                f"backbone_variables[{collection!r}] does not have the backbone's names and "
                "shapes. Pass the variables as its init returns them: {'params': ...}."
            )
        loaded[collection]["backbone"] = tree
    return loaded


def _check_batch_statistics(network: Network, variables: Variables, x: InputArray) -> None:
    """Refuses a backbone whose predictions for an item would depend on the rest of its batch."""
    if "batch_stats" in variables:
        after = _apply_compiled(network, variables, x, jax.random.key(0), False)[2]["batch_stats"]
        if not jax.tree.all(jax.tree.map(np.array_equal, variables["batch_stats"], after)):
            raise CredalError(
                "The backbone normalises by the batch even when predicting. Give its __call__ an "
                "argument train, and pass use_running_average=not train to each BatchNorm."
            )


@functools.partial(jax.jit, static_argnums=(1, 2))
def _order_and_keys(
    key: Array, items: int, steps: int
) -> tuple[Int[Array, " items"], UInt32[Array, "steps 2"]]:
    order_key, noise_key = jax.random.split(key)
    keys = jax.random.split(noise_key, steps)
    return jax.random.permutation(order_key, items), jax.random.key_data(keys)[:, :2]


def _rngs(key: Array) -> dict[str, Array]:
    return {"sample": key, "dropout": jax.random.fold_in(key, 1)}


def _apply(
    network: Network, variables: Variables, x: Inputs, key: Array, train: bool = False
) -> tuple[Float[Array, "items classes"], Float[Array, ""], Variables]:
    """Returns one draw's logits and KL term, and the backbone's new state."""
    mutable = [name for name in variables if name != "params"]
    (logits, kl), state = network.apply(variables, x, train, rngs=_rngs(key), mutable=mutable)
    return logits, kl, state


_apply_compiled = jax.jit(_apply, static_argnums=(0, 4))


@dataclasses.dataclass(frozen=True)
class _Elbo:
    """The negative evidence lower bound, per item."""

    network: Network
    input_shape: tuple[int, ...]
    freeze_backbone: bool

    @property
    def routes(self) -> Routes:
        return {"elbo": "network"}

    @property
    def losses(self) -> Mapping[str, Loss]:
        return {"elbo": self._loss}

    def _loss(self, params: Params, batch: Batch) -> Float[Array, ""]:
        weights = dict(params["network"])
        if self.freeze_backbone and "backbone" in weights:
            weights["backbone"] = jax.lax.stop_gradient(weights["backbone"])
        variables = {**batch.constants["network"], "params": weights}
        x = batch.inputs.tokens.reshape(-1, *self.input_shape)
        assert batch.key is not None
        logits, kl, _ = _apply(self.network, variables, x, batch.key, not self.freeze_backbone)
        return jnp.asarray(task_loss(logits, batch.given["votes"]).mean() + batch.weights * kl)


@functools.partial(jax.jit, static_argnums=0)
def _sample(
    network: Network, variables: Variables, x: Inputs, keys: Array
) -> Float[Array, "samples items classes"]:
    """Draws the class probabilities once for each key."""

    def draw(key: Array) -> Float[Array, "items classes"]:
        return jax.nn.softmax(_apply(network, variables, x, key)[0])

    # Under `vmap` a deterministic backbone runs once, and not once for each draw.
    if isinstance(network.backbone, nn.Module):
        return jax.vmap(draw)(keys)
    return jax.lax.map(draw, keys)
