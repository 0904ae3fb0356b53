"""A model and its ONNX exports: texts a second beside DistilBERT, and what 8 bits cost.

python -m benchmarks.throughput --out=FILE.json
"""

import functools
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import transformers
from absl import flags

import credal_jax as cj
from benchmarks import timing
from benchmarks.peers import encoders as peers
from benchmarks.peers.classifiers import classifiers
from credal_jax.config import DEFAULT_ENCODER
from credal_jax.data.given import as_table
from credal_jax.decisions.policy import ACTIONS
from credal_jax.export.folder import write_export
from credal_jax.export.onnx_model import calibrated_in_8_bits, run_sorted
from experiments.record import launch

MODEL = flags.DEFINE_string("model", None, "A saved model. By default one is fitted on --data.")
DATA = flags.DEFINE_string("data", "banking77", "A benchmark, or a file with test rows.")
TEXTS = flags.DEFINE_integer("texts", 400, "How many of the test texts are timed.")
RIVAL = flags.DEFINE_string("rival", DEFAULT_ENCODER, "The rival classifier's encoder.")
SORTED = flags.DEFINE_list("sorted_batches", "8,32", "The batch sizes of the rivals.")

_HEADLINE = ("accuracy", "trusted_share", "trusted_error", "auroc_risk", "label_set_coverage")

Outputs = dict[str, np.ndarray]
Runner = Callable[[Sequence[str]], Outputs]


def exported(model: cj.Model, folder: Path, bits: int) -> Runner:
    write_export(model, folder, "onnx", bits)
    options, encoder = onnxruntime.SessionOptions(), model._contents.encoder
    assert encoder
    # Idle threads that spin would slow the rival whose turn is next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    return lambda texts: run_sorted(session, encoder.tokenize(texts))


def as_rows(model: cj.Model, outputs: Outputs) -> list[dict[str, Any]]:
    """Returns the fields that the headline figures read."""
    rows = []
    for item, action in enumerate(outputs["action"]):
        slots = zip(model.slots, outputs["labels"][item], strict=True)
        (_, label), *concepts = ((slot.name, {"label": slot.classes[k]}) for slot, k in slots)
        inside = np.array(model.slots[0].classes)[outputs["label_set"][item]].tolist()
        row = label | {"concepts": dict(concepts), "label_set": inside, "action": ACTIONS[action]}
        rows.append(row | {n: float(outputs[n][item]) for n in ("epistemic", "aleatoric", "risk")})
    return rows


def quality(model: cj.Model, exports: dict[str, Runner], table: cj.VoteTable) -> dict[str, Any]:
    own = [row.to_dict() for row in model.predict(table)]
    found = {name: as_rows(model, run(table.contents)) for name, run in exports.items()}
    results = {}
    for name, rows in ({"predict": own} | found).items():
        figures, pairs = cj.evaluate(rows, table, resamples=0), list(zip(rows, own, strict=True))
        results[name] = {figure: figures[figure].value for figure in _HEADLINE}
        for field in ("label", "action"):
            results[name][f"same_{field}"] = np.mean([a[field] == b[field] for a, b in pairs])
        for field in ("epistemic", "aleatoric", "risk"):
            results[name][f"most_moved_{field}"] = max(abs(a[field] - b[field]) for a, b in pairs)
    return results


def speed(model: cj.Model, exports: dict[str, Runner], texts: list[str]) -> dict[str, Any]:
    ways: dict[str, Callable[[], Any]] = {"predict": lambda: model.predict(texts)}
    ways |= {name: functools.partial(run, texts) for name, run in exports.items()}
    tokenizer, short = transformers.AutoTokenizer.from_pretrained(RIVAL.value), {}
    for runtime, forward in classifiers(RIVAL.value, len(model.slots[0].classes)).items():
        for batch in map(int, SORTED.value):
            run = functools.partial(peers.encode, forward, tokenizer)
            name, settings = f"{runtime}, sorted, {batch}", (model.config.max_length, batch, True)
            ways[name] = functools.partial(run, texts, *settings)
            short[name] = functools.partial(run, texts[:64], *settings)
    return timing.race(ways, short)


def main() -> None:
    warnings.simplefilter("ignore", cj.CredalWarning)
    table = as_table(DATA.value)
    scored = table.split("test")
    fitted = cj.load(MODEL.value) if MODEL.value else cj.fit(table)
    drawn = np.random.default_rng(0).permutation(len(scored))[: TEXTS.value]
    with timing.empty_cache() as folder:
        fitted.save(folder / "model")
        model = cj.load(folder / "model")
        exports = {
            "export, 32 bits": exported(model, folder / "32", 32),
            "export, 8 bits": exported(calibrated_in_8_bits(model, table), folder / "8", 8),
        }
        texts = [scored.contents[i] for i in drawn]
        timings = speed(model, exports, texts)
        rates = {name: len(texts) / own.seconds for name, own in timings.items()}
        results = {"preset": model.config.preset, "encoder": model.config.encoder}
        figures = {"quality": quality(model, exports, scored)}
        timing.report(results | {"timings": timings, "texts_per_second": rates} | figures)


if __name__ == "__main__":
    launch(main)
