"""What more votes on chosen items gain. Of an item's 100, 3 are shown and 50 are held back.

python -m experiments.more_votes --split=test --out=experiments/results/more_votes.json
"""

import dataclasses
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from jaxtyping import Int
from scipy import stats

import credal_jax as cj
from credal_jax.cli.flags import SETTINGS, parse
from credal_jax.data.given import as_table
from credal_jax.data.table import group_draws, leading
from experiments import plots
from experiments.chaosnli import PARTS, chaos_rows
from experiments.record import curve_over_seeds, gains, launch, write_result

DATA = flags.DEFINE_string("data", None, "A file with many votes on each item. Default: ChaosNLI.")
SPLIT = flags.DEFINE_enum("split", "validation", ["validation", "test"], "Which half to review.")
SEEDS = flags.DEFINE_integer("seeds", 5, "Each draws the votes anew.", lower_bound=1)
BOUGHT = flags.DEFINE_integer("bought", 10, "More votes on each chosen item.", lower_bound=1)
SET = flags.DEFINE_multi_string("set", [], "A setting of fit, as NAME=VALUE.")
OUT = flags.DEFINE_string("out", None, "The result file. Its plot goes beside it.")

Votes = Int[np.ndarray, "items classes"]

_SHOWN, _HELD_BACK = 3, 50
_SHARES = (0, 0.1, 0.2, 0.3, 0.5)


def _chaos() -> cj.VoteTable:
    rows = [
        {
            "text": row["example"]["premise"],
            "text_pair": row["example"]["hypothesis"],
            "group": row["example"]["premise"],
            "label": row["label_counter"],
        }
        for part in PARTS
        for row in chaos_rows(part)
    ]
    return cj.read_votes(rows)


def _with_votes(table: cj.VoteTable, votes: Votes) -> cj.VoteTable:
    return dataclasses.replace(table, votes=votes[:, None].astype(np.float32))


def _one_seed(table: cj.VoteTable, seed: int, settings: Any) -> dict[str, list[float]]:
    generator, left, draws = np.random.default_rng(seed), table.votes[:, 0].astype(int), []
    for count in (_HELD_BACK, _SHOWN, BOUGHT.value):
        draws.append(np.array([generator.multivariate_hypergeometric(x, count) for x in left]))
        left = left - draws[-1]
    reviewed = (group_draws(table.groups, "half") < 0.5) == (SPLIT.value == "test")
    model = cj.fit(_with_votes(table, draws[1]).take(~reviewed), seed=seed, **settings)
    truth, shown, bought = (votes[reviewed] for votes in draws)
    items, luck = _with_votes(table.take(reviewed), shown), generator.random(len(shown))
    most = int(max(_SHARES) * len(items))
    orders = {
        "queue": model.select(items, "review", most).positions,
        "queue, votes hidden": model.select(
            _with_votes(items, 0 * shown), "review", most
        ).positions,
        "split votes": np.lexsort((luck, -stats.entropy(shown, axis=-1).round(6))),
        "risk": np.argsort(-model.predict(items).risk),
        "random": np.argsort(luck),
    }

    def agreement(chosen: np.ndarray) -> float:
        """A tie among the votes so far is broken by chance."""
        top = leading(shown + bought * np.isin(np.arange(len(shown)), chosen)[:, None])
        return float(np.mean((top & leading(truth)).sum(-1) / top.sum(-1)))

    return {
        name: [agreement(order[: int(share * len(items))]) for share in _SHARES]
        for name, order in orders.items()
    }


def main() -> None:
    warnings.simplefilter("ignore", cj.CredalWarning)
    settings = parse(set(SETTINGS) - {"seed"}, [f"--{setting}" for setting in SET.value])[1]
    table = as_table(DATA.value) if DATA.value else _chaos()
    if table.votes[:, 0].sum(-1).min() < (needed := _HELD_BACK + _SHOWN + BOUGHT.value):
        raise cj.CredalError(f"Every item needs {needed} votes.")
    features = table.features if table.texts is None else cj.embed(table.texts)
    table = dataclasses.replace(
        table,
        texts=None,
        features=features,
        splits=[""] * len(table),
        slots=table.slots[:1],
        exact=table.exact[:, :1],
    )
    seeds = [_one_seed(table, seed, settings) for seed in range(SEEDS.value)]
    runs = {name: [run[name] for run in seeds] for name in seeds[0]}
    curves, leads = {name: curve_over_seeds(own) for name, own in runs.items()}, gains(runs)
    for name, lead in leads.items():
        print(f"{name:22}{lead}")
    if OUT.value:
        write_result(Path(OUT.value), {"steps": _SHARES, "curves": curves, "gains": leads})
        labels = "share of the items given more votes", "majority agrees with the 50"
        plots.curves({"": curves}, _SHARES, labels, Path(OUT.value).with_suffix(".png"))


if __name__ == "__main__":
    launch(main)
