"""The heads of Mukherjee et al. (2026): a projection and an MLP on the mean of the tokens."""

import functools
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from credal_jax._core.arrays import softmax
from credal_jax.heads.bottleneck import TaskHead
from credal_jax.heads.signals import Ambiguity, Centre, Inputs
from credal_jax.task import class_mask_of

_LEAST_SIGMA = 1e-6


@functools.lru_cache(16)
def _basis(seed: int, index: int, width: int) -> Float[np.ndarray, "width width"]:
    q, r = np.linalg.qr(np.random.default_rng([seed, index]).normal(size=(width, width)))
    return (q * np.sign(np.diag(r))).astype(np.float32)


def frozen_projection(head: "Pooled", width: int) -> Float[np.ndarray, "half width"]:
    """Returns a head's frozen projection, which is also where a learned one starts."""
    (basis, half), size = head._part, width // 2
    return _basis(head.seed, basis, width)[half * size :][:size]


class Pooled(nn.Module):
    """`projection` is `"frozen"`, `"learned"` or `"none"`.

    Heads with one `seed` draw from one orthogonal matrix, so that the epistemic and the aleatoric
    head read complementary subspaces. The mean head has a matrix of its own.
    """

    classes: tuple[int, ...]
    hidden: int = 256
    dropout: float = 0.1
    projection: str = "frozen"
    seed: int = 0

    # Which orthogonal matrix the projection is taken from, and which half of it.
    _part: ClassVar[tuple[int, int]] = (0, 0)

    def _mlp(self, inputs: Inputs, *shape: int) -> Float[Array, "items slots *shape"]:
        if self.projection not in ("frozen", "learned", "none"):
            raise ValueError(f"projection is frozen, learned or none; got {self.projection!r}.")
        if not isinstance(inputs, Inputs):
            raise TypeError("A head takes Inputs. For an array, pass Inputs.of_vectors(x).")
        x = inputs.mean()
        width = x.shape[-1]
        if self.projection != "none" and width > 1:
            matrix = frozen_projection(self, width)
            if self.projection == "learned":
                x = x @ self.param("projection", lambda _: jnp.asarray(matrix)).T
            else:  # It is no variable, so that no optimiser can move it.
                x = x @ matrix.T
        x = nn.gelu(nn.LayerNorm()(nn.Dense(self.hidden)(x)))
        x = nn.Dropout(self.dropout)(x, deterministic=not self.has_rng("dropout"))
        return nn.DenseGeneral((len(self.classes), *shape))(x)


class PooledMean(Pooled):
    """Returns a `Centre`. With `bottleneck`, slot 0 is a label that follows from the others."""

    bottleneck: bool = False

    @nn.compact
    def __call__(self, inputs: Inputs) -> Centre:
        logits = self._mlp(inputs, max(self.classes))
        through = jnp.zeros_like(logits[:, 0])
        if self.bottleneck:
            concepts = softmax(logits[:, 1:], class_mask_of(self.classes)[1:])
            through = TaskHead(name="task")(concepts)
            logits = logits.at[:, 0].set(through)
        return Centre(logits, logits[:, None], through)


class PooledEpistemic(Pooled):
    """Returns each slot's `sigma`, (items, slots, classes); or with `full` its `scale_tril`."""

    full: bool = False
    _part: ClassVar[tuple[int, int]] = (1, 0)

    @nn.compact
    def __call__(self, inputs: Inputs) -> Float[Array, "items slots classes *classes"]:
        size = max(self.classes)
        if not self.full:
            return jax.nn.softplus(self._mlp(inputs, size)) + _LEAST_SIGMA
        raw = self._mlp(inputs, size, size)
        # Starting near a diagonal keeps the first ellipsoids well conditioned.
        return jnp.where(
            np.eye(size, dtype=bool), jax.nn.softplus(raw) + _LEAST_SIGMA, jnp.tril(raw) / 10
        )


class PooledAleatoric(Pooled):
    """Returns each slot's expected vote entropy, as an `Ambiguity`."""

    _part: ClassVar[tuple[int, int]] = (1, 1)

    @nn.compact
    def __call__(self, inputs: Inputs) -> Ambiguity:
        return Ambiguity(jax.nn.softplus(self._mlp(inputs))[:, None] + _LEAST_SIGMA, None)
