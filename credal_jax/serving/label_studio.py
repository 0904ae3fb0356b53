"""Label Studio's labelling interface: which field holds the text, and which choices to fill in."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, ParseError, fromstring

from credal_jax.data.names import as_text, class_key, column_key, listed
from credal_jax.data.queue_files import question_name
from credal_jax.data.table import BINARY, LABEL, Slot, Text, has_label
from credal_jax.errors import CredalError, printable
from credal_jax.serving.batching import Row
from credal_jax.serving.protocol import CHARACTERS

_REASONS = {
    "trust": "The label is very likely right.",
    "data": "The model lacks knowledge of items like this.",
    "review": "Annotators may disagree.",
    "abstain": "The model cannot judge this item.",
}
_FIELD = re.compile(r"\$(\w+(?:\.\w+|\[\d+\])*)")

# The answer to give in a `<Choices>`, for each slot and predicted class.
Answers = dict[tuple[str, str], str]


class Interface(NamedTuple):
    """What the model reads and answers in one interface. A tag is known by (name, toName).

    Attributes:
      templates: The text and, for pairs, the second text, each as `$text` or `$title: $text`.
      questions: The answers to give in each `<Choices>`.
      reason_box: The `<TextArea>` in which the action is explained, if there is one.
    """

    templates: tuple[str, ...]
    questions: dict[tuple[str, str], Answers]
    reason_box: tuple[str, str] | None

    @classmethod
    def parse(cls, xml: str, slots: Sequence[Slot], columns: Mapping[str, Any]) -> "Interface":
        """Reads an interface's XML, for a model with these slots and column options."""
        if "<!DOCTYPE" in xml:  # It could define entities that expand without bound.
            raise CredalError("The labelling interface may not have a DOCTYPE. Remove it.")
        try:
            view = fromstring(xml)
        except (ParseError, ValueError) as error:
            raise CredalError(f"The labelling interface is not valid XML: {error}.") from None
        shown = {  # Words around a single field are a caption, and no part of the text.
            tag.get("name", ""): f"${fields[0]}" if len(fields) == 1 else tag.attrib["value"]
            for tag in view.iter()
            if tag.tag in ("Text", "HyperText")
            and tag.get("valueType", "").lower() != "url"
            and (fields := _FIELD.findall(tag.get("value", "")))
        }
        tags = [x for x in view.iter("Choices") if x.get("perRegion") != "true"]
        if not (questions := _questions([x for x in tags if _names(x)[1] in shown], slots)):
            raise CredalError(
                "The labelling interface has no question that this model can answer. It needs a "
                '<Text value="$FIELD">, and a <Choices> for it that is named one of '
                f"{listed(slot.name for slot in slots)}. The classes of {slots[0].name} are "
                f"{listed(slots[0].classes)}."
            )
        fields = [f"${name}" for name in _FIELD.findall(" ".join(shown.values()))]
        if len(fields) > 100:  # Each could repeat a long text.
            raise CredalError("The labelling interface may show at most 100 fields.")
        second = [x for x in (f"${columns.get('text_pair')}", "$text_pair") if x in fields][:1]
        question = next(tag for tag in tags if _names(tag) in questions)
        targets = [shown.get(name.strip()) for name in question.get("toName", "").split(",")]
        # The field that the model was fitted on comes before those that the question is about.
        own = f"${columns.get('text')}"
        likely = [own] if own in (fields if second else shown.values()) else []
        about = list(dict.fromkeys(filter(None, targets)))
        likely += [x for x in (*about, *fields) if x in fields] if second else [" ".join(about)]
        first = [x for x in likely if x not in second][:1]
        boxes = (_names(tag) for tag in view.iter("TextArea") if tag.get("name") == "reason")
        return cls((*first, *second), questions, next(boxes, None))

    def text(self, data: Any) -> Text | None:
        """Returns a task's text or pair, or None if it has none or one that is too long."""
        first, second, *_ = *(_filled_in(template, data) for template in self.templates), ""
        if first is None or max(len(first), len(second or "")) > CHARACTERS:
            return None
        return (first, second) if second else first

    def prediction(self, row: Row) -> dict[str, Any]:
        """Returns a row as a pre-annotation. Its score is the chance that the label is right."""
        predicted = [(LABEL, row["label"])]
        predicted += [(name, concept["label"]) for name, concept in row["concepts"].items()]
        reason = f"{row['action']}: {_REASONS[row['action']]}"
        result = [
            _region(tag, "choices", {"choices": chosen}) | {"meta": {"text": [reason]}}
            for tag, answers in self.questions.items()
            if (chosen := [answers[key] for key in predicted if key in answers])
        ]
        if self.reason_box:
            result.append(_region(self.reason_box, "textarea", {"text": [reason]}))
        return {"result": result, "score": 1 - row["risk"], "model_version": row["model_id"]}


