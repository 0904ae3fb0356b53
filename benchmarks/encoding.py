"""`embed` on new texts, beside PyTorch, ONNX Runtime and a large matrix product.

python -m benchmarks.encoding --out=FILE.json
"""

import functools
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import transformers
from absl import flags

import credal_jax as cj
from benchmarks import timing
from benchmarks.peers import encoders as peers
from credal_jax.config import DEFAULT_ENCODER
from credal_jax.data.given import as_table
from credal_jax.encoders.encoder import Encoder
from credal_jax.encoders.transformer import Transformer
from experiments.record import launch

DATA = flags.DEFINE_list("data", "cebab", "Benchmarks or files, whose texts are pooled.")
TEXTS = flags.DEFINE_integer("texts", 512, "How many to draw, at most.")
ENCODER = flags.DEFINE_string("encoder", DEFAULT_ENCODER, "A hub id or a folder.")
PRECISION = flags.DEFINE_enum("precision", "float32", ["float32", "bfloat16"], "Of both sides.")
STATES = flags.DEFINE_enum("states", "tokens", ["tokens", "pooled"], "What both sides keep.")
SORTED = flags.DEFINE_list("sorted_batches", "32", "The batch sizes of the sorted rivals.")
SIDE = flags.DEFINE_integer("side", 4096, "The size of the large matrix product.")

Way = Callable[[list[str]], np.ndarray]


def ways_to_encode(encoder: Encoder, cache: Path) -> dict[str, Way]:
    spec, settings = encoder.spec, {"precision": PRECISION.value, "states": STATES.value}
    tokenizer = transformers.AutoTokenizer.from_pretrained(ENCODER.value)
    layer = spec.layer if spec.states == "tokens" else None

    def ours(texts: list[str]) -> np.ndarray:
        shutil.rmtree(cache / "features-v1", ignore_errors=True)
        return cj.embed(texts, ENCODER.value, "mean", **settings)

    def padded(forward: peers.Forward, batch: int, sort: bool) -> Way:
        return lambda texts: peers.encode(forward, tokenizer, texts, spec.max_length, batch, sort)

    pytorch = peers.in_pytorch(ENCODER.value, layer, spec.precision)
    runtimes = {"PyTorch": pytorch}
    if spec.precision == "float32" and (onnx := peers.in_onnx_runtime(ENCODER.value, layer)):
        runtimes["ONNX Runtime"] = onnx
    ways = {"ours": ours, "PyTorch, 32": padded(pytorch, 32, False)}
    for name, forward in runtimes.items():
        ways |= {f"{name}, sorted, {n}": padded(forward, int(n), True) for n in SORTED.value}
    return ways


def measure(ways: dict[str, Way], encoder: Encoder, texts: list[str]) -> dict[str, Any]:
    vectors: dict[str, np.ndarray] = {}

    def run(name: str, some: list[str]) -> None:
        vectors[name] = ways[name](some)

    rivals = {name: functools.partial(run, name, texts) for name in ways}
    # Ours compiles for each shape that the texts need, so it warms up on all of them.
    short = {name: functools.partial(run, name, texts[:64]) for name in ways if name != "ours"}
    a = jnp.ones((SIDE.value, SIDE.value), PRECISION.value)
    timings = timing.race(
        {**rivals, "product": lambda: jnp.matmul(a, a, precision="highest")}, short
    )
    shape = encoder.network[0]
    assert isinstance(shape, Transformer)
    lengths = np.array([len(text.ids) for text in encoder.tokenize(texts)])
    for_each_token = 8 * shape.width**2 + 4 * shape.width * (shape.feed_forward + lengths)
    expected = vectors["PyTorch, 32"]
    return {
        "texts": len(texts),
        "operations": float(shape.layers * (for_each_token * lengths).sum()),
        "product_operations": 2.0 * SIDE.value**3,
        "relative_error": np.linalg.norm(vectors["ours"] - expected) / np.linalg.norm(expected),
        "timings": timings,
    }


def main() -> None:
    timing.compile_afresh()
    texts = sorted({text for name in DATA.value for text in as_table(name, votes=False).contents})
    drawn = np.random.default_rng(0).permutation(len(texts))[: TEXTS.value]
    with timing.empty_cache() as cache:
        config = cj.Config(encoder=ENCODER.value, precision=PRECISION.value, states=STATES.value)
        encoder = Encoder.of(config)
        timing.report(measure(ways_to_encode(encoder, cache), encoder, [texts[i] for i in drawn]))


if __name__ == "__main__":
    launch(main)
