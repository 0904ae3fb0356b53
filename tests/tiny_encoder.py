import json
import re
import string

import numpy as np
from safetensors.numpy import save_file
from tokenizers.implementations import BertWordPieceTokenizer

from credal_jax.data.synthetic import synthetic_reviews


def write_encoder(folder, width=32, positions=300):
    """A DistilBERT with random weights, which knows the words of the synthetic reviews."""
    folder.mkdir(exist_ok=True)
    texts = " ".join(row["text"].lower() for row in synthetic_reviews({"train": 300}))
    pieces = [*string.ascii_lowercase, *string.digits]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", ".", *pieces, *(f"##{p}" for p in pieces)]
    words = list(dict.fromkeys(words + sorted(set(re.findall("[a-z]+", texts)))))
    BertWordPieceTokenizer({w: i for i, w in enumerate(words)}).save(str(folder / "tokenizer.json"))
    config = {"model_type": "distilbert", "vocab_size": len(words), "dim": width, "n_layers": 2}
    config |= {
        "n_heads": 2,
        "hidden_dim": width,
        "max_position_embeddings": positions,
        "activation": "gelu",
    }
    (folder / "config.json").write_text(json.dumps(config))

    generator = np.random.default_rng(0)
    tensors = {
        "embeddings.word_embeddings.weight": generator.normal(size=(len(words), width)),
        "embeddings.position_embeddings.weight": generator.normal(size=(positions, width)) / 5,
    }
    dense, norms = [], ["embeddings.LayerNorm"]
    for layer in ("transformer.layer.0", "transformer.layer.1"):
        dense += [f"{layer}.attention.{part}_lin" for part in ("q", "k", "v", "out")]
        dense += [f"{layer}.ffn.lin1", f"{layer}.ffn.lin2"]
        norms += [f"{layer}.sa_layer_norm", f"{layer}.output_layer_norm"]
    tensors |= {f"{name}.weight": generator.normal(size=(width, width)) / 10 for name in dense}
    tensors |= {f"{name}.weight": np.ones(width) for name in norms}
    tensors |= {f"{name}.bias": np.zeros(width) for name in dense + norms}
    save_file({n: x.astype(np.float32) for n, x in tensors.items()}, folder / "model.safetensors")
    return str(folder)
