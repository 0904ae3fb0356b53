"""Four networks with random outputs. One call, with `rngs={"sample": key}`, is one draw."""

import dataclasses
import inspect
import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.scipy.stats import norm
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from credal_jax.errors import CredalError

FeatureMap = Float[Array, "items _height _width _channels"]
LayerInput = Float[Array, "rows inputs"]
# The output, and the layer's term of the KL divergence.
LayerOutput = tuple[Float[Array, "rows outputs"], Float[Array, ""] | float]


@dataclasses.dataclass(frozen=True)
class ResNet:
    """A `backbone` for images, whose convolutions take the posterior of the network that holds it.

    Under `MeanFieldBNN` each kernel is Gaussian, and under `LowRankBNN` it is low-rank as a matrix
    of shape (height * width * inputs, outputs). Under `MCDropout` whole channels are dropped. It
    uses group normalisation, so an image's output does not depend on the rest of its batch. Images
    have the shape (items, height, width), or (items, height, width, channels).

    Attributes:
      channels: The width of each stage. Every stage after the first halves the resolution.
      blocks: The number of residual blocks, of two 3x3 convolutions each, in a stage.
      stride: The stride of the first convolution. Doubling it quarters the cost.

    Examples:
      >>> resnet18 = ResNet(channels=(64, 128, 256, 512), blocks=2)
      >>> network = LowRankBNN(classes=10, hidden=(), backbone=resnet18)
    """

    channels: tuple[int, ...] = (16, 32, 64)
    blocks: int = 1
    stride: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "channels", tuple(self.channels))  # `jit` hashes the network.
        if not self.channels or min(*self.channels, self.blocks, self.stride) < 1:
            raise CredalError(f"channels, blocks and stride must be positive; got {self}.")


