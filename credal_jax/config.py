"""Every setting of a fit, and the two presets. Each field is also a flag of `credal-jax fit`."""

import dataclasses
import math
import numbers
from typing import Any

from credal_jax.errors import CredalError

DEFAULT_ENCODER = "distilbert/distilbert-base-uncased"
ENCODING = ("encoder", "max_length", "precision", "states")
# The settings that a fitted model can change, since they need no training.
DECIDING = (
    *("coverage", "per_class", "critical"),
    *("max_error", "max_missed", "max_review", "confidence"),
)


def _setting(default: Any, meaning: str, *allowed: Any, only: str | None = None) -> Any:
    """`allowed` is the choices of a word, or the least and the most of a number."""
    about = {"help": meaning, "allowed": allowed, "only": only}
    return dataclasses.field(default=default, metadata=about)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """What `fit` was told, with the rest filled in from its preset. It is `model.config`.

    Each field is a keyword of `fit`, and `credal-jax fit --help` says what it means. The defaults
    here are those of the `default` preset, so make one with `Config.of`.
    """

    preset: str = _setting("default", "Which model to fit.", "default", "paper")
    seed: int = _setting(0, "Decides initialisation, order and dropout.", 0, 2**31 - 1)
    encoder: str = _setting(DEFAULT_ENCODER, "A hub id or a folder.")
    max_length: int = _setting(256, "Texts are cut to this many tokens.", 8, 8192)
    precision: str = _setting("float32", "Of the encoder's products.", "float32", "bfloat16")
    states: str = _setting(
        "tokens", "What is kept of a text. Pooled needs less disk.", "tokens", "pooled"
    )
    bottleneck: str = _setting(
        "open", "Whether the label may also bypass the concepts.", "open", "strict"
    )

    coverage: float = _setting(0.9, "How often label_set should hold the label.", 0.01, 0.9999)
    per_class: bool = _setting(False, "Meet the coverage for each class, rare ones too.")
    critical: tuple[str, ...] = _setting((), "Classes of the label that must not be missed.")
    max_error: float = _setting(1.0, "The share of trusted items that may be wrong.", 1e-6, 1)
    max_missed: float = _setting(1.0, "The share of critical items that may slip by.", 1e-6, 1)
    max_review: float = _setting(1.0, "The share of all items that may be held back.", 1e-6, 1)
    confidence: float = _setting(0.95, "The level at which those three are met.", 0.5, 0.9999)

    epochs: int = _setting(10, "Passes over the training rows.", 1, 10**5)
    min_steps: int = _setting(400, "Small data gets more epochs, to reach this.", 0, 10**7)
    patience: int = _setting(0, "Stop after this many epochs with no gain; 0 never.", 0, 10**5)
    batch_size: int = _setting(32, "Items in a step, on average.", 1, 10**5)
    learning_rate: float = _setting(3e-3, "The peak of the schedule.", 0, math.inf)
    weight_decay: float = _setting(0.3, "AdamW's decay.", 0, math.inf)
    hidden: int = _setting(128, "The width of each head.", 1, 10**5)
    dropout: float = _setting(0.15, "Dropout inside each head.", 0, 0.95)
    members: int = _setting(2, "Networks averaged in each head.", 1, 64, only="default")
    feature_dropout: float = _setting(0.45, "Dropout on the features.", 0, 0.95, only="default")

    concept_weight: float = _setting(1.0, "Of the concepts' loss (lambda_c).", 0, math.inf)
    epistemic_weight: float = _setting(
        1.0, "Of the epistemic loss (lambda_e).", 0, math.inf, only="paper"
    )
    aleatoric_weight: float = _setting(1.0, "Of the aleatoric loss (lambda_a).", 0, math.inf)
    hard_labels: bool = _setting(False, "Train on the majority, not on the vote shares.")
    beta: float = _setting(0.001, "The weight of the Hausdorff KL.", 0, math.inf, only="paper")
    kl: str = _setting("exact", "The Hausdorff KL's form.", "exact", "box", only="paper")
    covariance: str = _setting("diagonal", "The ellipsoids'.", "diagonal", "full", only="paper")
    errors: str = _setting(
        "train", "Whose errors the epistemic head learns.", "train", "held_out", only="paper"
    )
    projection: str = _setting(
        "frozen", "Learned ones couple two groups.", "frozen", "none", "learned", only="paper"
    )
    decorrelation: float = _setting(
        0.0, "The weight of a loss that couples two groups (lambda_d).", 0, math.inf, only="paper"
    )

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _checked(field, getattr(self, field.name)))
        if self.max_missed < 1 and not self.critical:
            raise CredalError("--max_missed is about some classes. Name them with --critical.")

    @classmethod
    def of(cls, preset: str = "default", **settings: Any) -> "Config":
        """A preset with some of its settings changed."""
        fields = {field.name: field for field in dataclasses.fields(cls)}
        if unknown := settings.keys() - fields.keys():
            raise CredalError(
                f"Unknown setting {sorted(unknown)}. The settings are {list(fields)}."
            )
        config = cls(preset=preset, **_PRESETS.get(preset, {}) | settings)
        for name in settings:
            if (only := fields[name].metadata["only"]) not in (None, preset):
                raise CredalError(f"--{name} has a meaning only with --preset={only}.")
        if preset == "paper" and config.bottleneck != "strict":
            raise CredalError("--bottleneck: the paper's model is always strict.")
        return config


_PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "bottleneck": "strict",
        "epochs": 50,
        "min_steps": 0,
        "patience": 10,
        "learning_rate": 1e-3,
        "weight_decay": 0.01,
        "hidden": 256,
        "dropout": 0.1,
    }
}


def _checked(field: dataclasses.Field[Any], value: Any) -> Any:
    kind: Any = type(field.default)
    allowed = field.metadata["allowed"]
    if kind is tuple:
        parts = value.split(",") if isinstance(value, str) else value or ()
        return tuple(str(part).strip() for part in parts if str(part).strip())
    if kind is str:
        sound, wanted = not allowed or value in allowed, " or ".join(allowed)
    elif kind is bool:
        sound, wanted = value in (True, False), "True or False"
    else:
        number = isinstance(value, numbers.Integral if kind is int else numbers.Real)
        sound = number and math.isfinite(value) and allowed[0] <= value <= allowed[1]
        wanted = f"a {'whole ' * (kind is int)}number from {allowed[0]} to {allowed[1]}"
    if not sound:
        raise CredalError(f"--{field.name} must be {wanted}; got {value!r}.")
    return kind(value)
