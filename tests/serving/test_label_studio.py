"""Reading labelling interfaces. The routes are in test_server.py."""

import pytest

import credal_jax as cj
from credal_jax.data.queue_files import label_config
from credal_jax.data.table import Slot
from credal_jax.serving.label_studio import Interface

SLOTS = (Slot("label", ("bad", "good")), Slot("food", ("bad", "good", "unknown")))
TEXT = '<Text name="t" value="$review"/>'


def choices(name, *values, more=""):
    options = "".join(f'<Choice value="{value}"/>' for value in values)
    return f'<Choices name="{name}" toName="t" {more}>{options}</Choices>'


def read(*tags, slots=SLOTS, **columns):
    return Interface.parse(f"<View>{''.join(tags)}</View>", slots, columns)


def row(label, **concepts):
    concepts = {name: {"label": value} for name, value in concepts.items()}
    return {"label": label, "concepts": concepts, "action": "review", "risk": 0.25, "model_id": "m"}


def chosen(interface, row):
    return {x["from_name"]: x["value"]["choices"] for x in interface.prediction(row)["result"]}


def test_a_users_own_names_and_spellings_with_a_box_for_the_reason():
    box = '<TextArea name="reason" toName="t"/>'
    interface = read(TEXT, choices("Food", "Good", "Bad"), choices("mood", "Good", "Bad"), box)
    reason = {"text": ["review: Annotators may disagree."]}
    common = {"to_name": "t", "type": "choices", "meta": reason}
    assert interface.prediction(row("bad", food="good")) == {
        "result": [
            {"from_name": "mood", "value": {"choices": ["Bad"]}, **common},
            {"from_name": "Food", "value": {"choices": ["Good"]}, **common},
            {"from_name": "reason", "to_name": "t", "type": "textarea", "value": reason},
        ],
        "score": 0.75,
        "model_version": "m",
    }
    assert len(interface.prediction(row("bad", food="unknown"))["result"]) == 2


def test_our_own_interface_with_names_that_it_has_to_escape():
    slots = (Slot("label", ("under $5", "more")), Slot("a@b", ("x", "y")), Slot("7", ("x", "y")))
    interface = Interface.parse(label_config(slots, pairs=True), slots, {})
    assert chosen(interface, row("under $5", **{"a@b": "y", "7": "x"})) == {
        "label": ["under $5"],
        "a＠b": ["y"],
        "7\u2060": ["x"],
    }
    assert interface.text({"text": "a", "text_pair": "b", "reason": "c"}) == ("a", "b")
    assert interface.text({"text": "a", "text_pair": ""}) == "a"


def test_a_set_of_labels():
    votes = [
        {"text": "a", "tags": [["joy"], ["fear", "joy"]]},
        {"text": "b", "tags": [["awe"], []]},
    ]
    slots = cj.read_votes(votes, multi_label="tags").slots
    interface = read(
        TEXT, choices("q", "Joy", "Fear", "Awe", more='choice="multiple"'), slots=slots
    )
    assert chosen(interface, row(None, awe="yes", fear="no", joy="yes")) == {"q": ["Awe", "Joy"]}


def test_which_field_is_the_text():
    question = choices("label", "good", "bad")
    nested = read('<Text name="t" value="Review: $post.body"/>', question)
    tasks = [{"post": {"body": "a"}}, {"post.body": 7}, {"post": "a"}, {"post": {"body": ["a"]}}]
    assert list(map(nested.text, tasks)) == ["a", "7", None, None]
    assert nested.text({"post.body": "a" * 100_001}) is None
    two = '<Text name="p" value="$premise"/>', TEXT, question
    assert read(*two).templates == ("$review",)
    assert read(*two, text="premise", text_pair="review").templates == ("$premise", "$review")


def test_a_text_that_is_shown_from_several_fields():
    question, task = choices("label", "good", "bad"), {"from": "Ann", "turns": ["Hi.", "Bye."]}
    template = '<Text name="t" value="$from said: $turns[1]"/>'
    assert read(template, question).text(task) == "Ann said: Bye."
    assert read(template, question, text="from").text(task) == "Ann said: Bye."
    assert read(template, question).text({"turns": ["a", "b"]}) == " said: b"
    assert read(template, question).text({"other": "a"}) is None
    assert read(template, question, text="from", text_pair="turns[1]").text(task) == ("Ann", "Bye.")
    both = '<Text name="t" value="$from"/><Text name="u" value="$turns[0]"/>'
    assert read(both, question.replace('toName="t"', 'toName="t,u"')).text(task) == "Ann Hi."


@pytest.mark.parametrize(
    ("tags", "words"),
    [
        ((TEXT, choices("spam", "yes", "no")), "no question"),
        ((TEXT, choices("label", "good", more='perRegion="true"')), "no question"),
        (('<Text name="t" value="$a" valueType="url"/>', choices("label", "good")), "no question"),
        ((TEXT, choices("a", "good", "bad"), choices("b", "good", "bad")), "'a', 'b' all offer"),
        (("<Text",), "not valid XML"),
        (("\ud83d",), "not valid XML"),
        (("<!DOCTYPE View>",), "DOCTYPE"),
    ],
    ids=range(7),
)
def test_an_interface_that_cannot_be_answered(tags, words):
    with pytest.raises(cj.CredalError, match=words):
        read(*tags)
