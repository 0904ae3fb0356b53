"""The vote table, which is the one form in which the rest of the package sees data.

After the table itself comes `regroup_classes`, which moves its votes under other classes.
"""

import collections
import dataclasses
import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from credal_jax.data.names import SPLITS, class_key, column_key, listed, split_name
from credal_jax.data.options import ReadOptions
from credal_jax.errors import CredalError, printable

LABEL = "label"
BINARY = ("no", "yes")

BY_ITEM = (
    *("ids", "texts", "features", "groups", "splits", "meta", "annotators"),
    *("_queued", "_predicted", "_machine"),
)

_LITERALS = {
    "int": r"0|-?[1-9][0-9]*",
    "bool": "(?i)true|false",
    "float": r"-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?",
}

Text = str | tuple[str, str]
Content = Text | Float[np.ndarray, " width"]


@dataclasses.dataclass(frozen=True)
class Slot:
    """One categorical question: the task label, which is named `"label"`, or a concept.

    Attributes:
      name: The slot's name.
      classes: Its classes, in the order of every array's last axis.
      mapping: Pairs of a label in the file and its class (None drops the vote), if the classes
        were declared.
      in_set: Whether the slot is one label of a set of labels. Its classes are then "no" and "yes".
    """

    name: str
    classes: tuple[str, ...]
    mapping: tuple[tuple[str, str | None], ...] = ()
    in_set: bool = False


def slot_key(slot: Slot) -> str:
    """Returns what matches slots by name. Label Studio's answers escape control characters."""
    return column_key(printable(slot.name))


def class_mask(slots: Sequence[Slot]) -> Bool[np.ndarray, "slots classes"]:
    """Marks the entries of the padded class axis that are classes."""
    sizes = np.array([len(slot.classes) for slot in slots], int)
    return np.arange(sizes.max(initial=1)) < sizes[:, None]


def padded_votes(
    n_items: int, blocks: Sequence[Float[np.ndarray, "items _classes"]]
) -> Float[np.ndarray, "items slots classes"]:
    """Stacks each slot's counts, with zeros where a slot has fewer classes than another."""
    width = max((block.shape[1] for block in blocks), default=1)
    votes = np.zeros((n_items, len(blocks), width), np.float32)
    for index, block in enumerate(blocks):
        votes[:, index, : block.shape[1]] = block
    return votes


def has_label(slots: Sequence[Slot]) -> bool:
    """Tells whether there is a label, which is then the first slot."""
    return bool(slots) and slots[0].name == LABEL


def leading(votes: Float[np.ndarray, "*batch classes"]) -> Bool[np.ndarray, "*batch classes"]:
    """Marks the classes with the most votes."""
    return (votes == votes.max(-1, keepdims=True)) & (votes > 0)


def plurality(votes: Float[np.ndarray, "*batch classes"]) -> Float[np.ndarray, "*batch classes"]:
    """Returns 1/k for each of the k classes with the most votes; 0 where there are no votes."""
    top = leading(votes)
    return np.asarray(top / top.sum(-1, keepdims=True).clip(1))


def shows_ambiguity(
    votes: Float[np.ndarray, "*batch classes"], exact: Bool[np.ndarray, "*batch"]
) -> Bool[np.ndarray, "*batch"]:
    """Marks the items with two votes or more, or with given probabilities."""
    return exact | (votes.sum(-1) > 1.5)


def identity(content: Content) -> bytes:
    """Returns bytes that are the same for two texts that differ only in spacing."""
    if isinstance(content, np.ndarray):
        return content.tobytes()
    if isinstance(content, str):
        return " ".join(content.split()).encode()
    return "\0".join(" ".join(part.split()) for part in content).encode()


def content_digest(content: Content) -> str:
    """Returns the group of an item that names none, so that copies of a text stay together."""
    return hashlib.blake2b(identity(content), digest_size=8).hexdigest()


