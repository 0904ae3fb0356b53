"""Every setting of a fit, and the presets' defaults. Each is also a flag of `credal-jax fit`."""

import dataclasses
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from credal_jax.errors import CredalError

DEFAULT_ENCODER = "distilbert/distilbert-base-uncased"
# It shares the default encoder's vocabulary, so one tokenizer serves both.
SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
ENCODING = ("encoder", "max_length", "prefix", "precision", "states")
ERROR_TARGETS = ("max_error", "max_missed", "max_review")
# The settings that a fitted model can change, since they need no training.
DECIDING = (
    *("coverage", "per_class", "critical", "tolerance"),
    *(*ERROR_TARGETS, "confidence"),
    *("max_risk", "bound_coverage", "unfamiliar_share", "ambiguous_above"),
)


class PresetDefaults(NamedTuple):
    """A preset's own defaults, and those of them that cannot be changed."""

    defaults: Mapping[str, Any] = {}
    fixed: tuple[str, ...] = ()


# This table is here, and not with the presets, so that `--help` need not load JAX.
PRESETS = {
    "default": PresetDefaults(),
    "paper": PresetDefaults(
        {
            "bottleneck": "strict",
            "max_risk": 1.0,
            "epochs": 50,
            "min_steps": 0,
            "patience": 10,
            "learning_rate": 1e-3,
            "weight_decay": 0.01,
            "hidden": 256,
            "dropout": 0.1,
        },
        fixed=("bottleneck",),
    ),
    "tuned": PresetDefaults(
        {
            "encoder": SENTENCE_ENCODER,
            "states": "tokens",
            "epochs": 4,
            "min_steps": 100,
            "learning_rate": 0.0,
            "weight_decay": 0.01,
            "dropout": 0.1,
            "feature_dropout": 0.1,
        },
        fixed=("states",),
    ),
    "external": PresetDefaults(),
}
# The presets with attention heads and calibrated bounds.
_ATTENDING = "default or tuned or external"


