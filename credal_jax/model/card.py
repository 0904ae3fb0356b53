"""The model card of a hub repository, and merging it with what a person has written there."""

import hashlib
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import credal_jax
from credal_jax.errors import warn
from credal_jax.model.contents import Contents
from credal_jax.model.description import facts, hub_encoder

if TYPE_CHECKING:
    from credal_jax.evaluation.result import Evaluation

_LIMITS = (
    "Label sets, `risk` and stated error rates hold for items like its calibration items.",
    "A new topic with the same classes may pass unnoticed.",
    "It predicts how its own annotators would vote, with their biases.",
)
_FIGURES = (
    *("accuracy", "majority_baseline", "macro_f1", "mean_absolute_error", "concept_accuracy"),
    *("trusted_share", "trusted_error", "label_set_coverage", "auroc_risk"),
    "rho_aleatoric_entropy",
)
# The part of a card that a push wrote. Its opening comment has a digest, which shows any edit.
_OPENING, _CLOSING = "<!-- Written by credal_jax", "<!-- End of what credal_jax wrote -->"
_GENERATED = re.compile(rf"{_OPENING} \w+ -->\n((?:(?!{_OPENING}).)*?)\n{_CLOSING}", re.DOTALL)


def model_card(
    contents: Contents, repo_id: str, evaluation: "Evaluation | None", existing: str
) -> str:
    """Returns a repository's README, given the one that it has now.

    Only the part that an earlier push wrote is replaced, and only if no one has edited it. All
    other text stays, and so does the metadata, such as the licence.
    """
    from huggingface_hub import RepoCard

    card = RepoCard(existing if existing.lstrip().startswith("---") else f"---\n\n---\n{existing}")
    section = _marked(_description(contents, repo_id, evaluation))
    unedited = [part[0] for part in _GENERATED.finditer(card.text) if part[0] == _marked(part[1])]
    if unedited:
        text = card.text.replace(unedited[-1], section)
    else:
        text = f"{card.text.strip()}\n\n{section}\n".lstrip()
        if card.data.get("library_name") == "credal_jax":
            warn(
                f"The card of {repo_id} may have been edited, so its text is kept, and this "
                "model's is added below it. Delete what describes the earlier model."
            )
    card.data["library_name"] = "credal_jax"
    card.data["base_model"] = hub_encoder(contents) or card.data.get("base_model")
    card.data["tags"] = card.data.get("tags") or ["uncertainty-quantification", "jax"]
    if contents.encoder:
        card.data["pipeline_tag"] = card.data.get("pipeline_tag") or "text-classification"
    return f"---\n{card.data.to_yaml()}\n---\n{text}"


def _marked(text: str) -> str:
    return f"{_OPENING} {hashlib.sha256(text.encode()).hexdigest()[:12]} -->\n{text}\n{_CLOSING}"


def _description(contents: Contents, repo_id: str, evaluation: "Evaluation | None") -> str:
    from credal_jax.evaluation.result import TITLES

    takes_texts = contents.encoder and not contents.preset.wraps_a_model
    figures, cautions = "It was not evaluated on a test set for this card.", [*contents.notes]
    if evaluation:
        known = {name: x for name in _FIGURES if (x := evaluation.figures.get(name)) and x.n}
        figures = f"On {evaluation.items:,} items ({evaluation.split}), with 95% intervals:\n\n"
        figures += _table((TITLES[name], str(figure)) for name, figure in known.items())
        cautions += filter(None, (evaluation._warning, *evaluation._details.cautions))
    cautions += map(str, contents.policy.promises)
    return "\n\n".join(
        [
            f"# {_escaped(repo_id)}",
            "A classifier that says why it is unsure: for lack of knowledge (`epistemic`), or "
            f"because an item is ambiguous (`aleatoric`). This is model `{contents.id}`, and it "
            f"needs credal_jax {credal_jax.__version__} or later.",
            f'```python\nimport credal_jax as cj\n\nmodel = cj.load("hf://{repo_id}")\n'
            f"""print(model.predict({'["Your text."]' if takes_texts else "rows"}))\n```""",
            "## The model",
            _table(facts(contents)),
            "## Evaluation",
            figures,
            "## Limits",
            _bullets([*map(_escaped, dict.fromkeys(cautions)), *_LIMITS]),
            "## What the files reveal",
            _bullets(_disclosures(contents)),
        ]
    )


def _disclosures(contents: Contents) -> list[str]:
    """Lists what a reader of the files can learn about the training data."""
    ids = "They hold the training items' ids, as the data spelled them."
    return [
        "The files hold no training text as such, but they are not anonymous.",
        ids if contents.indexed_ids else "They hold none of the training items' ids.",
        "They hold a hash of each training and calibration item. Anyone who has an item, or can "
        "guess it, can check whether it was used.",
        "They can hold a vector for each of those items, which tells roughly what the item is "
        "about. Trained weights may also retain details of the data.",
        "They hold the calibration items' scores and voting outcomes, the names of the classes, "
        "and the names of the data's columns.",
    ]


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _table(rows: Iterable[tuple[str, str]]) -> str:
    lines = (f"| {_escaped(name)} | {_escaped(value)} |" for name, value in rows)
    return "\n".join(["| | |", "|---|---|", *lines])


def _escaped(text: str) -> str:
    """Keeps a class's name from being read as Markdown or HTML."""
    return re.sub(r"([\\`*\[\]<>|$&~]|\b_|_\b)", r"\\\1", " ".join(text.split()))
