"""`credal-jax demo`: the whole job on synthetic reviews."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

import credal_jax as cj
from credal_jax.data.synthetic import shuffled_splits, synthetic_reviews, unfamiliar_texts
from credal_jax.decisions.policy import ACTIONS
from credal_jax.encoders.features import Indices
from credal_jax.evaluation.metrics import spearman
from credal_jax.evaluation.result import TITLES
from credal_jax.model.storage import check_target
from credal_jax.report.page import check_report_target

_SIZES = {"train": 800, "validation": 500, "test": 300}
# The figures that are shown, with a remark on any that may look wrong.
_SHOWN = {
    "accuracy": "",
    "majority_baseline": "",
    "concept_accuracy": "",
    "auroc_risk": "",
    "label_set_coverage": "The target is 0.9 on average. So few calibration rows move it by 0.05.",
    "rho_epistemic_aleatoric": "It should be near 0: the two scores measure different things.",
    "rho_aleatoric_entropy": "Five votes make H noisy. The next line uses the truth behind them.",
}
# A review is clear if the entropy of its true probabilities is below this, in nats.
_CLEAR_BELOW = 0.35


def run(
    out: str | None = None,
    overwrite: bool = False,
    report: str = "credal-jax-demo.html",
    **settings: Any,
) -> None:
    """Fits and evaluates a model, shows which action each known cause gets, and writes a report."""
    check_report_target(report, overwrite)
    if out:
        check_target(Path(out), overwrite)
    print(
        f"These {sum(_SIZES.values())} restaurant reviews are synthetic. They come from templates, "
        "with five simulated votes\nfrom known probabilities. The encoder is real. The figures "
        "show the product, and are no benchmark.\n",
        flush=True,
    )
    data = cj.read_votes(shuffled_splits(synthetic_reviews(_SIZES)))
    model = cj.fit(data, **settings)
    test = data.split("test")
    result = model.evaluate(test, resamples=100)
    predictions = model.predict(test)
    print(f"On {len(test)} synthetic test reviews, with 95% intervals (H is the votes' entropy):")
    for name, remark in _SHOWN.items():
        print(f"  {TITLES[name]:42}{result[name]}" + f"\n      {remark}" * bool(remark))
    truth = stats.entropy([row["true_probabilities"] for row in test.meta], axis=1)
    print(f"  {'rho(aleatoric, the true entropy)':42}{spearman(predictions.aleatoric, truth):.3f}")

    with warnings.catch_warnings(action="ignore", category=cj.CredalWarning):  # Of drift.
        unseen = model.predict(unfamiliar_texts())
    clear = truth < _CLEAR_BELOW
    _show_causes(
        {
            "clear": (predictions, np.flatnonzero(clear)),
            "ambiguous": (predictions, np.flatnonzero(~clear)),
            "unseen topic": (unseen, np.arange(len(unseen))),
        }
    )
    print(
        "\ntrust: accept it. data: the model lacks knowledge, so label more like it.\n"
        "review: annotators would disagree, so ask a person. abstain: both."
    )
    if out:
        model.save(out, overwrite=overwrite)
        print(f"Saved the model to {out}.")
    print("Next, with your own votes: credal-jax fit FILE --out=MODEL")
    print("For files to try that on: credal-jax example --out=FOLDER")
    cj.write_report(
        result, report, title="A model of synthetic restaurant reviews", overwrite=overwrite
    )
    print(f"Open the report: {Path(report).absolute()}")


def _show_causes(causes: dict[str, tuple[cj.Predictions, Indices]]) -> None:
    """Prints the actions that each known cause gets, and an example of each action."""
    print(f"\n  {'The true cause':16}{'items':>5}" + "".join(f"{a:>9}" for a in ACTIONS))
    examples, largest = {}, dict[str, float]()
    for cause, (predictions, rows) in causes.items():
        shares = [float(np.mean(predictions.action[rows] == action)) for action in ACTIONS]
        print(f"  {cause:16}{len(rows):5}" + "".join(f"{share:9.0%}" for share in shares))
        for action, share in zip(ACTIONS, shares, strict=True):
            if share > largest.get(action, 0):  # From the cause that gets this action most.
                item, largest[action] = int(rows[predictions.action[rows] == action][0]), share
                examples[action] = predictions[item], predictions.items.contents[item]
    print(f"\n  {'action':9}{'label':10}{'epistemic':>9}{'aleatoric':>11}{'risk':>6}  text")
    for row, text in (examples[action] for action in ACTIONS if action in examples):
        scores = f"{row.epistemic:9.2f}{row.aleatoric:11.2f}{row.risk:6.2f}"
        print(f"  {row.action:9}{row.label:10}{scores}  {text}")
