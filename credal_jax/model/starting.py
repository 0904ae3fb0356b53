"""What a fit starts from: its encoder, and the settings that follow from that."""

import dataclasses
import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import PyTree

from credal_jax.config import Config
from credal_jax.data.table import VoteTable
from credal_jax.encoders.backbone import split_weights
from credal_jax.encoders.encoder import Encoder
from credal_jax.encoders.families import read_backbone
from credal_jax.errors import CredalError, warn
from credal_jax.methods import Method
from credal_jax.training import forecast
from credal_jax.training.splits import Splits

# The learning rate that suits an encoder is about this, over its width and its tuned layers.
_RATE_BY_SIZE = 0.35
# Many classes take more steps to tell apart, up to a number of epochs.
_STEPS_PER_CLASS, _MOST_EPOCHS = 16, 30


class StartingPoint(NamedTuple):
    """`settings` replace those of the configuration. `pretrained` are the layers to fine-tune."""

    method: Method
    encoder: Encoder | None
    settings: dict[str, Any]
    pretrained: PyTree | None = None
    notes: tuple[str, ...] = ()


def starting_point(
    config: Config, given: Collection[str], method: Method, table: VoteTable, splits: Splits
) -> StartingPoint:
    """Warns or refuses before any text is encoded. `given` names the settings that the user set."""
    if table.texts is None:
        if method.tunes:
            raise CredalError(
                f"--preset={config.preset} fine-tunes an encoder on texts, and this data has "
                "features. Give the texts, or use the default preset."
            )
        return StartingPoint(method, None, {})
    pairs = method.compares_pairs and not all(isinstance(text, str) for text in table.texts)
    pooled = "pooled" in method.views
    encoder = Encoder.of(config, given, pairs=pairs, tuned=method.tunes, pooled=pooled)
    spec, notes = encoder.spec, tuple(encoder.language_warnings(table.texts))
    for note in notes:
        warn(note)
    settings: dict[str, Any] = dict(encoder.own_settings)
    pretrained = None
    if method.tunes:
        backbone = read_backbone(spec.architecture, spec.name, spec.precision)
        pretrained = split_weights(encoder.pretrained(), spec.layer)[1]["params"]
        by_size = min(_RATE_BY_SIZE / spec.width / (backbone.layers - spec.layer), 1e-3)
        settings["learning_rate"] = config.learning_rate or float(f"{by_size:.2g}")
        if not {"epochs", "min_steps"}.intersection(given):
            most = _MOST_EPOCHS * math.ceil(len(splits.train) / config.batch_size)
            wanted = min(_STEPS_PER_CLASS * max(method.classes), most)
            settings["min_steps"] = max(config.min_steps, wanted)
        config = dataclasses.replace(config, **settings)
        lengths = np.array([len(text.ids) for text in encoder.tokenize(table.texts)])
        forecast.announce(config, backbone, pretrained, lengths, splits)
    return StartingPoint(method.on(spec), encoder, settings, pretrained, notes)