def group_draws(groups: Sequence[str], purpose: str) -> Float[np.ndarray, " items"]:
    """Returns a number in [0, 1) for each group, the same on every machine and in every file."""
    digests = (hashlib.blake2b(f"{purpose}:{g}".encode(), digest_size=6).digest() for g in groups)
    return np.array([int.from_bytes(digest) / 2**48 for digest in digests], float)


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class VoteTable:
    """Items with their votes. `read_votes` makes one, and printing it says how it was read.

    Attributes:
      ids: Each item's id, or its position where the file has none.
      texts: Each item's text or pair of texts; None if `features` stand in for them.
      features: Each item's given vector, or None. It is empty where rows have no text either.
      groups: Items of one group stay together in splits, folds and bootstraps.
      splits: `"train"`, `"validation"` or `"test"` for each item, or `""` where none was given.
      meta: What passes through to each item's prediction.
      annotators: For each item, slot and named annotator, the vote before any `mapping`. A set of
        labels is under its column's name, joined by commas.
      slots: The label, if there is one, then the concepts. Each has a `name`, its `classes` in the
        order of the arrays, and a `mapping`: pairs of a label in the file and its declared class.
      votes: A count for each item, slot and class, padded with zeros. A slot with no votes is
        missing.
      exact: For each item and slot, whether `votes` holds given probabilities and not counts.
      options: Has an attribute for each column keyword of `read_votes`, with the value given,
        or else the columns that were found for the text, the features and the label.
      notes: What the reader decided or left out.
    """

    ids: Sequence[str]
    texts: Sequence[Text] | None
    features: Float[np.ndarray, "items width"] | None
    groups: Sequence[str]
    splits: Sequence[str]
    meta: Sequence[Any]
    annotators: Sequence[Mapping[str, Mapping[str, str]]]
    slots: tuple[Slot, ...]
    votes: Float[np.ndarray, "items slots classes"]
    exact: Bool[np.ndarray, "items slots"]
    _queued: Sequence[bool] | None = None
    # What the user's own model predicted for each item, as it was written.
    _predicted: Sequence[Any] | None = None
    # For each item and slot, the shares of the classes that a machine answered.
    _machine: Sequence[Mapping[str, Mapping[str, float]]] | None = None
    # Whether it is a queue whose answers replace single labels, when it is joined to them.
    _relabels: bool = False
    # "int", "bool", "float" or "str". Every class of the label converts to this type.
    _label_type: str = "str"
    options: ReadOptions = dataclasses.field(default_factory=ReadOptions)
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"VoteTable({len(self)} items; slots: {listed(s.name for s in self.slots)})"

    def __str__(self) -> str:
        splits = collections.Counter(self.splits).items()
        by_split = ", ".join(f"{count} {split or 'no split'}" for split, count in splits)
        lines = [*self.notes, f"{len(self)} items ({by_split}) in {len(set(self.groups))} groups"]
        if people := {who for item in self.annotators for cast in item.values() for who in cast}:
            lines[-1] += f"; {len(people)} annotators"
        texts = [x for x in self.texts or () if (x if isinstance(x, str) else "".join(x)).strip()]
        counts = {
            "have no text": len(self) - len(texts) if self.texts or self._is_bare else 0,
            "repeat an earlier text": len(texts) - len(set(texts)),
            "have no votes": (~self.annotated.any(-1)).sum() if self.slots else 0,
        }
        lines += [f"{count} items {fact}" for fact, count in counts.items() if count]
        if not self.slots:
            lines.append("No votes. To fit a model, name their column with --label or --concepts.")
        elif not (has_label(self.slots) or any(slot.in_set for slot in self.slots)):
            lines.append("There are concepts, and no label. If a column holds one, use --label.")
        for index, (slot, rows) in enumerate(zip(self.slots, self.annotated.T, strict=True)):
            lines += _describe(slot, self.votes[rows, index].astype(float), self.exact[rows, index])
        return printable("\n".join(lines))

    @property
    def contents(self) -> Sequence[Any]:
        """Each item's text, or else its vector; with neither, its id and what was predicted."""
        if self._is_bare:
            return [f"{i} {x}" for i, x in zip(self.ids, self._predicted or (), strict=False)]
        return list(self.features) if self.features is not None else self.texts or []

    @property
    def _is_bare(self) -> bool:
        """Whether the rows have neither texts nor features."""
        return self.features is not None and not self.features.shape[1]

    @property
    def annotated(self) -> Bool[np.ndarray, "items slots"]:
        """For each item and slot, whether it has any vote."""
        return self.votes.sum(-1) > 0

    @property
    def shows_ambiguity(self) -> Bool[np.ndarray, "items slots"]:
        """For each item and slot, whether it has two votes or more, or given probabilities."""
        return shows_ambiguity(self.votes, self.exact)

    @property
    def is_queued(self) -> Bool[np.ndarray, " items"]:
        """Whether each item has votes from a work queue. Such items train, and never calibrate."""
        return np.array(self._queued or [False] * len(self), bool)

    def text_fields(self, item: int) -> dict[str, str]:
        """Returns an item's `text`, and its `text_pair` if it has one; nothing with features."""
        text = () if self.texts is None else self.texts[item]
        parts = (text,) if isinstance(text, str) else text
        return dict(zip(("text", "text_pair"), parts, strict=False))

    def take(self, rows: Int[np.ndarray, " chosen"] | Bool[np.ndarray, " items"]) -> "VoteTable":
        """Returns a table of the items at the given positions, or of those where a mask holds."""
        index = np.arange(len(self))[rows]
        changes: dict[str, Any] = {}
        for name in BY_ITEM:
            column = getattr(self, name)
            if column is not None:
                array = isinstance(column, np.ndarray)
                changes[name] = column[index] if array else [column[i] for i in index]
        return dataclasses.replace(
            self, votes=self.votes[index], exact=self.exact[index], **changes
        )

    def split(self, name: str) -> "VoteTable":
        """Returns a table of the items of `"train"`, `"validation"` or `"test"`."""
        wanted = split_name(name)
        if wanted is None:
            raise CredalError(f"There is no split {name!r}. Choose from {listed(SPLITS)}.")
        return self.take(np.array([split == wanted for split in self.splits], bool))