def _setting(default: Any, meaning: str, *allowed: Any, only: str | None = None) -> Any:
    """`allowed` is the choices of a word, or the least and the most of a number."""
    kind = float if default is None else type(default)
    about = {"help": meaning, "type": kind, "allowed": allowed, "only": only}
    return dataclasses.field(default=default, metadata=about)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The settings of a fit, with its preset's defaults filled in. It is `model.config`.

    Each field is a keyword of `fit`, and `credal-jax fit --help` says what it means. The defaults
    here are those of the `default` preset, so make one with `Config.of`.
    """

    preset: str = _setting("default", "The method to train.", *PRESETS)
    seed: int = _setting(0, "Random seed for initialisation, shuffling and dropout.", 0, 2**31 - 1)
    encoder: str = _setting(DEFAULT_ENCODER, "Hub id or folder of one encoder for all heads.")
    max_length: int = _setting(
        256,
        "Cut each text to this many tokens. If not given, a text is read whole, up to 8,192 "
        "tokens, in windows of this size or of a sentence encoder's own; tuned reads one window.",
        8,
        8192,
    )
    prefix: str = _setting("", "Put before each text, as 'query: ' for e5. If not given, its own.")
    tune_layers: int = _setting(
        0, "How many of the top layers to fine-tune; 0 is all.", 0, 1000, only="tuned"
    )
    precision: str = _setting(
        "float32", "Precision of the encoder's matrix products.", "float32", "bfloat16"
    )
    states: str = _setting(
        "tokens",
        "Encoder states to cache and train on; pooled needs less disk.",
        "tokens",
        "pooled",
    )
    bottleneck: str = _setting(
        "open", "Whether the label may also bypass the concepts.", "open", "strict"
    )
    ordered: tuple[str, ...] = _setting(
        (), "The label or concepts whose classes have an order; alone, the label."
    )

    coverage: float = _setting(0.9, "Target coverage of the conformal label_set.", 0.01, 0.9999)
    per_class: bool = _setting(False, "Meet that coverage within each class.")
    critical: tuple[str, ...] = _setting((), "Classes of the label that must not be missed.")
    tolerance: float = _setting(
        0.0, "How far off on an ordered scale still counts as right.", 0, math.inf
    )
    max_risk: float = _setting(
        0.2, "Highest risk of a trusted item; 1 is no limit. An error target replaces 0.2.", 0, 1
    )
    max_error: float = _setting(1.0, "Highest error rate among trusted items.", 1e-6, 1)
    max_missed: float = _setting(1.0, "Highest miss rate of the critical classes.", 1e-6, 1)
    max_review: float = _setting(1.0, "Highest share of items that are not trusted.", 1e-6, 1)
    confidence: float = _setting(
        0.95, "Confidence level of max_error, max_missed and max_review.", 0.5, 0.9999
    )
    bound_coverage: float = _setting(
        0.9,
        "How often lower and upper should hold the annotators' true share.",
        0.5,
        0.99,
        only=_ATTENDING,
    )
    unfamiliar_share: float = _setting(
        0.1,
        "Share of familiar held-out rows whose epistemic counts as high.",
        0.001,
        0.5,
        only=_ATTENDING,
    )
    ambiguous_above: float | None = _setting(
        None,
        "Trust no item whose expected vote entropy or spread, in nats, is above this.",
        0,
        math.inf,
        only=_ATTENDING,
    )

    epochs: int = _setting(10, "Passes over the training rows.", 1, 10**5)
    min_steps: int = _setting(400, "Fewest optimiser steps; small data gets more epochs.", 0, 10**7)
    patience: int = _setting(0, "Early stopping patience in epochs; 0 turns it off.", 0, 10**5)
    batch_size: int = _setting(32, "Mean number of items in a batch.", 1, 10**5)
    learning_rate: float = _setting(
        3e-3,
        "Peak of the warm-up and cosine schedule. For tuned, the encoder's; 0 sets it by its size.",
        0,
        math.inf,
    )
    weight_decay: float = _setting(0.3, "AdamW's weight decay.", 0, math.inf)
    hidden: int = _setting(128, "Hidden width of each head.", 1, 10**5)
    dropout: float = _setting(0.15, "Dropout rate inside each head.", 0, 0.95)
    members: int = _setting(
        2, "Ensemble size of each head; on small data, twice this.", 1, 64, only=_ATTENDING
    )
    feature_dropout: float = _setting(
        0.45, "Dropout rate on the encoder's states.", 0, 0.95, only=_ATTENDING
    )

    concept_weight: float = _setting(1.0, "Weight of the concept loss (lambda_c).", 0, math.inf)
    epistemic_weight: float = _setting(
        1.0, "Weight of the epistemic loss (lambda_e).", 0, math.inf, only="paper"
    )
    aleatoric_weight: float = _setting(1.0, "Weight of the aleatoric loss (lambda_a).", 0, math.inf)
    hard_labels: bool = _setting(False, "Train on the majority, not on the vote shares.")
    annotator_weights: bool = _setting(False, "Discount the votes of careless annotators.")
    beta: float = _setting(0.001, "Weight of the Hausdorff KL term.", 0, math.inf, only="paper")
    kl: str = _setting("exact", "How the Hausdorff KL is computed.", "exact", "box", only="paper")
    covariance: str = _setting(
        "diagonal",
        "Covariance structure of each credal ellipsoid.",
        "diagonal",
        "full",
        only="paper",
    )
    errors: str = _setting(
        "train", "Rows whose errors train the epistemic head.", "train", "held_out", only="paper"
    )
    projection: str = _setting(
        "frozen",
        "Input projection of each head; learned ones couple two groups.",
        "frozen",
        "none",
        "learned",
        only="paper",
    )
    decorrelation: float = _setting(
        0.0,
        "Weight of the decorrelation loss (lambda_d), which couples two groups.",
        0,
        math.inf,
        only="paper",
    )

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _checked(field, getattr(self, field.name)))
        if self.max_missed < 1 and not self.critical:
            raise CredalError("--max_missed is about some classes. Name them with --critical.")

    @classmethod
    def of(cls, preset: str = "default", **settings: Any) -> "Config":
        """Returns a preset's configuration, with some of its settings changed."""
        if not isinstance(preset, str):
            raise CredalError(
                "The second argument is the preset's name, and not labels. Give features and "
                'labels together, as in fit({"features": X, "label": y}).'
            )
        defaults: Any = PRESETS.get(preset, PresetDefaults()).defaults
        return cls(preset=preset, **defaults)._changed(settings)

    def _changed(self, settings: Mapping[str, Any]) -> "Config":
        """Returns a copy with these settings. Refuses one that the preset does not have."""
        fields = {field.name: field for field in dataclasses.fields(self)}
        if unknown := settings.keys() - fields.keys():
            raise CredalError(
                f"Unknown setting {sorted(unknown)}. The settings are {list(fields)}."
            )
        config, preset = dataclasses.replace(self, **settings), self.preset
        for name in settings:
            if (only := fields[name].metadata["only"]) and preset not in only.split(" or "):
                raise CredalError(f"--{name} has a meaning only with --preset={only}.")
            if name in PRESETS[preset].fixed and getattr(config, name) != getattr(self, name):
                raise CredalError(
                    f"--{name} is always {getattr(self, name)} with --preset={preset}."
                )
        return config

    @property
    def changes(self) -> dict[str, Any]:
        """The settings that differ from the preset's defaults."""
        defaults = vars(Config.of(self.preset))
        return {name: x for name, x in vars(self).items() if x != defaults[name]}

    @property
    def risk_cap(self) -> float:
        """The `max_risk` in force. A target on errors or on reviews replaces only its default."""
        replaced = min(self.max_error, self.max_review) < 1 and self.max_risk == Config.max_risk
        return 1.0 if replaced else self.max_risk


def _checked(field: dataclasses.Field[Any], value: Any) -> Any:
    kind, allowed = field.metadata["type"], field.metadata["allowed"]
    if value is None and field.default is None:
        return None
    if field.name == "ordered" and str(value).casefold() in ("true", "false"):
        return ("label",) if str(value).casefold() == "true" else ()
    if kind is tuple:
        if isinstance(value, str) or not isinstance(value, Iterable):
            value = () if value is None else str(value).split(",")
        return tuple(str(part).strip() for part in value if str(part).strip())
    if kind is str:
        sound, wanted = (
            not allowed or (isinstance(value, str) and value in allowed),
            " or ".join(allowed),
        )
    elif kind is bool:
        sound, wanted = value in (True, False), "True or False"
    else:
        number = isinstance(value, numbers.Integral if kind is int else numbers.Real)
        sound = number and math.isfinite(value) and allowed[0] <= value <= allowed[1]
        wanted = (
            f"{'a whole number' if kind is int else 'a number'} from {allowed[0]} to {allowed[1]}"
        )
    if not sound:
        raise CredalError(f"--{field.name} must be {wanted}; got {value!r}.")
    return kind(value)
