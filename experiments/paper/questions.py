"""Loads questions with known shares of their answers: MAQA*, AmbigQA* and ProtoQA."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from credal_jax.data.benchmarks import (
    expecting_its_schema,
    from_hub,
    json_lines,
    local_file,
)
from credal_jax.data.names import listed
from credal_jax.errors import CredalError

QUESTION_SETS = ("maqa", "ambigqa", "protoqa")


class Question(NamedTuple):
    """Each answer is its aliases, the usual one first. An answer's share may be 0."""

    text: str
    answers: tuple[tuple[str, ...], ...]
    shares: tuple[float, ...]


def load_questions(name: str) -> list[Question]:
    """Returns the questions that have counts, each once, with their likeliest answers first."""
    if name not in QUESTION_SETS:
        raise CredalError(f"There are no questions {name!r}. Choose from {listed(QUESTION_SETS)}.")
    with expecting_its_schema(name):
        found = _protoqa() if name == "protoqa" else _starred(name)
        return list({q.text.casefold(): q for q in found if q.shares}.values())


def _question(
    text: str, answers: Iterable[Sequence[str]], counts: Sequence[int | float]
) -> Question:
    total = sum(counts)
    ranked = sorted(zip(answers, counts, strict=True), key=lambda x: -x[1]) if total > 0 else []
    return Question(text, tuple(tuple(a) for a, _ in ranked), tuple(n / total for _, n in ranked))


def _starred(name: str) -> list[Question]:
    filename = f"{name}_star.jsonl"
    path = local_file(name, filename)
    rows = json_lines(path) if path else from_hub(f"ttomov/{name}_star", filename)["train"]
    return [
        _question(
            # The original wording asks for all answers at once, and the rephrased one for any.
            row.get("rephrased_question") or row["question"],
            [[aliases] if isinstance(aliases, str) else aliases for aliases in row["answers"]],
            row.get("counts") or row["probabilities"],
        )
        for row in rows
    ]


def _protoqa() -> list[Question]:
    paths = [local_file("protoqa", f"dev.{part}.jsonl") for part in ("scraped", "crowdsourced")]
    if not any(paths):
        raise CredalError(
            "ProtoQA's files are not there. Put dev.scraped.jsonl and dev.crowdsourced.jsonl from "
            "github.com/iesl/protoqa-data into a folder, and name it in CREDAL_JAX_DATA."
        )
    return [_surveyed(row) for path in paths if path for row in json_lines(path)]


def _surveyed(row: Mapping[str, Any]) -> Question:
    said, clusters = row["answers"]["raw"], row["answers"]["clusters"].values()
    return _question(
        row["question"]["normalized"],
        [sorted(cluster["answers"], key=lambda a: -said.get(a, 0)) for cluster in clusters],
        [cluster["count"] for cluster in clusters],
    )