def _questions(tags: Sequence[Element], slots: Sequence[Slot]) -> dict[tuple[str, str], Answers]:
    """Matches tags to slots by name. Failing that, the label's is the one with all its classes."""
    by_name = {column_key(question_name(printable(slot.name))): slot for slot in slots}
    yes_no = {class_key(slot.name): slot.name for slot in slots if slot.classes == BINARY}
    questions: dict[tuple[str, str], Answers] = {}
    for tag in tags:
        if slot := by_name.get(column_key(tag.get("name", ""))):
            questions[_names(tag)] = _answers(tag, slot)
        elif tag.get("choice") == "multiple":  # A set of labels was fitted as yes/no concepts.
            options = _options(tag).items()
            questions[_names(tag)] = {(yes_no[k], BINARY[1]): x for k, x in options if k in yes_no}
    questions = {tag: answers for tag, answers in questions.items() if answers}
    if has_label(slots) and not any(slot == LABEL for x in questions.values() for slot, _ in x):
        rest = {_names(x): _answers(x, slots[0]) for x in tags if _names(x) not in questions}
        fitting = {tag: x for tag, x in rest.items() if len(x) == len(slots[0].classes)}
        if len(fitting) > 1:
            raise CredalError(
                f"The questions {listed(name for name, _ in fitting)} all offer the label's "
                f"classes. Name the right one {LABEL!r}."
            )
        questions = fitting | questions
    return questions


def _answers(tag: Element, slot: Slot) -> Answers:
    options = _options(tag)
    keys = {name: class_key(printable(name)) for name in slot.classes}
    return {(slot.name, name): options[key] for name, key in keys.items() if key in options}


def _options(tag: Element) -> dict[str, str]:
    """Returns each choice's answer, by its value and its alias. An alias is the answer, if any."""
    choices = [*tag.findall("Choice"), *tag.findall("View/Choice")]
    return {
        class_key(spelling): choice.get("alias") or choice.get("value", "")
        for attribute in ("value", "alias")
        for choice in choices
        if (spelling := choice.get(attribute))
    }


def _names(tag: Element) -> tuple[str, str]:
    return tag.get("name", ""), tag.get("toName", "").partition(",")[0].strip()


def _filled_in(template: str, data: Any) -> str | None:
    """Returns the text that annotators see, or None if the task has none of its fields."""
    pieces = _FIELD.split(template)
    values = [_field(data, name) for name in pieces[1::2]]
    pieces[1::2] = [(value or "")[: CHARACTERS + 1] for value in values]
    return None if set(values) == {None} else "".join(pieces)


def _field(data: Any, name: str) -> str | None:
    """Looks up a field such as `post.body` or `turns[0]`."""
    for key in [name] if isinstance(data, dict) and name in data else re.findall(r"\w+", name):
        data = {str(i): x for i, x in enumerate(data)} if isinstance(data, list) else data
        data = data.get(key) if isinstance(data, dict) else None
    return as_text(data) if isinstance(data, str | int | float) else None


def _region(tag: tuple[str, str], kind: str, value: dict[str, Any]) -> dict[str, Any]:
    return {"from_name": tag[0], "to_name": tag[1], "type": kind, "value": value}