class Network(nn.Module):
    """An optional backbone, then an MLP. A subclass sets the posterior of each linear layer."""

    classes: int
    hidden: tuple[int, ...] = (256, 256)
    backbone: ResNet | nn.Module | None = dataclasses.field(default=None, kw_only=True)

    @nn.compact
    def __call__(
        self, x: Float[ArrayLike, "items *features"], train: bool = False
    ) -> tuple[Float[Array, "items classes"], Float[Array, ""]]:
        """Returns the logits, and a one-sample estimate of the weights' KL from their prior."""
        kl_terms: list[Float[Array, ""] | float] = []

        def linear(x: LayerInput, width: int) -> Float[Array, "rows outputs"]:
            y, kl = self._layer(x, len(kl_terms), width)
            kl_terms.append(kl)
            return y

        h = jnp.asarray(x)
        if isinstance(self.backbone, ResNet):
            h = self._resnet(self.backbone, h, linear)
        elif self.backbone is not None:
            module_class = getattr(self.backbone, "nnx_class", type(self.backbone))
            takes_train = "train" in inspect.signature(module_class.__call__).parameters
            h = self.backbone(h, train=train) if takes_train else self.backbone(h)
        h = h.reshape(len(h), -1)
        for index, width in enumerate((*self.hidden, self.classes)):
            h = nn.relu(h) if index else h
            self.sow("intermediates", "layer_inputs", h)
            h = linear(self._dropout(h) if index or self.backbone is not None else h, width)
        return h, jnp.asarray(sum(kl_terms))

    @nn.nowrap
    def _resnet(
        self, resnet: ResNet, x: Float[Array, "items *pixels"], linear: Callable[..., Array]
    ) -> Float[Array, "items features"]:
        """Runs the ResNet on images, and averages over the pixels. Each `linear` is a new layer."""
        if x.ndim not in (3, 4):
            raise CredalError(
                f"A ResNet takes images of shape (items, height, width[, channels]); got {x.shape}."
            )

        def convolve(x: FeatureMap, channels: int, size: int = 3, stride: int = 1) -> FeatureMap:
            columns = patches(x, size, stride)
            y = linear(columns.reshape(-1, columns.shape[-1]), channels)
            return nn.GroupNorm(num_groups=1)(y.reshape(*columns.shape[:-1], channels))

        x = x.reshape(*x.shape[:3], -1)
        x = nn.relu(convolve(x, resnet.channels[0], max(3, resnet.stride), resnet.stride))
        for stage, channels in enumerate(resnet.channels):
            for block in range(resnet.blocks):
                stride = 2 if stage and not block else 1
                residual = nn.relu(convolve(self._dropout(x), channels, stride=stride))
                residual = convolve(self._dropout(residual), channels)
                shortcut = convolve(x, channels, 1, stride) if stride > 1 else x
                x = nn.relu(shortcut + residual)
        return x.mean((1, 2))

    def _dropout(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return x

    def _layer(self, x: LayerInput, index: int, width: int) -> LayerOutput:
        return nn.Dense(width, kernel_init=nn.initializers.he_normal())(x), 0.0


class DeepEnsemble(Network, kw_only=True):
    """Trains several networks, each from its own initialisation and order of the data.

    Attributes:
      classes: The number of classes.
      hidden: The width of each hidden layer; `()` for a last layer alone.
      backbone: What comes before those layers: a `ResNet`, or any Flax module (see `fit`).
      members: The number of networks. Each gives one sample.

    Examples:
      >>> network = DeepEnsemble(classes=3, hidden=(64,), members=10)
    """

    members: int = 5


class MCDropout(Network, kw_only=True):
    """Applies dropout to each layer's input but the first, and leaves it on when sampling.

    Attributes:
      classes: The number of classes.
      hidden: The width of each hidden layer; `()` for a last layer alone, on a backbone.
      backbone: What comes before those layers: a `ResNet`, or any Flax module (see `fit`).
      rate: The probability of dropping a unit, or a channel of a `ResNet`.

    Examples:
      >>> network = MCDropout(classes=3, hidden=(64,), rate=0.1)
    """

    rate: float = 0.3

    def _dropout(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        pixels = tuple(range(1, x.ndim - 1))
        return nn.Dropout(self.rate, pixels, deterministic=False, rng_collection="sample")(x)


class MeanFieldBNN(Network, kw_only=True):
    """Learns an independent Gaussian for each weight, by Bayes by Backprop.

    The prior of a weight is `(N(0, s_1^2) + N(0, s_2^2)) / 2`.

    Attributes:
      classes: The number of classes.
      hidden: The width of each hidden layer; `()` for a last layer alone.
      backbone: What comes before those layers: a `ResNet`, or any Flax module (see `fit`).
      prior_scales: The standard deviations `s_1` and `s_2`.

    Examples:
      >>> network = MeanFieldBNN(classes=3, hidden=(), backbone=nn.Dense(16))
    """

    prior_scales: tuple[float, float] = (1.0, math.exp(-6))

    def _layer(self, x: LayerInput, index: int, width: int) -> LayerOutput:
        product, kl = self._multiply(x, index, width)
        bias = self.param(f"bias{index}", nn.initializers.zeros, (width,))
        return product + bias[None], kl

    def _multiply(self, x: LayerInput, index: int, width: int) -> LayerOutput:
        stddev = (2 / x.shape[1]) ** 0.5
        kernel, kl = self._sample_weights(f"kernel{index}", (x.shape[1], width), stddev)
        return x @ kernel, kl

    def _sample_weights(
        self, name: str, shape: tuple[int, int], init_stddev: float
    ) -> tuple[Float[Array, "rows columns"], Float[Array, ""]]:
        mean = self.param(f"{name}_mean", nn.initializers.normal(init_stddev), shape)
        init_scale = nn.initializers.constant(math.log(math.expm1(init_stddev / 10)))
        scale = jax.nn.softplus(self.param(f"{name}_scale", init_scale, shape))
        noise = jax.random.normal(self.make_rng("sample"), shape)
        weights = mean + scale * noise
        wide, narrow = (norm.logpdf(weights, scale=s) for s in self.prior_scales)
        log_prior = jnp.logaddexp(wide, narrow) - math.log(2)
        return weights, jnp.sum(norm.logpdf(noise) - jnp.log(scale) - log_prior)


class LowRankBNN(MeanFieldBNN, kw_only=True):
    """Factors each kernel as `A B^T` with mean-field A and B, which correlates its weights.

    Attributes:
      classes: The number of classes.
      hidden: The width of each hidden layer; `()` for a last layer alone.
      backbone: What comes before those layers: a `ResNet`, or any Flax module (see `fit`).
      prior_scales: The standard deviations of the prior's two Gaussians.
      rank: Each kernel's rank, or its smaller side if that is less.

    Examples:
      >>> network = LowRankBNN(classes=3, hidden=(), backbone=ResNet(), rank=8)
    """

    rank: int = 25

    def _multiply(self, x: LayerInput, index: int, width: int) -> LayerOutput:
        rank = min(self.rank, x.shape[1], width)
        stddev = (2 / (x.shape[1] * rank)) ** 0.25  # The product starts as a full kernel does.
        a, kl_a = self._sample_weights(f"a{index}", (x.shape[1], rank), stddev)
        b, kl_b = self._sample_weights(f"b{index}", (width, rank), stddev)
        return (x @ a) @ b.T, kl_a + kl_b


def patches(x: FeatureMap, size: int, stride: int) -> FeatureMap:
    """Extracts the patches of a convolution with "SAME" padding, which makes it a matrix product.

    Every posterior's linear layer then serves as a convolution. Inside a compiled loop on a CPU,
    this is also several times faster than XLA's convolution.
    """
    height, width = (-(-n // stride) for n in x.shape[1:3])
    spans = [(n - 1) * stride + 1 for n in (height, width)]
    missing = [max(span + size - 1 - n, 0) for span, n in zip(spans, x.shape[1:3], strict=True)]
    x = jnp.pad(x, [(0, 0), *((n // 2, n - n // 2) for n in missing), (0, 0)])
    offsets = [(i, j) for i in range(size) for j in range(size)]
    shifted = [x[:, i : i + spans[0] : stride, j : j + spans[1] : stride] for i, j in offsets]
    return jnp.concatenate(shifted, axis=-1)