def _describe(
    slot: Slot, votes: Float[np.ndarray, "items classes"], exact: Bool[np.ndarray, " items"]
) -> list[str]:
    """Gives the votes per item, the agreement and the class shares of a slot's annotated items."""
    totals, facts = votes.sum(-1), [f"{len(votes)} items"]
    if len(counted := totals[~exact]):
        low, high = f"{counted.min():g}", f"{counted.max():g}"
        spread = low if low == high else f"{low} to {high} (mean {counted.mean():.1f})"
        facts.append(f"votes per item {spread}")
    if exact.any():
        facts.append(f"{exact.sum()} with exact shares")
    if (several := ~exact & (totals > 1.5)).any():
        pairs = (votes * (votes - 1)).sum(-1)[several] / (totals * (totals - 1))[several]
        n_tied = (leading(votes).sum(-1) > 1).sum()
        facts += [f"pairs of annotators agree {pairs.mean():.0%}", f"{n_tied} tied"]
    shares = zip(slot.classes[:20], votes.sum(0) / max(totals.sum(), 1e-9), strict=False)
    shown = ", ".join(f"{label} {share:.1%}" for label, share in shares)
    more = f" and {len(slot.classes) - 20} more" if len(slot.classes) > 20 else ""
    return [f"{slot.name}: {'; '.join(facts)}", f"  {len(slot.classes)} classes: {shown}{more}"]


def regroup_classes(table: VoteTable, slots: Sequence[Slot]) -> VoteTable:
    """Moves the table's votes under other slots, matched by name, through their mappings.

    A label that a slot does not know becomes a further class at its end. A label of a set that the
    table never mentions gets a "no" from each annotator who gave a set.
    """
    found = {slot_key(slot): index for index, slot in enumerate(table.slots)}
    grown, blocks, queued = [], [], bool(table.is_queued.all())
    exact = np.zeros((len(table), len(slots)), bool)
    n_asked = table.votes[:, [slot.in_set for slot in table.slots]].sum(-1)
    is_one_set = n_asked.size and not queued and (n_asked == n_asked[:, :1]).all()
    for position, slot in enumerate(slots):
        index = found.get(slot_key(slot))
        block = {name: np.zeros(len(table), np.float32) for name in slot.classes}
        if index is not None:
            exact[:, position] = table.exact[:, index]
            _add_mapped(table.slots[index], table.votes[:, index], slot, block, queued)
        elif slot.in_set and is_one_set:
            block[slot.classes[0]] += n_asked[:, 0]
        grown.append(dataclasses.replace(slot, classes=tuple(block)))
        blocks.append(np.reshape(list(block.values()), (len(block), len(table))).T)
    votes = padded_votes(len(table), blocks)
    totals = votes.sum(-1, keepdims=True)
    exact &= totals[..., 0] > 0
    np.divide(votes, totals, out=votes, where=exact[..., None])
    label_type = checked_label_type(table._label_type, grown)
    return dataclasses.replace(
        table, slots=tuple(grown), votes=votes, exact=exact, _label_type=label_type
    )


def checked_label_type(label_type: str, slots: Sequence[Slot]) -> str:
    """Returns `label_type` if every class of the label is a literal of it, and otherwise "str"."""
    pattern = _LITERALS.get(label_type)
    if pattern and has_label(slots) and all(re.fullmatch(pattern, c) for c in slots[0].classes):
        return label_type
    return "str"


def _add_mapped(
    source: Slot,
    votes: Float[np.ndarray, "items classes"],
    target: Slot,
    block: dict[str, Float[np.ndarray, " items"]],
    queued: bool,
) -> None:
    becomes: dict[str, str | None] = {class_key(name): name for name in target.classes}
    becomes = {class_key(printable(name)): name for name in target.classes} | becomes
    # A file may hold the mapped classes already, and one of them may share a raw label's name.
    present = {class_key(name) for k, name in enumerate(source.classes) if votes[:, k].any()}
    raw = {class_key(label): name for label, name in target.mapping}
    applied = dict(source.mapping) == dict(target.mapping)
    if not applied and (present <= raw.keys() or not present <= becomes.keys()):
        # A queue is labelled with the classes themselves.
        becomes = raw | becomes if queued else becomes | raw
    if source.in_set and becomes.keys() in ({"0", "1"}, {"false", "true"}):
        becomes = dict(zip(BINARY, target.classes, strict=True))  # As older models stored them.
    for k, label in enumerate(source.classes):
        name = becomes.get(class_key(label), label)
        if name is not None and votes[:, k].any():
            block[name] = block.get(name, 0) + votes[:, k]
