"""The loop of a support team: `monitor` on BANKING77 and politeness, weeks of `update`, `explain`.

python -m experiments.operating --part=monitor --split=test --out=FILE.json
"""

import collections
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

import credal_jax as cj
from credal_jax.encoders.features import Indices
from experiments.causes.tasks import Intents
from experiments.five_tasks.samples import sample
from experiments.internals import features_of
from experiments.record import launch, over_seeds, write_result

PART = flags.DEFINE_enum("part", None, ["monitor", "domain", "weeks", "explain"], "", required=True)
SPLIT = flags.DEFINE_enum("split", "validation", ["validation", "test"], "Choose on validation.")
SEEDS = flags.DEFINE_integer("seeds", 3, "Each has its own known intents.", lower_bound=1)
DRAWS = flags.DEFINE_integer("draws", 10, "Batches to monitor for each seed.", lower_bound=1)
OUT = flags.DEFINE_string("out", None, "The result file.")

_KNOWN, _NEW, _BATCH, _TRAINING_ROWS = 30, 6, 600, 900


class Team:
    """Knows 30 intents. Its traffic is every scored or validation message that it has not used."""

    def __init__(self, data: Intents, seed: int) -> None:
        self.data, self.generator = data, np.random.default_rng(seed)
        self.order = self.generator.permutation(np.unique(data.intents))
        # The test split is balanced and the training split is not, so one pool serves both ends.
        pool = np.isin(data.parts, ("train", "validation", "scored"))
        self.pool = self.generator.permutation(np.flatnonzero(pool))
        self.rows = self.labelled(self.take(self.order[:_KNOWN], _TRAINING_ROWS))
        self.model = cj.fit(self.rows, seed=seed, max_error=0.05)

    def take(self, intents: Any, count: int, use_up: bool = True) -> Indices:
        own = self.pool[np.isin(self.data.intents[self.pool], intents)]
        chosen = self.generator.permutation(own)[:count]
        self.pool = self.pool[~np.isin(self.pool, chosen)] if use_up else self.pool
        return chosen

    def texts(self, rows: Indices) -> list[str]:
        return [self.data.table.contents[row] for row in rows.tolist()]

    def labelled(self, rows: Indices) -> list[dict[str, Any]]:
        pairs = zip(self.texts(rows), self.data.intents[rows].tolist(), strict=True)
        return [{"text": text, "label": label} for text, label in pairs]


def monitor(team: Team) -> dict[str, float]:
    found = collections.defaultdict[str, list[float]](list)
    for _ in range(DRAWS.value):
        new = team.generator.choice(team.order[_KNOWN:], _NEW, replace=False)
        familiar = team.take(team.order[:_KNOWN], _BATCH, False)
        seen = team.model.monitor(team.texts(familiar))
        found["false_alarms"].append(seen.drifted)
        found["invented_topics"].append(len(seen.topics))
        copies = team.generator.choice(familiar[:200], _BATCH)
        found["false_alarms_with_copies"].append(team.model.monitor(team.texts(copies)).drifted)
        tenth = np.r_[familiar[60:], team.take(new, 60, False)]
        found["alarms"].append(team.model.monitor(team.texts(tenth)).drifted)
        rows = np.r_[familiar[120:], *(team.take([name], 20, False) for name in new)]
        led: dict[str, float] = {}
        for topic in team.model.monitor(team.texts(rows)).topics:
            ((name, count),) = collections.Counter(team.data.intents[rows[topic.ids]]).most_common(
                1
            )
            if name in new:
                led.setdefault(name, count / topic.size)
        found["intents_found"].append(len(led))
        found["purity"] += led.values()
    return {name: float(np.mean(values)) for name, values in found.items()}


