"""Who voted is kept, in each layout that says so."""

import json
import sys

import numpy as np
import pytest

import credal_jax as cj
from credal_jax.auditing.slot_votes import SlotVotes
from credal_jax.data.given import as_table
from tests.data.samples import lines, read, saved
from tests.support import counts

VOTES = {"x": {"ann": "1", "bo": "2"}, "y": {"bo": "2", "cy": "2"}}


def by_item(make):
    return lines(*({"text": text} | make(votes) for text, votes in VOTES.items()))


LAYOUTS = {
    "long": ("text,annotator,label\nx,ann,1\nx,bo,2\ny,bo,2\ny,cy,2", {}),
    "long, one-hot": ("text,annotator,count_1,count_2\nx,ann,1,0\nx,bo,0,1\ny,bo,0,1\ny,cy,0,1", {}),
    "a column each": ("text,ann,bo,cy\nx,1,2,\ny,,2,2", {"label": "ann,bo,cy"}),
    "numbered pairs": ("text,rater_1,label_1,rater_2,label_2\nx,ann,1,bo,2\ny,bo,2,cy,2", {}),
    "renamed pairs": ("text,rater,label,rater.1,label.1\nx,ann,1,bo,2\ny,bo,2,cy,2", {}),
    "a mapping": (by_item(lambda v: {"votes": v}), {"label": "votes.*"}),
    "a mapping as text": (by_item(lambda v: {"votes": json.dumps(v)}), {"label": "votes.*"}),
    "a mapping of objects": (by_item(lambda v: {"by": {w: {"stars": x} for w, x in v.items()}}), {"label": "by.*.stars"}),
    "a list of objects": (by_item(lambda v: {"annotations": [{"user": w, "label": x} for w, x in v.items()]}), {}),
    "parallel lists": (by_item(lambda v: {"raters": [*v], "labels": [*v.values()]}), {}),
    "parallel texts": (by_item(lambda v: {"who": ",".join(v), "labels": ",".join(v.values())}), {"annotator": "who"}),
    "parallel, printed": ("text,annotators,labels\nx,\"['ann', 'bo']\",1|2\ny,\"['bo', 'cy']\",2|2", {}),
    "a file each": ({"ann.csv": "id,text,label\n1,x,1", "bo.csv": "id,text,label\n1,x,2\n2,y,2", "cy.csv": "id,text,label\n2,y,2"}, {}),
}  # fmt: skip


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_keeps_who_voted(tmp_path, name):
    content, options = LAYOUTS[name]
    table, warned = read(tmp_path, content, **options)
    assert (counts(table), warned) == ([{"1": 1, "2": 1}, {"2": 2}], "")
    assert table.annotators == [{"label": votes} for votes in VOTES.values()]


def test_files_of_other_items_or_of_pooled_votes_are_no_annotators(tmp_path):
    table, _ = read(tmp_path, {"a.csv": "id,text,label\n1,x,p", "b.csv": "id,text,label\n2,y,q"})
    assert table.annotators == [{}, {}]
    table, _ = read(
        tmp_path, {"a.csv": "id,text,label\n1,x,p;p;q", "b.csv": "id,text,label\n1,x,q;q"}
    )
    assert (table.annotators, counts(table)) == ([{}], [{"p": 2, "q": 3}])


def test_parallel_lists_of_unequal_lengths_keep_their_votes(tmp_path):
    table, warned = read(tmp_path, "text,annotators,labels\nx,ann|bo,p|p\ny,ann|bo,p|q|q")
    assert (counts(table)[1], table.annotators[1]) == ({"p": 1, "q": 2}, {})
    assert "on line 3" in warned


def test_a_queues_annotators_join_the_earlier_ones():
    old = cj.read_votes([{"text": "x", "label": {"ann": "p"}}])
    queue = [{"text": "x", "queued_for": "review", "annotator": "bo", "label": "q"}]
    assert as_table([old, queue]).annotators == [{"label": {"ann": "p", "bo": "q"}}]


def test_the_arrays_add_up_to_the_table_for_thousands_of_annotators():
    draw = np.random.default_rng(0)
    people = [[f"w{w}" for w in draw.choice(12_000, 5, replace=False)] for _ in range(1500)]
    rows = [
        {
            "text": f"t{i}",
            "stars": {who: int(draw.integers(1, 5)) for who in panel},
            "tags": {
                who: [tag for tag in ("Label", "b, c") if draw.random() < 0.5] for who in panel
            },
        }
        for i, panel in enumerate(people)
    ]
    table = cj.read_votes(
        rows, label="stars.*", multi_label="tags", classes={1: "low", 2: "low", 3: None, 4: "high"}
    )
    assert len(table.slots) == 3
    for index in range(3):
        votes = SlotVotes.of(table, index)
        assert (votes.by_item() == table.votes[:, index]).all()
        assert all(
            votes.names[w] in people[i] for i, w in zip(votes.items, votes.annotators, strict=True)
        )
    assert len(votes.names) == len({who for panel in people for who in panel}) > 5000


@pytest.mark.parametrize(
    ("stem", "options"), [("label_", {}), ("annotator", {}), ("w", {"label": "w*"})]
)
def test_the_work_is_linear_in_the_annotator_columns(tmp_path, stem, options):
    def calls(width):
        header = ",".join(f"{stem}{i}" for i in range(width))
        file = saved(
            tmp_path,
            f"text,{header}\n" + "".join(f"t{i}{',a,b' * (width // 2)}\n" for i in range(3)),
        )
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            table = cj.read_votes(file, **options)
        finally:
            sys.setprofile(None)
        assert table.votes.sum() == 3 * width
        return len(events)

    calls(4)  # Imports are not the columns' work.
    assert calls(600) < 5 * calls(150)
