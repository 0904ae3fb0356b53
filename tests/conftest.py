import json
import re
import string

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers.implementations import BertWordPieceTokenizer

import credal_jax as cj
from credal_jax.data.synthetic import synthetic_reviews
from tests.support import SMALL, synthetic_rows


@pytest.fixture(params=["eager", "jit"])
def variant(request):
    """Runs a function of arrays op by op, or compiled."""
    if request.param == "jit":
        return jax.jit
    return jax.disable_jit()


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """A DistilBERT with random weights, which knows the words of the synthetic reviews."""
    folder = tmp_path_factory.mktemp("encoder")
    texts = " ".join(row["text"].lower() for row in synthetic_reviews({"train": 300}))
    pieces = [*string.ascii_lowercase, *string.digits]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", ".", *pieces, *(f"##{p}" for p in pieces)]
    words = list(dict.fromkeys(words + sorted(set(re.findall("[a-z]+", texts)))))
    BertWordPieceTokenizer({w: i for i, w in enumerate(words)}).save(str(folder / "tokenizer.json"))
    config = {"model_type": "distilbert", "vocab_size": len(words), "dim": 32, "n_layers": 2}
    config |= {"n_heads": 2, "hidden_dim": 32, "max_position_embeddings": 300, "activation": "gelu"}
    (folder / "config.json").write_text(json.dumps(config))

    generator = np.random.default_rng(0)
    tensors = {
        "embeddings.word_embeddings.weight": generator.normal(size=(len(words), 32)),
        "embeddings.position_embeddings.weight": generator.normal(size=(300, 32)) / 5,
    }
    dense, norms = [], ["embeddings.LayerNorm"]
    for layer in ("transformer.layer.0", "transformer.layer.1"):
        dense += [f"{layer}.attention.{part}_lin" for part in ("q", "k", "v", "out")]
        dense += [f"{layer}.ffn.lin1", f"{layer}.ffn.lin2"]
        norms += [f"{layer}.sa_layer_norm", f"{layer}.output_layer_norm"]
    tensors |= {f"{name}.weight": generator.normal(size=(32, 32)) / 10 for name in dense}
    tensors |= {f"{name}.weight": np.ones(32) for name in norms}
    tensors |= {f"{name}.bias": np.zeros(32) for name in dense + norms}
    save_file({n: x.astype(np.float32) for n, x in tensors.items()}, folder / "model.safetensors")
    return str(folder)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CREDAL_JAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def table():
    return cj.read_votes(synthetic_rows(), classes={"label": ["z", "a", "m"]})


@pytest.fixture(scope="session")
def default_model(table):
    return cj.fit(table, **SMALL)


@pytest.fixture(scope="session")
def paper_model(table):
    return cj.fit(table, "paper", projection="none", **SMALL)


@pytest.fixture(params=["default_model", "paper_model"])
def model(request):
    return request.getfixturevalue(request.param)
