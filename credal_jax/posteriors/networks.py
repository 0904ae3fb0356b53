"""Four MLPs with random outputs. One call, with `rngs={"sample": key}`, is one draw."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.scipy.stats import norm
from jaxtyping import Array, Float

Layer = tuple[Float[Array, "items outputs"], Float[Array, ""] | float]


class Network(nn.Module):
    """Returns the logits, and a one-draw estimate of the weights' KL from their prior."""

    classes: int
    hidden: tuple[int, ...] = (256, 256)

    @nn.compact
    def __call__(
        self, x: Float[Array, "items *features"]
    ) -> tuple[Float[Array, "items classes"], Float[Array, ""]]:
        x, divergence = x.reshape(len(x), -1), jnp.zeros(())
        for index, width in enumerate((*self.hidden, self.classes)):
            x, own = self._layer(nn.relu(x) if index else x, index, width)
            divergence += own
        return x, divergence

    def _layer(self, x: Float[Array, "items inputs"], index: int, width: int) -> Layer:
        return nn.Dense(width, kernel_init=nn.initializers.he_normal())(x), 0.0


class DeepEnsemble(Network, kw_only=True):
    """Several MLPs, each trained from its own start and in its own order of the data.

    Attributes:
      classes: How many classes there are.
      hidden: The width of each hidden layer.
      members: How many to train. Each gives one sample.
    """

    members: int = 5


class MCDropout(Network, kw_only=True):
    """An MLP with dropout after each hidden layer, which is left on when sampling.

    Attributes:
      classes: How many classes there are.
      hidden: The width of each hidden layer.
      rate: The share of the units that is dropped.
    """

    rate: float = 0.3

    def _layer(self, x: Float[Array, "items inputs"], index: int, width: int) -> Layer:
        if index:
            x = nn.Dropout(self.rate, deterministic=False, rng_collection="sample")(x)
        return super()._layer(x, index, width)


class MeanFieldBNN(Network, kw_only=True):
    """An MLP with an independent Gaussian for each weight. Its prior mixes two Gaussians evenly.

    Attributes:
      classes: How many classes there are.
      hidden: The width of each hidden layer.
      prior_scales: The standard deviations of the prior's two Gaussians.
    """

    prior_scales: tuple[float, float] = (1.0, math.exp(-6))

    def _layer(self, x: Float[Array, "items inputs"], index: int, width: int) -> Layer:
        product, divergence = self._multiply(x, index, width)
        bias = self.param(f"bias{index}", nn.initializers.zeros, (width,))
        return product + bias[None], divergence

    def _multiply(self, x: Float[Array, "items inputs"], index: int, width: int) -> Layer:
        kernel, divergence = self._draw(
            f"kernel{index}", (x.shape[1], width), (2 / x.shape[1]) ** 0.5
        )
        return x @ kernel, divergence

    def _draw(
        self, name: str, shape: tuple[int, int], spread: float
    ) -> tuple[Float[Array, "rows columns"], Float[Array, ""]]:
        mean = self.param(f"{name}_mean", nn.initializers.normal(spread), shape)
        start = nn.initializers.constant(math.log(math.expm1(spread / 10)))
        scale = jax.nn.softplus(self.param(f"{name}_scale", start, shape))
        noise = jax.random.normal(self.make_rng("sample"), shape)
        weights = mean + scale * noise
        wide, narrow = (norm.logpdf(weights, scale=s) for s in self.prior_scales)
        prior = jnp.logaddexp(wide, narrow) - math.log(2)
        return weights, jnp.sum(norm.logpdf(noise) - jnp.log(scale) - prior)


class LowRankBNN(MeanFieldBNN, kw_only=True):
    """An MLP whose kernels are `A B^T` with mean-field factors, which correlates their weights.

    Attributes:
      classes: How many classes there are.
      hidden: The width of each hidden layer.
      prior_scales: The standard deviations of the prior's two Gaussians.
      rank: Each kernel's rank, or its smaller side if that is less.
    """

    rank: int = 25

    def _multiply(self, x: Float[Array, "items inputs"], index: int, width: int) -> Layer:
        rank = min(self.rank, x.shape[1], width)
        spread = (2 / (x.shape[1] * rank)) ** 0.25  # The product starts as a full kernel does.
        a, first = self._draw(f"a{index}", (x.shape[1], rank), spread)
        b, second = self._draw(f"b{index}", (width, rank), spread)
        return (x @ a) @ b.T, first + second
