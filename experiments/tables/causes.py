"""The tables of `docs/results/causes.md`."""

from collections.abc import Mapping

from experiments.tables.cells import TableRows, Tables, cell, result_of

_RIGHT = {
    "right_clear": "Clear: `trust`",
    "right_ambiguous": "Ambiguous: `review`",
    "right_unseen": "Unseen: `data`",
    "right_mean": "Mean",
}
_TWO_REQUESTS = _RIGHT | {
    "auroc_clear": "AUROC against clear",
    "auroc_ambiguous": "against ambiguous",
    "familiar_unfamiliar": "False alarms",
}
_UNSEEN = {
    "auroc_familiar": "AUROC",
    "unseen_unfamiliar": "Unseen: `data` or `abstain`",
    "unseen_reviewed": "Unseen: `review`",
    "familiar_unfamiliar": "False alarms",
}
_BOUNDS = {
    "reviews": "Synthetic reviews",
    "linear": "Synthetic features that decide the shares",
    "hidden_noise": "Synthetic features, with hidden noise",
}
_POOLS = {
    "banking77": "BANKING77",
    "banking77_half": "BANKING77, from half the intents",
}


def _methods(task: str, columns: Mapping[str, str], *only: str, digits: int = 3) -> TableRows:
    yield "Epistemic score", *columns.values()
    for name, figures in result_of(f"causes_{task}")["methods"].items():
        if name in only or not only:
            title = name.replace("default", "`default`")
            yield title, *(f"{figures[key]['value']:.{digits}f}" for key in columns)


def _bounds() -> TableRows:
    yield "90% bounds", "Coverage", "By seed", "`evaluate`'s estimate", "Mean width"
    data = result_of("causes_bounds")["data"]
    for name, title in _BOUNDS.items():
        seeds = ", ".join(f"{x:.2f}" for x in data[name]["coverage"]["by_seed"])
        keys = "coverage", "estimated", "width"
        first, *others = (f"{data[name][key]['value']:.3f}" for key in keys)
        yield title, first, seeds, *others


def _queue() -> TableRows:
    result = result_of("causes_queue")
    last = f"{result['steps'][-1]:,}"
    yield (
        "Pool",
        "Policy",
        f"Accuracy at {last}",
        "Lead over random",
        f"Labels to match {last} random",
    )
    for pool, curves in result["curves"].items():
        for policy, curve in curves.items():
            needed = result["labels_to_match"][pool][policy]
            others = cell(result["gains"][pool][policy]), f"{needed:.0f}" if needed else "never"
            yield (
                _POOLS[pool],
                policy,
                cell(curve[-1]),
                *(("", "") if policy == "random" else others),
            )


TABLES: Tables = {
    "two_requests": lambda: _methods("two_requests", _TWO_REQUESTS),
    "unseen_intents": lambda: _methods("unseen_intents", _UNSEEN),
    "bounds": _bounds,
    "queue": _queue,
}
