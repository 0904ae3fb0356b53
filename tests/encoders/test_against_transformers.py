import json
import os

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from tokenizers import Tokenizer, models, processors

import credal_jax as cj
from credal_jax.encoders.running import pack
from credal_jax.encoders.source import locate
from tests.support import opened

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
]

TEXTS = [
    "Great pasta, but we waited an hour.",
    "Déjà vu: 5/5!",
    ("It rains.", "The street is wet."),
    "",
    "🍝🍝",
]


@pytest.fixture(scope="module")
def oracle():
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    import transformers

    def hidden_states(name, texts):
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        network = transformers.AutoModel.from_pretrained(name, dtype=torch.float32).eval()
        for text in texts:
            inputs = tokenizer(*([text] if isinstance(text, str) else text), return_tensors="pt")
            with torch.no_grad():
                yield [
                    x[0].numpy() for x in network(**inputs, output_hidden_states=True).hidden_states
                ]

    return hidden_states


# Those that are too large for every run join with CREDAL_JAX_ALL_ENCODERS=1.
REAL = ["distilbert/distilbert-base-uncased", "sentence-transformers/all-MiniLM-L6-v2"]
LARGE = [
    "google-bert/bert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "answerdotai/ModernBERT-base",
]
# Longer than ModernBERT's window, and than the farthest of MPNet's distances.
LONG = " ".join(f"The soup was {n}!" for n in range(30))


@pytest.mark.parametrize(
    "name", REAL + (LARGE if os.environ.get("CREDAL_JAX_ALL_ENCODERS") else [])
)
def test_every_layer_matches_on_real_weights(oracle, name):
    tokens = check_layers(oracle, name)
    assert [t.flags for t in tokens[:4]] == [(), (), (), ("empty",)]


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("Roberta", {"max_position_embeddings": 514, "type_vocab_size": 2}),
        ("MPNet", {"max_position_embeddings": 514}),
        ("ModernBert", {"local_attention": 16, "global_attn_every_n_layers": 2, "pad_token_id": 0}),
    ],
)
def test_every_layer_matches_on_random_weights(oracle, family, settings, tiny_encoder, tmp_path):
    import torch
    import transformers

    words = Tokenizer.from_file(f"{tiny_encoder}/tokenizer.json")
    words.model = models.WordPiece({w: i + 2 for w, i in words.get_vocab().items()})
    words.post_processor = processors.BertProcessing(("[SEP]", 5), ("[CLS]", 4))
    bare = json.loads(words.to_str()) | {"added_tokens": []}
    (tmp_path / "tokenizer.json").write_text(json.dumps(bare))
    inputs = ["input_ids", "token_type_ids"] if family == "Roberta" else ["input_ids"]
    named = {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": inputs}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(named))
    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
    config = getattr(transformers, f"{family}Config")(intermediate_size=8, **sizes, **settings)
    network = getattr(transformers, f"{family}ForMaskedLM")(config)
    torch.manual_seed(0)
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    network.save_pretrained(tmp_path)
    check_layers(oracle, str(tmp_path))


def check_layers(oracle, name):
    source, texts = locate(name), [*TEXTS, LONG]
    backbone, tokens = source.backbone(), opened(name, max_length=512).tokenize(texts)
    assert 130 < len(tokens[-1].ids) < 400
    rows, places = next(pack(tokens))
    assert len(places) == len(texts)

    def layer_by_layer(weights):
        states = [backbone.apply(weights, rows, stop=0)]
        for start in range(backbone.layers):
            states.append(backbone.apply(weights, rows, states[-1], start=start, stop=start + 1))
        return states

    ours = jax.device_get(jax.jit(layer_by_layer)(backbone.load(source.weight_files(), name)))
    expected = list(oracle(name, texts))
    for text, row, span in places:
        for mine, theirs in zip(ours, expected[text], strict=True):
            assert np.abs(mine[row, span] - theirs).max() <= 1e-4 * np.abs(theirs).max()
    return tokens


def test_a_sharded_prefixed_half_precision_folder_with_an_old_tokenizer(oracle, tmp_path):
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "great", "pasta", "##s"]
    (tmp_path / "vocab.txt").write_text("\n".join(words))
    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 8,
    }
    config = transformers.BertConfig(vocab_size=len(words), initializer_range=0.3, **sizes)
    transformers.BertForSequenceClassification(config).bfloat16().save_pretrained(
        tmp_path, max_shard_size="10KB"
    )
    assert (tmp_path / "model.safetensors.index.json").exists()
    (states,) = oracle(tmp_path, ["Great pastas"])
    assert_allclose(cj.embed(["Great pastas"], str(tmp_path))[0], states[-1].mean(0), atol=1e-4)
    assert_allclose(cj.embed(["Great pastas"], str(tmp_path), "cls")[0], states[-1][0], atol=1e-4)
