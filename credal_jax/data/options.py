"""The options that say what a file's columns hold, where their names do not."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from credal_jax.errors import CredalError

# Labels are of any type that a cell can hold.
Classes = Sequence[Any] | Mapping[Any, Any]

# As an option's value, this says that no column has the role.
NONE = "none"


def _option(meaning: str, default: tuple[()] | None = None) -> Any:
    return dataclasses.field(default=default, metadata={"help": meaning})


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The keywords of `read_votes`, which are also flags. Columns may be patterns, as `label_*`."""

    text: str | None = _option("Column of input texts.")
    text_pair: str | None = _option("Column of second texts, for sentence-pair tasks.")
    features: tuple[str, ...] = _option("Feature columns, or one column of vectors.", ())
    predicted: tuple[str, ...] = _option(
        "Your own model's probabilities: one column, or one per class as [CLASS=]COLUMN.", ()
    )
    machine_label: tuple[str, ...] = _option(
        "Columns of a machine's labels, as [CONCEPT=]COLUMN. They are never taken for votes.", ()
    )
    id: str | None = _option("Column of item ids. Rows with the same id are one item.")
    group: str | None = _option("Column of group ids. A group is never divided between splits.")
    split_column: str | None = _option("Column that assigns rows to train, validation or test.")
    annotator: str | None = _option("Column of annotator ids, or of lists parallel to the votes.")
    label: tuple[str, ...] = _option("Label column, or one column per annotator.", ())
    concepts: tuple[str, ...] = _option("Concept columns, each as COLUMN or NAME=COLUMNS.", ())
    counts: tuple[str, ...] = _option("Vote-count columns, one per class, as [SLOT=]COLUMN.", ())
    shares: tuple[str, ...] = _option("Soft-label columns, one per class, as [SLOT=]COLUMN.", ())
    vote_count: str | None = _option("Column with the number of votes behind a share or label.")
    multi_label: tuple[str, ...] = _option("Columns in which each vote is a set of labels.", ())
    slot_column: str | None = _option("Column that names the label or concept a row votes on.")
    separator: str | None = _option("Separator of the votes or labels within a cell, or 'none'.")
    meta: tuple[str, ...] = _option("Metadata columns to copy into the predictions.", ())
    sheet: tuple[str, ...] = _option("Worksheets to read from a workbook.", ())
    delimiter: str | None = _option("Delimiter of a CSV file: one character, or 'tab'.")
    encoding: str | None = _option("Text encoding of the file, if not a UTF or Windows-1252.")

    @classmethod
    def of(cls, **given: Any) -> "ReadOptions":
        """Builds options. Several columns may be given as a list, or as a string with commas."""
        fields = {field.name: field for field in dataclasses.fields(cls)}
        if unknown := given.keys() - fields.keys():
            raise CredalError(f"Unknown option {sorted(unknown)}. The options are {list(fields)}.")
        values: dict[str, Any] = {}
        for name, value in given.items():
            if value is None or value is False:
                continue
            if fields[name].default is None:
                values[name] = str(value)
            elif value is True:
                raise CredalError(f"{name} takes the name of a column, as in {name}='labels'.")
            else:
                is_list = isinstance(value, Iterable) and not isinstance(value, str)
                parts = value if is_list else str(value).split(",")
                values[name] = tuple(str(part).strip() for part in parts if str(part).strip())
        return cls(**values)

    def given(self) -> dict[str, Any]:
        """Returns the options that are set."""
        return {name: value for name, value in vars(self).items() if value}

    def column_entries(self) -> list[tuple[str, str]]:
        """Returns each option that names columns, paired with each of its entries."""
        return [
            (name, entry)
            for name, value in self.given().items()
            if name not in ("separator", "sheet", "delimiter", "encoding")
            for entry in ([value] if isinstance(value, str) else value)
        ]

    @property
    def names_slots(self) -> bool:
        return any((self.label, self.concepts, self.counts, self.shares, self.multi_label))


@dataclasses.dataclass(frozen=True)
class Request:
    """What a caller asks of the reader.

    Attributes:
      given: The user's column options.
      remembered: A model's options, which apply where their columns exist.
      votes: False reads the items alone.
      keep: A column that goes into `meta` whatever the options say, where there is one.
      needs_text: False allows any rows to have neither texts nor features.
      partly_labelled: Whether some files may have no votes, as they may beside a machine's labels.
    """

    given: ReadOptions = ReadOptions()
    remembered: ReadOptions = ReadOptions()
    votes: bool = True
    keep: str | None = None
    needs_text: bool = True
    partly_labelled: bool = False
