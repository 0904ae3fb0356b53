"""Scores Parquet files on a Ray cluster: python score_with_ray.py MODEL ITEMS OUT WORKERS.

Each item needs an `id`, since the rows come back in any order. Every worker must see the three
paths. Set RAY_ADDRESS to use a running cluster; otherwise Ray starts one on this machine.
"""

import sys

import pyarrow as pa
import ray

import credal_jax as cj

FIELDS = ("id", "label", "probabilities", "action", "risk", "epistemic", "aleatoric")


class Scorer:
    def __init__(self, folder):  # Each worker loads the model once.
        self.model = cj.load(folder)

    def __call__(self, items):
        rows = self.model.predict(items)
        return pa.Table.from_pylist([{name: row[name] for name in FIELDS} for row in rows])


model, source, target, workers = sys.argv[1:]
ray.init(include_dashboard=False)
ray.data.read_parquet(source).map_batches(
    Scorer,
    fn_constructor_args=[model],
    compute=ray.data.ActorPoolStrategy(size=int(workers)),
    batch_size=1024,
    batch_format="pyarrow",
).write_parquet(target)
