"""The shape of a classification task: its slots, their classes and their scales."""

import dataclasses
import itertools

import numpy as np
from jaxtyping import Bool, Float


def class_mask_of(classes: tuple[int, ...]) -> Bool[np.ndarray, "slots classes"]:
    """Returns which entries of the padded class axis are classes."""
    return np.arange(max(classes)) < np.array(classes)[:, None]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task:
    """What a model predicts.

    Attributes:
      classes: The number of classes of each slot. The label, if there is one, is slot 0.
      has_label: Whether there is a label. All other slots are concepts.
      scales: The value of each class of an ordered slot. Empty if no slot is ordered.
      nonempty_set: The yes/no slots of a set of labels that is never empty in the training data.
    """

    classes: tuple[int, ...]
    has_label: bool
    scales: tuple[tuple[float, ...], ...] = ()
    nonempty_set: tuple[int, ...] = ()

    @property
    def class_mask(self) -> Bool[np.ndarray, "slots classes"]:
        return class_mask_of(self.classes)

    @property
    def has_bottleneck(self) -> bool:
        return self.has_label and len(self.classes) > 1

    @property
    def is_concept(self) -> Bool[np.ndarray, " slots"]:
        return np.arange(len(self.classes)) >= self.has_label

    @property
    def primary_slots(self) -> Bool[np.ndarray, " slots"]:
        """The slots that a row's top-level fields describe: the label, or else every concept."""
        return self.is_concept != self.has_label

    @property
    def primary_scales(self) -> tuple[tuple[float, ...], ...]:
        """The scales of the primary slots; empty if none of those is ordered."""
        scales = tuple(itertools.compress(self.scales, self.primary_slots))
        return scales if any(scales) else ()

    @property
    def cut_weights(self) -> Float[np.ndarray, "slots cuts"]:
        """The share of its scale that lies between each class and the next.

        It is 0 for a slot with no order, and for two classes, whose order has nothing to teach.
        """
        weights = np.zeros((len(self.classes), max(self.classes) - 1), np.float32)
        for row, scale in zip(weights, self.scales, strict=False):
            if len(scale) > 2:
                row[: len(scale) - 1] = np.diff(scale) / np.ptp(scale)
        return weights

    @property
    def max_entropy(self) -> Float[np.ndarray, " slots"]:
        """The highest entropy of each slot's votes, or on a scale their highest spread."""
        return np.log(np.where(self.cut_weights.any(-1), 2, self.classes))