def weeks(team: Team) -> dict[str, float]:
    """Two intents arrive each week. The team labels the new topics, and 200 random messages."""
    found, first = {}, team.model
    intent_of = dict(zip(team.data.table.contents, team.data.intents.tolist(), strict=True))
    data: list[Any] = [cj.read_votes(team.rows)]
    for week in range(1, 5):
        rows = team.take(team.order[: _KNOWN + 2 * week], _BATCH)
        for name, model in {"updated": team.model, "never updated": first}.items():
            predicted = model.predict(team.texts(rows))
            trusted, wrong = (
                predicted.action == "trust",
                predicted.labels != team.data.intents[rows],
            )
            found[f"{week}, {name}: trusted"] = trusted.mean()
            found[f"{week}, {name}: errors"] = wrong[trusted].sum() / max(trusted.sum(), 1)
        seen = team.model.monitor(team.texts(rows))
        found[f"{week}: alarm"], found[f"{week}: topics"] = seen.drifted, len(seen.topics)
        sampled = seen.sample(200)
        queued = {text for topic in seen.topics for text in team.texts(rows[topic.ids])}
        queued -= {row["text"] for row in sampled}
        answers = [
            [{"text": text, "queued_for": "data"} for text in sorted(queued)],
            [{name: row[name] for name in ("text", "split", "queued_for")} for row in sampled],
        ]
        data += [
            cj.read_votes([x | {"label": intent_of[x["text"]]} for x in own])
            for own in answers
            if own
        ]
        team.model = team.model.update(data)
    return {name: float(value) for name, value in found.items()}


def domain(seed: int) -> dict[str, float]:
    """A model of Wikipedia's requests monitors more of those, and Stack Exchange's."""
    train, home = sample("politeness", 2000, seed)
    away = cj.load_benchmark("politeness:domain=stack_exchange").split(SPLIT.value)
    model, generator, found = cj.fit(train, seed=seed), np.random.default_rng(seed), {}
    for name, table in {
        "Wikipedia": home,
        "Stack Exchange": away.take(np.arange(len(away))[:800]),
    }.items():
        features_of(model, table)
        runs = [
            model.monitor(table.take(generator.permutation(len(table))[:_BATCH])) for _ in range(10)
        ]
        found[f"{name}: alarms"] = np.mean([seen.drifted for seen in runs])
        found[f"{name}: shift"] = np.mean([seen.tests[-1].now for seen in runs])
    return {name: float(value) for name, value in found.items()}


def explain(seed: int) -> dict[str, float]:
    """Returns how far the label's probability falls without the top three words, or any three."""
    generator, found = np.random.default_rng(seed), {}
    for task in ("banking77", "cebab"):
        train, scored = sample(task, 300, seed)
        model, falls = cj.fit(train, seed=seed), []
        texts = [text for text in scored.contents if 8 <= len(text.split()) <= 20]
        for text in generator.choice(texts, 25, replace=False).tolist():
            explained = model.explain(text)
            words, label = [word for word, _ in explained.words], explained.row["label"]
            deleted: list[Any] = [
                words[:3],
                *(generator.choice(words, 3, replace=False) for _ in range(3)),
            ]
            rows = model.predict(
                [re.sub(rf"(?i)\b({'|'.join(map(re.escape, x))})\b", "", text) for x in deleted]
            )
            fall = [explained.row["probabilities"][label] - x["probabilities"][label] for x in rows]
            falls.append((fall[0], np.mean(fall[1:])))
        found[f"{task}: top"], found[f"{task}: random"] = np.mean(falls, 0).tolist()
    return found


def main() -> None:
    warnings.simplefilter("ignore", cj.CredalWarning)
    seeds = np.arange(SEEDS.value) + 1 if SPLIT.value == "test" else 100 * np.arange(SEEDS.value)
    if PART.value in ("domain", "explain"):
        runs = [(domain if PART.value == "domain" else explain)(int(seed)) for seed in seeds]
    else:
        data, runs = Intents.of(SPLIT.value), []
        for seed in seeds.tolist():
            features_of((team := Team(data, seed)).model, data.table.take(team.pool))
            runs.append({"monitor": monitor, "weeks": weeks}[PART.value](team))
    results = {name: over_seeds(run[name] for run in runs) for name in runs[0]}
    for name, figure in results.items():
        print(f"{name:32}{figure}")
    if OUT.value:
        write_result(Path(OUT.value), {"figures": results})


if __name__ == "__main__":
    launch(main)
