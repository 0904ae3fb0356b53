"""A configuration and a data set's slots, as heads and a routing table."""

import dataclasses
from collections.abc import Sequence

import flax.linen as nn
import numpy as np
from jaxtyping import Bool, PyTree

from credal_jax import heads
from credal_jax.config import Config
from credal_jax.data.table import Slot, has_label
from credal_jax.heads.signals import real_classes
from credal_jax.routing import RoutingTable, Stage

GROUPS = ("mean", "epistemic", "aleatoric")

Variables = dict[str, PyTree]

_STRUCTURAL = (
    *("preset", "bottleneck", "hidden", "dropout", "members", "feature_dropout"),
    *("hard_labels", "kl", "covariance", "projection"),
)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The structure of a model. It is hashable, so compiled functions take it as static."""

    config: Config
    classes: tuple[int, ...]
    has_label: bool

    @classmethod
    def of(cls, config: Config, slots: Sequence[Slot]) -> "Recipe":
        return cls(config, tuple(len(slot.classes) for slot in slots), has_label(slots))

    @property
    def structure(self) -> "Recipe":
        """Without the settings that shape no computation, so that fits share compiled code."""
        kept = {name: getattr(self.config, name) for name in _STRUCTURAL}
        coupled = float(self.config.decorrelation > 0)
        return dataclasses.replace(self, config=Config(decorrelation=coupled, **kept))

    @property
    def paper(self) -> bool:
        return self.config.preset == "paper"

    @property
    def real(self) -> Bool[np.ndarray, "slots classes"]:
        return real_classes(self.classes)

    @property
    def has_bottleneck(self) -> bool:
        return self.has_label and len(self.classes) > 1

    @property
    def strict(self) -> bool:
        return self.has_bottleneck and self.config.bottleneck == "strict"

    @property
    def is_concept(self) -> Bool[np.ndarray, " slots"]:
        return np.arange(len(self.classes)) >= self.has_label

    @property
    def has_ellipsoid(self) -> Bool[np.ndarray, " slots"]:
        return self.is_concept | (not self.strict)

    @property
    def headline(self) -> Bool[np.ndarray, " slots"]:
        """The slots that a row's top-level fields are about: the label, or else every concept."""
        return self.is_concept != self.has_label

    @property
    def networks(self) -> dict[str, nn.Module]:
        """The heads that gradient steps train."""
        config, classes, bottleneck = self.config, self.classes, self.has_bottleneck
        if self.paper:
            pooled = classes, config.hidden, config.dropout, config.projection, config.seed
            return {
                "mean": heads.PooledMean(*pooled, bottleneck=bottleneck),
                "epistemic": heads.PooledEpistemic(*pooled, full=config.covariance == "full"),
                "aleatoric": heads.PooledAleatoric(*pooled),
            }
        shared = classes, config.hidden, config.members, config.dropout, config.feature_dropout
        return {
            "mean": heads.AttentionMean(*shared, bottleneck=bottleneck, strict=self.strict),
            "aleatoric": heads.AttentionAleatoric(*shared),
        }

    @property
    def routing(self) -> RoutingTable:
        """Every group and calibrator reads the features too, and which slots have votes."""
        mean = Stage(("mean",), ("votes",), {"likelihood": "mean"})
        if self.paper:
            # Where no votes can supervise the aleatoric head, the mean's entropy stands in.
            groups = (mean, *self._paper_stages(), Stage(("stand_in",), ("mean",)))
        else:
            aleatoric = Stage(("aleatoric",), ("entropy", "votes"), {"ambiguity": "aleatoric"})
            groups = (mean, aleatoric, Stage(("epistemic",), ("mean", "aleatoric", "votes")))
        opinions = ("mean",) if self.paper else ("mean", "aleatoric")
        return RoutingTable(
            (
                *groups,
                Stage(("label_set",), ("mean", "calibration_votes")),
                Stage(("risk",), (*opinions, "calibration_votes")),
                Stage(("action",), (*GROUPS, "calibration_votes")),
            )
        )

    def _paper_stages(self) -> tuple[Stage, ...]:
        both = ("epistemic", "aleatoric")
        coupling = {
            "decorrelation": self.config.decorrelation > 0,
            "orthogonality": self.config.projection == "learned",
        }
        if any(coupling.values()):
            routes = {name: both for name, used in coupling.items() if used}
            own = {"epistemic": ("epistemic",), "aleatoric": ("aleatoric",)}
            return (Stage(both, ("mean", "votes", "entropy"), own | routes),)
        return (
            Stage(("aleatoric",), ("entropy",), {"aleatoric": "aleatoric"}),
            Stage(("epistemic",), ("mean", "votes"), {"epistemic": "epistemic"}),
        )
