"""The heads: Flax modules whose `init` and `apply` are pure functions on their own pytrees.

Each takes `Inputs`, and `classes`, the number of classes of each slot, with the label first.
`Inputs.of_vectors` wraps an array. Outputs are padded to the largest slot with arbitrary values, so
give the losses `where=np.arange(max(classes)) < np.array(classes)[:, None]`. Pass
`rngs={"dropout": key}` to train with dropout.

The `Attention` heads are the `default` preset's. Each is `members` networks of width `hidden`, with
`feature_dropout` on their input. The `Pooled` heads are the `paper` preset's. Their `projection` is
`"frozen"`, `"learned"` or `"none"`; given one `seed`, the epistemic and the aleatoric head read
complementary subspaces.
"""

from credal_jax.heads.attention import AttentionAleatoric, AttentionMean
from credal_jax.heads.pooled import PooledAleatoric, PooledEpistemic, PooledMean
from credal_jax.heads.signals import Ambiguity, Centre, Inputs

__all__ = [
    "Ambiguity",
    "AttentionAleatoric",
    "AttentionMean",
    "Centre",
    "Inputs",
    "PooledAleatoric",
    "PooledEpistemic",
    "PooledMean",
]
