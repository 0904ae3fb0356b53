"""Reading a `config.json` as a `Backbone`. A setting that is left out has Transformers' default."""

import dataclasses
import functools
import json
from collections.abc import Callable
from typing import Any

from credal_jax.encoders import modernbert
from credal_jax.encoders.backbone import ACTIVATIONS, Backbone
from credal_jax.encoders.transformer import Transformer
from credal_jax.errors import CredalError

Settings = dict[str, Any]

# DistilBERT's names for BERT's settings.
_DISTILBERT_NAMES = {
    "vocab_size": "vocab_size",
    "dim": "hidden_size",
    "n_layers": "num_hidden_layers",
    "n_heads": "num_attention_heads",
    "hidden_dim": "intermediate_size",
    "max_position_embeddings": "max_position_embeddings",
    "activation": "hidden_act",
}


@functools.cache
def read_backbone(architecture: str, name: str, precision: str = "float32") -> Backbone:
    """Reads the text of a `config.json`, and refuses a model that no family would run correctly."""
    try:
        config = json.loads(architecture)
        if (family := config.get("model_type")) not in _FAMILIES:
            raise NotImplementedError(f"its model type is {family!r}")
        return _FAMILIES[family](config | {"precision": precision})
    except (ValueError, TypeError, AttributeError) as error:
        raise CredalError(f"The config.json of encoder {name} is damaged: {error!r}.") from error
    except NotImplementedError as error:
        raise CredalError(
            f"Encoder {name} is not supported: {error}. Choose one of the types "
            f"{', '.join(_FAMILIES)}, or give this encoder's output in a `features` column."
        ) from None


def _size(config: Settings, key: str, default: int) -> int:
    value = config.get(key, default)
    if type(value) is not int or value < 1:
        raise ValueError(f"{key} is {value!r}")
    return value


def _common_fields(config: Settings, activation: str) -> Settings:
    """Returns the fields of `Backbone` that all families name alike, with BERT's defaults."""
    width, heads = _size(config, "hidden_size", 768), _size(config, "num_attention_heads", 12)
    if width % heads:
        raise ValueError(f"{heads} heads do not divide a width of {width}")
    if activation not in ACTIVATIONS:
        raise NotImplementedError(f"its activation is {activation!r}")
    return {
        "vocabulary": _size(config, "vocab_size", 30522),
        "width": width,
        "layers": _size(config, "num_hidden_layers", 12),
        "heads": heads,
        "feed_forward": _size(config, "intermediate_size", 3072),
        "max_length": _size(config, "max_position_embeddings", 512),
        "activation": activation,
        "precision": config["precision"],
    }


def _bert(config: Settings, first_position: int = 0) -> Transformer:
    if config.get("position_embedding_type", "absolute") != "absolute":
        raise NotImplementedError("it uses relative positions")
    if config.get("is_decoder"):
        raise NotImplementedError("it is a decoder")
    fields = _common_fields(config, config.get("hidden_act", "gelu"))
    fields["max_length"] -= first_position
    return Transformer(
        **fields,
        epsilon=float(config.get("layer_norm_eps", 1e-12)),
        token_types=_size(config, "type_vocab_size", 2),
        first_position=first_position,
    )


def _distilbert(config: Settings) -> Transformer:
    """Reads DistilBERT, which has no token types and ignores settings left by its teacher."""
    own = {name: config[key] for key, name in _DISTILBERT_NAMES.items() if key in config}
    base = _bert({"num_hidden_layers": 6, "precision": config["precision"]} | own)
    return dataclasses.replace(base, layout="distilbert", token_types=0)


def _roberta(config: Settings) -> Transformer:
    """Reads RoBERTa or XLM-RoBERTa, whose positions start after the padding token's id."""
    defaults = {"vocab_size": 50265} if config["model_type"] == "roberta" else {}
    return _bert(defaults | config, config.get("pad_token_id", 1) + 1)


def _mpnet(config: Settings) -> Transformer:
    """Reads MPNet, which has no token types and a relative position bias in every layer."""
    base = _bert({"vocab_size": 30527} | config, first_position=2)
    buckets = _size(config, "relative_attention_num_buckets", 32)
    return dataclasses.replace(base, layout="mpnet", token_types=0, buckets=buckets)


def _modernbert(config: Settings) -> Backbone:
    """Reads ModernBERT's settings, as either Transformers 4 or Transformers 5 writes them."""
    defaults = {"vocab_size": 50368, "num_hidden_layers": 22, "intermediate_size": 1152}
    config = defaults | {"max_position_embeddings": 8192} | config
    fields = _common_fields(config, config.get("hidden_activation", "gelu"))
    every = _size(config, "global_attn_every_n_layers", 3)
    sliding = [kind == "sliding_attention" for kind in config.get("layer_types") or ()]
    sliding = sliding or [index % every > 0 for index in range(fields["layers"])]
    thetas = []
    for kind, key, default in (("full", "global", 160_000), ("sliding", "local", 10_000)):
        rope = (config.get("rope_parameters") or {}).get(f"{kind}_attention") or {}
        if config.get("rope_scaling") or rope.get("rope_type", "default") != "default":
            raise NotImplementedError("it scales its rotary positions")
        theta: Any = rope.get("rope_theta", config.get(f"{key}_rope_theta", default))
        thetas.append(float(theta))
    fields["layers"] = len(sliding)
    return modernbert.ModernBert(
        **fields,
        sliding=tuple(sliding),
        reach=_size(config, "local_attention", 128) // 2,
        thetas=tuple(thetas),
        epsilon=float(config.get("norm_eps", 1e-5)),
        norm_bias=bool(config.get("norm_bias")),
        attention_bias=bool(config.get("attention_bias")),
        feed_forward_bias=bool(config.get("mlp_bias")),
    )


# By Transformers' `model_type`.
_FAMILIES: dict[str, Callable[[Settings], Backbone]] = {
    "distilbert": _distilbert,
    "bert": _bert,
    "roberta": _roberta,
    "xlm-roberta": _roberta,
    "mpnet": _mpnet,
    "modernbert": _modernbert,
}
