"""Every flag that a message suggests works on the file that the message is about."""

import io
import re
import shlex

import openpyxl
import pytest

from credal_jax.cli.main import main
from tests.data.samples import lines, saved


def workbook(**pages):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for title, rows in pages.items():
        page = book.create_sheet(title)
        for row in rows:
            page.append(row)
    book.save(file)
    return {"book.xlsx": file.getvalue()}


def rows(header, *patterns, n=1):
    """Each pattern `n` times, with a new number in place of `%`."""
    return "\n".join([header, *(p.replace("%", str(i)) for i in range(n) for p in patterns)])


def label_studio(**answers):
    result = [{"from_name": name, "value": {"choices": chosen}} for name, chosen in answers.items()]
    return lines(
        {"id": 1, "data": {"text": "x"}, "annotations": [{"completed_by": 1, "result": result}]}
    )


TABLE = [["text", "label"], ["x", "a"]]

# The content, the flags given, and for each flag that the message names with no value, one to try.
CASES = {
    "two texts": ("sentence,review,label\nx,y,a", "", ""),
    "no text": ("said,label\nx,a", "", "--text=said"),
    "no features": ("f1,f2,label\n1,2,a", "", "--features=f1,f2"),
    "nested text": (lines({"text": {"post": "x", "reply": "y"}, "label": "a"}), "", ""),
    "nested pair": (lines({"text": "x", "text_pair": [{"turn": "y"}], "label": "a"}), "", ""),
    "numbers as text": (lines({"text": [1], "said": "x", "label": "a"}), "", "--text=said"),
    "json as text": ('text,label\n"{""ask"": ""x"", ""reply"": ""y""}",a', "", ""),
    "words as features": ("features,said,label\nx,y,a", "", "--text=said"),
    "cyrillic": ("text,label\nхолодный суп,a".encode("cp1251"), "", "--encoding=cp1251"),
    "japanese": ("text,label\n冷たい、スープ,a".encode("shift_jis"), "", "--encoding=shift_jis"),
    "two worksheets": (workbook(a=TABLE, b=TABLE), "", "--sheet=b"),
    "a worksheet unread": (workbook(a=TABLE, b=[["Read me"]]), "", "--sheet=a"),
    "two labels": ("text,my label,label,sentiment\nx,a,a,b\ny,a,b,b", "", ""),
    "numbered, by one annotator": ("text,annotator,label_1,label_2\nx,ann,a,b", "", "--label=label_1"),
    "numbered counts": (rows("text,label_0,label_1", "x%,3,0", "y%,1,2", n=4), "", ""),
    "counts or statistics": ("text,a_votes,b_votes\nx,2,1\ny,0,1", "", ""),
    "few numbered counts": ("text,label_0,label_1\nx,1,0\ny,0,1", "", ""),
    "several columns": ("text,joy,anger\nx,1,1\ny,0,1", "", "--label=joy --counts=joy,anger --multi_label=joy,anger --concepts=joy,anger"),
    "a concept named label": ("text,label\nx,a", "--concepts=label", ""),
    "a set or votes": ('text,my tags\nx,"p,q"\ny,p\nz,q\nw,p\nv,q\nu,q', "", ""),
    "a decimal or votes": ("text;label\nx;1,5\ny;2", "", ""),
    "shares in a list": ('text,label\nx,"[0.6, 0.4]"', "--label=label", ""),
    "a concept's counts": (lines(*({"text": f"t{i}", "concepts": {"c": [i, 8 - i]}} for i in range(9))), "", ""),
    "one-hot": ('text,label\nx,"[0, 1]"\ny,"[1, 0]"', "", ""),
    "lists that never repeat": (rows("text,label", "x%,\"['p', 'q']\"", n=8), "", ""),
    "lists in a file each": ({f"{who}.jsonl": lines({"id": 1, "text": "x", "label": ["p", "q"]}) for who in "ab"}, "", ""),
    "a set from one annotator": (lines({"text": "x", "annotator": "a", "label": ["p", "q"]}), "", "--multi_label=label"),
    "ratings by annotator": (rows("text,label", "x%,\"{'rater1': 1, 'rater2': 3}\"", n=2), "", ""),
    "a hash": ("text,label\nx,p#q\ny,q", "", ""),
    "a row per class": ("id,text,label,count\n1,x,a,3\n1,x,b,2", "", ""),
    "shares beside votes": ("id,text,p_a,p_b,k\n1,x,0.5,0.5,2\n1,x,1,0,3", "--shares=p_a,p_b", "--vote_count=k"),
    "one id, two texts": ("id,text,label\n7,x,a\n7,y,a", "", ""),
    "contradictions": (rows("id,text,annotator,asked,label", "%,t%,a,p,px", "%,t%,a,q,qx", n=20), "", "--slot_column=asked --multi_label=label"),
    "other splits": ("text,label,split\nx,a,0\ny,b,1", "", ""),
    "free text": (rows("text,label,mood", "t%,I think it is % stars,a", n=20), "", "--label=mood"),
    "only concepts": ("text,food,mood\nx,a,b", "--concepts=food", "--label=mood"),
    "a class left out": ("text,label\nx,a\ny,b", "--classes=a", "--classes=b"),
    "a rare class": (rows("text,label", "x%,good", "y%,bad", n=20) + "\nz,god", "", "--classes=good,bad,god=good"),
    "NA": ("text,label,concepts.a b\nx,1,2\ny,NA,NA", "", ""),
    "n/a": ("text,label\nx,1\ny,n/a", "", ""),
    "yes and Y": ("text,label\nx,yes\ny,Y\nz,no", "", ""),
    "a full stop": ('text,label\nx,"So, so"\ny,"So, so."', "--separator=none", ""),
    "an unused id": ("case_id,text,label\n1,x,a\n1,x,b", "", ""),
    "copies": ("text,label\nx,a\nx,b\ny,a\ny,a", "", "--id=text"),
    "counts with a total": ("text,total,p,q,class\nx,3,3,0,0\ny,5,1,4,1", "", ""),
    "a queue's sets": (label_studio(tags=["p", "q"], flaws=["r", "s"]).replace('"x"', '"x", "queued_for": "data"'), "", "--multi_label=tags,flaws"),
    "ratings": ("text,label,concepts.a b\nx,10,1\ny,2,2\nz,-1.5,3\nw,2,3", "", ""),
    "words among ratings": ("text,label\nx,1\ny,2\nz,3\nw,unsure", "--ordered", ""),
    "words with no order": ("text,label\nx,low\ny,high\nz,n/a", "--ordered", ""),
    "no answer, declared": ("text,label\nx,1\ny,2\nz,n/a", "--ordered --classes=1,2,n/a", "--classes=n/a="),
    "one rating written twice": ("text,label\nx,1.5\ny,1.50\nz,2", "--ordered", ""),
    "a code among ratings": ("text,label\nx,1\ny,2\nz,3\nw,-1", "--ordered", ""),
    "an unused column": ("text,label,source\nx,a,web", "", "--concepts=source --meta=source"),
}  # fmt: skip


def inspect(capsys, path, flags):
    """The exit status, and the lines that name a flag."""
    status = main(["inspect", str(path), *flags])
    return status, [line for line in "".join(capsys.readouterr()).splitlines() if "--" in line]


def suggested(line):
    words = re.findall(r"--\w+=(?:'[^']*'|[^\s']+)", line)
    return [shlex.split(word.rstrip(".,;)"))[0] for word in words]


@pytest.mark.parametrize("name", CASES)
def test_each_suggested_flag_works(tmp_path, capsys, name):
    content, given, bare = CASES[name]
    path, given = saved(tmp_path, content), given.split()
    _, messages = inspect(capsys, path, given)
    tries = [(flag, line) for line in messages for flag in suggested(line)]
    for flag in bare.split():
        tries.append((flag, next(line for line in messages if flag.partition("=")[0] in line)))
    assert tries
    for flag, line in tries:
        # A flag for the same columns goes in place of the one that was refused.
        status, after = inspect(
            capsys, path, [flag] if flag.startswith("--concepts=NAME") else [*given, flag]
        )
        assert status == 0, (flag, after)
        assert line not in after, flag
