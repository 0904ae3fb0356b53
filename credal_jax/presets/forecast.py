"""What fine-tuning will cost, known before it starts."""

import contextlib
import functools
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from jaxtyping import Array, Float, PyTree

from credal_jax._runtime import devices
from credal_jax._runtime.progress import say, size_in_words
from credal_jax.config import Config
from credal_jax.encoders.backbone import Backbone
from credal_jax.errors import CredalError
from credal_jax.training.batches import BatchShape, Lengths
from credal_jax.training.splits import FOLDS, Splits
from credal_jax.training.stages import epochs_of

# A training step reaches about this share of the rate of plain matrix products.
_EFFICIENCY = 0.65
# The weights, their gradient and two moments, and the loop's copies of all but the gradient.
_COPIES = 12


def announce(
    config: Config, backbone: Backbone, pretrained: PyTree, lengths: Lengths, splits: Splits
) -> None:
    """Refuses a step that cannot fit in memory, and otherwise says how long a fit should take."""
    count = sum(leaf.size for leaf in jax.tree.leaves(pretrained))
    layers = sum(name.startswith("layer_") for name in pretrained)
    shape = BatchShape.of(lengths, config.batch_size, packed=True)
    # The backward pass keeps a few copies of each layer's outputs and attention weights.
    kept = 3 * count / backbone.width + 3 * layers * backbone.heads * shape.row
    need, free = 4 * (_COPIES * count + kept * shape.tokens / jax.device_count()), free_memory()
    if need > free:
        raise CredalError(
            f"Fine-tuning {layers} layers on texts of up to {lengths.max()} tokens needs about "
            f"{size_in_words(need)} of memory, and {size_in_words(free)} are free. Lower "
            "--tune_layers, --batch_size or --max_length, or choose a smaller --encoder."
        )
    epochs, folds = epochs_of(config, len(splits.train)), 0 if splits.folds is None else FOLDS
    # A step costs three forward passes. The folds together train on all rows, three times.
    trained = 3 * epochs * max(folds, 1) * lengths[splits.train].sum()
    tokens = trained + (1 + folds) * lengths.sum()
    operations = tokens * (2 * count + 4 * layers * backbone.width * shape.row)
    seconds = operations / (_EFFICIENCY * jax.device_count() * _product_rate(config.precision))
    minutes = float(f"{seconds / 60 + 1:.2g}")
    again = f", and again in each of {folds} folds," if folds else ""
    say(
        f"Fine-tuning {layers} layers ({count / 1e6:.1f} million parameters) for {epochs} "
        f"epochs{again} should take about {minutes:,.0f} min and {size_in_words(need)}."
    )


def free_memory() -> int:
    """Returns the bytes that one device can still use."""
    if stats := jax.local_devices()[0].memory_stats():
        return int(stats["bytes_limit"] - stats["bytes_in_use"])
    free = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):  # A container may have less than its machine.
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return int(free) // jax.local_device_count()


@functools.cache
def _product_rate(precision: str) -> float:
    """Returns the operations a second of one device, from the best of a few products."""
    side = 768 if jax.default_backend() == "cpu" else 4096
    matrix, times = devices.place(np.ones((side, side), jnp.dtype(precision))), []
    for _ in range(12):
        start = time.perf_counter()
        _square(matrix).block_until_ready()
        times.append(time.perf_counter() - start)
    return float(2 * side**3 / np.median(times))


@jax.jit
def _square(matrix: Float[Array, "side side"]) -> Float[Array, "side side"]:
    return jnp.matmul(matrix, matrix, precision="highest", preferred_element_type=jnp.float32)
