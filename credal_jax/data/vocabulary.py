"""The column names that are understood without a flag, as patterns over `names.column_key`."""

import re

from credal_jax.data.names import column_key

PERSON = "annotator|rater|worker|coder|labell?er|judge"

# Within a role, an earlier pattern wins over a later one. Two matches of one pattern are an error.
ROLES = {
    "text": (
        "text",
        "sentence1|sentence_1|text1|text_1|text_a|premise|question1",
        r"sentence|review|content|body|message|tweet|post|document|utterance|texts"
        r"|(?!label|class|category|answer|sentiment)\w+_text",
        "comment|description|question|prompt|post_tokens|tokens",
    ),
    "text_pair": ("text_pair", "sentence2|sentence_2|text2|text_2|text_b|hypothesis|question2"),
    "features": ("features", "embedding|embeddings|vector"),
    "id": (
        "id",
        "item_id|itemid|item",
        "uid|uuid|(text|post|doc|document|example|sample|review|comment|tweet|task|pair|sentence)_?id",
    ),
    "group": ("group", "group_id"),
    "split_column": ("split", "partition"),
    "annotator": (f"({PERSON})_?id", f"({PERSON})(_name)?|completed_by"),
}
# Crowdsourcing data without texts has these names for an item.
TASK = "(task|question|object|instance|example|image|unit|subject|hit)(_?id)?"
VOTE_COUNT = "(n|num)_(votes|annotators|raters)|vote_count|total_votes|votes|count|n|total"
SLOT = "slot|aspect|concept"
# A list of names, parallel to a list of votes.
ANNOTATORS = f"({PERSON}|user)(s|s?_?ids|_names|_list)"
LABEL = (
    "labels?|votes?|annotations?|(gold|majority|final)(_label)?|class|category|sentiment|rating"
    "|stars|target|answer|choice|judge?ments?|response|label_counts?|label_counter|counts|shares"
)
# These are not the label even if no other column remains.
NOT_A_LABEL = f"unnamed.*|concepts|notes?|remarks?|comments?|date|time(stamp)?|url|{ANNOTATORS}"
# A column such as `annotator_age` describes an annotator, and holds no votes.
ABOUT_A_PERSON = (
    "ids?|no|number|email|group|time|name|age|gender|race|country|count|notes?|comments?"
    "|confidence|agreement"
)
# These words stand before or after a class, as in `count_good` and `good_share`.
COUNT = "counts?|votes?|n|num"
SHARE = "shares?|p|prob|probability|frac|fraction|pct|percent"

_ANY = "|".join([*(pattern for patterns in ROLES.values() for pattern in patterns), LABEL])
_KNOWN = re.compile(rf"({_ANY})(_?\d+)?")


def is_known(cell: str) -> bool:
    """Tells whether a cell is one of these names, and so is likely to be part of a header."""
    return len(cell) <= 40 and cell.count(" ") <= 2 and bool(_KNOWN.fullmatch(column_key(cell)))
