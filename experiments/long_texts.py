"""A CEBaB review at a random place in 1,000 tokens of other text. The long texts are synthetic.

python -m experiments.long_texts --out=experiments/results/long_texts.json
"""

import dataclasses
import warnings
from pathlib import Path

import numpy as np
from absl import flags

import credal_jax as cj
from experiments.five_tasks.figures import chance_right
from experiments.five_tasks.samples import sample
from experiments.internals import features_of
from experiments.record import launch, write_result

ROWS = flags.DEFINE_integer("rows", 200, "Training rows.", lower_bound=20)
SCORED = flags.DEFINE_integer("scored", 200, "Validation rows to score.", lower_bound=1)
OUT = flags.DEFINE_string("out", None, "The result file.")

# Of the other text, which has about 1.2 tokens a word.
_WORDS = 830


def buried(table: cj.VoteTable, filler: list[str], generator: np.random.Generator) -> cj.VoteTable:
    texts = []
    for review in table.contents:
        others = generator.choice(filler, _WORDS // 2).tolist()
        others = others[: np.searchsorted(np.cumsum([len(x.split()) for x in others]), _WORDS)]
        others.insert(generator.integers(len(others) + 1), review)
        texts.append(" ".join(others))
    return dataclasses.replace(table, texts=texts)


def main() -> None:
    warnings.simplefilter("ignore", cj.CredalWarning)
    (train, scored), generator = sample("cebab", ROWS.value, 0), np.random.default_rng(0)
    scored, results = scored.take(np.arange(SCORED.value)), {}
    filler = list(cj.load_benchmark("banking77").split("train").contents)
    long = buried(train, filler[::2], generator), buried(scored, filler[1::2], generator)
    for name, (fitted, new) in {"alone": (train, scored), "buried": long}.items():
        features_of(model := cj.fit(fitted), new)
        results[name] = chance_right(model.predict(new).labels, new).mean()
        print(name, results[name])
    if OUT.value:
        write_result(Path(OUT.value), {"accuracy": results})


if __name__ == "__main__":
    launch(main)
