import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats

import credal_jax as cj
from credal_jax.cli import flags
from credal_jax.cli.main import main
from credal_jax.data.scales import describe_scales, in_order, scales_of, spread, within
from tests.support import counts


def table_of(labels, classes=None):
    rows = [{"text": f"t{i}", "label": label} for i, label in enumerate(labels.split())]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "In label, 'n/a' stayed a class")
        return cj.read_votes(rows, classes=classes)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("labels", "classes", "order", "scale"),
    [
        ("10 2 -3 2.5 -0.5", None, "-3 -0.5 2 2.5 10", (-3, -0.5, 2, 2.5, 10)),
        ("1 3", [3, 2, 1], "1 2 3", (1, 2, 3)),
        ("-1 0 1", None, "-1 0 1", (-1, 0, 1)),
        ("1 2 5 10 99", [1, 2, 5, 10, 99], "1 2 5 10 99", (1, 2, 5, 10, 99)),
        ("high low", ["low", "mid", "high"], "low mid high", (0, 1, 2)),
        ("0 1 2+", ["0", "1", "2+"], "0 1 2+", (0, 1, 2)),
        ("1 2 3", {3: "bad", 2: "bad", 1: "good"}, "bad good", (0, 1)),
        ("yes no", None, "no yes", (0, 1)),
    ],
)
def test_numbers_go_by_value_and_words_by_their_declared_position(labels, classes, order, scale):
    before = table_of(labels, classes)
    table = in_order(before, ["Label"])
    assert table.slots[0].classes == tuple(order.split())
    assert scales_of(table.slots, ["label"]) == (scale,)
    assert counts(table) == counts(before)


def test_no_answer_is_left_out_and_a_code_for_it_is_questioned():
    with pytest.warns(cj.CredalWarning, match="'n/a' is not on the scale"):
        table = in_order(table_of("2 n/a 1"), ["label"])
    assert counts(table) == [{"2": 1}, {}, {"1": 1}]
    for code in ("-1", "99"):
        with pytest.warns(cj.CredalWarning, match=f"'{code}' counts as a rating.*{code}="):
            assert code in in_order(table_of(f"1 2 3 {code}"), ["label"]).slots[0].classes


@pytest.mark.filterwarnings("ignore:.*is not on the scale")
@pytest.mark.parametrize(
    ("labels", "settings", "message"),
    [
        ("low high", {"ordered": True}, "order of label is not known.*--classes=high,low"),
        ("1 2 3", {"ordered": "stars"}, "no slot 'stars'"),
        ("1 2 3", {"ordered": True, "preset": "paper"}, "--ordered has no meaning"),
        ("1 2 3", {"tolerance": 1}, "--ordered=label"),
        ("1 2 3", {"ordered": True, "tolerance": -1}, "--tolerance must be"),
        ("1 n/a", {"ordered": True}, "only one class"),
    ],
)
def test_a_fit_is_refused_before_it_needs_an_encoder(labels, settings, message):
    with pytest.raises(cj.CredalError, match=message):
        cj.fit(table_of(labels), encoder="/none", **settings)


def test_the_flag_takes_names_or_none(tmp_path, capsys):
    (file := tmp_path / "votes.csv").write_text("text,label\nx,10\ny,2\nz,1")
    for words in (
        ["--ordered", str(file)],
        [str(file), "--ordered"],
        ["--ordered", "label", str(file)],
    ):
        assert main(["inspect", *words]) == 0
        assert "label is ordered: 1 < 2 < 10" in capsys.readouterr().out
    given = flags.parse(["ordered", "seed"], ["--ordered", "--seed=1", "--ordered=a,b"])[1]
    assert cj.Config(**given).ordered == ("label", "a", "b")
    assert cj.Config(ordered=False).ordered == ()
    for labels in ("0 1", "a b c", "1 2 3 unsure"):
        assert describe_scales(table_of(labels).slots, ()) == []


def test_spread_is_the_mean_entropy_of_the_side_of_a_cut():
    values, votes = np.array([-2, 0, 0.5, 8]), np.array([2.0, 0, 1, 4])
    cuts = np.linspace(-2, 8, 1000, endpoint=False) + 0.005
    sides = [[votes[values < cut].sum(), votes[values > cut].sum()] for cut in cuts]
    assert spread(votes, values) == pytest.approx(stats.entropy(sides, axis=1).mean())
    assert spread(np.array([3.0, 1]), [2, 7]) == pytest.approx(stats.entropy([3, 1]))


def test_a_tolerance_survives_rounding():
    assert within([0.1, 0.3, 0.4], 0.1)[1].tolist() == [False, True, True]


LEVELS, GIVEN, TEXTS = ["low", "medium", "high"], ["high", "low"], ["x", "y"]


@pytest.mark.parametrize(
    ("frame", "column"),
    [
        (pd.DataFrame, pd.Categorical(GIVEN, LEVELS, ordered=True)),
        (pl.DataFrame, pl.Series(GIVEN, dtype=pl.Enum(LEVELS))),
        (pa.table, pa.DictionaryArray.from_arrays([2, 0], LEVELS, ordered=True)),
    ],
)
def test_an_ordered_categorical_gives_the_order(frame, column):
    columns = {"text": TEXTS, "label": column}
    for source in (columns, frame(columns)):
        table = in_order(cj.read_votes(source), ["label"])
        assert (table.slots[0].classes, counts(table)) == (tuple(LEVELS), [{"high": 1}, {"low": 1}])


def test_an_unordered_categorical_gives_none():
    table = cj.read_votes(pd.DataFrame({"text": TEXTS, "label": pd.Categorical(GIVEN, LEVELS)}))
    with pytest.raises(cj.CredalError, match="order of label is not known"):
        in_order(table, ["label"])
