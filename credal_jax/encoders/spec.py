"""The settings that decide a text's features."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class EncoderSpec:
    """A saved model records these. A field's default is right for models saved without that field.

    Attributes:
      max_length: The most tokens in one window, special tokens included.
      layer: After how many layers the token states are read.
      prefix: What is put before each text.
      pair_pooling: How each text of a pair is pooled alone, for the heads to compare; or empty.
      architecture: If the layers above `layer` are fine-tuned, the text of `config.json`. They are
        then not run here, and the model holds the weights.
      pooling: Whether the pooled vector is the `"mean"` of the tokens or the first one, `"cls"`.
      truncation_side: Whether a text that is too long is cut on the `"right"` or the `"left"`.
      max_tokens: How many tokens of a text are read, in several windows; or 0 for one window.
      sentence_encoder: A second encoder on the same tokenizer, which gives the pooled vectors.
    """

    name: str
    revision: str
    digest: str
    max_length: int
    layer: int
    width: int
    precision: str
    states: str
    prefix: str = ""
    pair_pooling: str = ""
    architecture: str = ""
    pooling: str = "mean"
    truncation_side: str = "right"
    max_tokens: int = 0
    sentence_encoder: "EncoderSpec | None" = None

    def __post_init__(self) -> None:
        if isinstance(stored := self.sentence_encoder, dict):  # As a saved model's JSON has it.
            object.__setattr__(self, "sentence_encoder", EncoderSpec(**stored))
