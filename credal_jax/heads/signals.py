"""What goes into the heads, and what comes out."""

from typing import NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int


class Inputs(NamedTuple):
    """A batch's token states end to end, so that no item is padded.

    Attributes:
      tokens: The states, in the shape (tokens, width).
      owners: Each token's item, or -1 for a padding token. None if each item has one token.
      lengths: Each item's number of tokens. An item of length 0 is padding.
    """

    tokens: Float[Array, "tokens width"]
    owners: Int[Array, " tokens"] | None
    lengths: Int[Array, " items"]

    @classmethod
    def of_vectors(cls, vectors: Float[Array | np.ndarray, "items width"]) -> "Inputs":
        """Returns a batch with one token for each item."""
        return cls(jnp.asarray(vectors), None, jnp.ones(len(vectors), jnp.int32))

    def total(self, values: Float[Array, "tokens *rest"]) -> Float[Array, "items *rest"]:
        """Sums over each item's tokens."""
        if self.owners is None:
            return values
        membership = self.owners[None] == jnp.arange(len(self.lengths))[:, None]
        return jnp.tensordot(membership.astype(values.dtype), values, 1)

    def mean(self) -> Float[Array, "items width"]:
        """Returns each item's mean token."""
        return self.total(self.tokens) / jnp.maximum(self.lengths, 1)[:, None]

    def softmax_weights(self, scores: Float[Array, "tokens *rest"]) -> Float[Array, "tokens *rest"]:
        """Returns `exp(scores)`, scaled to at most 1 within each item; 0 at padding."""
        if self.owners is None:
            return jnp.ones_like(scores)
        owners = self.owners % (len(self.lengths) + 1)
        top = jax.ops.segment_max(jax.lax.stop_gradient(scores), owners, len(self.lengths) + 1)
        return jnp.exp(scores - top[owners])


class Centre(NamedTuple):
    """The mean group's output.

    Attributes:
      logits: The centres of the ellipsoids, and the label's logits: (items, slots, classes).
      members: Each network's, of which that is the mean: (items, members, slots, classes).
      through_concepts: The label's logits from the concepts alone: (items, classes).
    """

    logits: Float[Array, "items slots classes"]
    members: Float[Array, "items members slots classes"]
    through_concepts: Float[Array, "items classes"]


class Ambiguity(NamedTuple):
    """The aleatoric group's output, from each of its networks.

    Attributes:
      entropy: The entropy of the votes that it expects, in nats: (items, members, slots). A
        `Pooled` head has one member. Take `.mean(1)` to compare it with (items, slots).
      logits: Its own guess at the vote shares, (items, members, slots, classes); or None.
    """

    entropy: Float[Array, "items members slots"]
    logits: Float[Array, "items members slots classes"] | None


@runtime_checkable
class RowSource(Protocol):
    """A matrix that is read some rows at a time, and need not fit in memory."""

    def __len__(self) -> int: ...

    def __getitem__(
        self, rows: slice | Int[np.ndarray, " rows"], /
    ) -> Float[np.ndarray, "rows width"]: ...
