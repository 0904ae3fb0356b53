"""The tables of `docs/results/small-data.md`, and the README's."""

from collections.abc import Iterator
from typing import Any

from experiments.tables.cells import TableRows, Tables, result_of

_TASKS = {
    "banking77": "BANKING77",
    "cebab": "CEBaB",
    "goemotions": "GoEmotions",
    "politeness": "Politeness",
    "hatexplain": "HateXplain",
    "dices": "DICES",
}


def _runs(*results: str) -> Iterator[tuple[str, Any]]:
    for result in results:
        for task, sizes in result_of(result)["tasks"].items():
            for size, figures in sizes.items():
                yield _TASKS[task] + f", {int(size):,}" * (task != "dices"), figures


def _five_tasks() -> TableRows:
    yield (
        "Task and training rows",
        "Accuracy",
        "Logistic regression",
        "Trusted",
        "Errors among them",
    )
    for title, x in _runs("five_tasks"):
        accuracies = (f"{x[key]:.3f}" for key in ("accuracy", "logistic_regression"))
        yield title, *accuracies, f"{x['trust']:.0%}", f"{x['trusted_errors']:.0%}"


def _actions() -> TableRows:
    yield (
        "",
        "`data`",
        "`review`",
        "`abstain`",
        "Trusted, of the best cut's",
        "Mended errors that asked for data",
    )
    for title, x in _runs("five_tasks"):
        keys = "data", "review", "abstain", "of_best_cut", "mended"
        yield title, *(f"{x[key]:.0%}" if key in x else "" for key in keys)


def _reducible() -> TableRows:
    yield "", "Disagreement", "`reducible`", "Measured", "Measured, by fifths of `reducible`"
    for title, x in _runs("five_tasks", "dices"):
        if x["disagreement"]:
            means = (f"{x[key]:.3f}" for key in ("disagreement", "reducible", "measured"))
            yield title, *means, ", ".join(f"{y:.2f}" for y in x["measured_by_fifths"])


def _intents() -> TableRows:
    result = result_of("intents")
    yield "BANKING77 test", "`default`", "Published"
    for shots, published in {"5": "0.799", "10": "0.845"}.items():
        ours = f"{result['few_shot'][shots]:.3f}"
        yield f"Accuracy with {shots} examples of each intent", ours, f"{published} (SetFit)"
    for share, published in {"0.25": "0.770", "0.75": "0.865"}.items():
        ours = f"{result['open'][share]['value']:.3f}"
        yield (
            f"Macro-F1 with {float(share):.0%} of the intents known",
            ours,
            f"{published} (TEXTOIR's best)",
        )


def _long_texts() -> TableRows:
    yield "", "The review alone", "In 1,000 tokens of other text"
    yield "Accuracy", *(f"{x:.3f}" for x in result_of("long_texts")["accuracy"].values())


TABLES: Tables = {
    "five_tasks": _five_tasks,
    "five_tasks_actions": _actions,
    "reducible": _reducible,
    "intents": _intents,
    "long_texts": _long_texts,
}
