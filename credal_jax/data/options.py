"""What a user can say about a file, where detection is not enough."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from credal_jax.errors import CredalError

Classes = Sequence[Any] | Mapping[Any, Any]


def _option(meaning: str, default: Any = None) -> Any:
    return dataclasses.field(default=default, metadata={"help": meaning})


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The keywords of `read_votes`, which are also flags. Columns may be patterns, as `label_*`."""

    text: str | None = _option("The column of texts.")
    text_pair: str | None = _option("The column of second texts.")
    features: tuple[str, ...] = _option("The column of vectors, or their columns, for text.", ())
    id: str | None = _option("The column that names an item. Rows with one id are one item.")
    group: str | None = _option("The column of groups, which no split divides.")
    split_column: str | None = _option("The column that says train, validation or test.")
    annotator: str | None = _option("The column that says who voted.")
    label: tuple[str, ...] = _option("The label's column, or one column for each annotator.", ())
    concepts: tuple[str, ...] = _option("The concepts, each as COLUMN or NAME=COLUMNS.", ())
    counts: tuple[str, ...] = _option("Columns of counts, one per class, as [SLOT=]COLUMN.", ())
    shares: tuple[str, ...] = _option("Columns of shares, one per class, as [SLOT=]COLUMN.", ())
    vote_count: str | None = _option("The column with the number of votes behind a share or label.")
    multi_label: tuple[str, ...] = _option("Columns in which each vote is a set of labels.", ())
    slot_column: str | None = _option("The column that says which slot a row's vote is for.")
    separator: str | None = _option("What divides the votes in a cell, or 'none'.")
    meta: tuple[str, ...] = _option("Columns to pass through to the predictions.", ())
    sheet: tuple[str, ...] = _option("The worksheets to read.", ())
    encoding: str | None = _option("The file's text encoding, if not UTF or Windows-1252.")

    @classmethod
    def of(cls, **given: Any) -> "ReadOptions":
        """Takes a list, or a string with commas, wherever several columns can be named."""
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
                parts = (
                    value
                    if isinstance(value, Iterable) and not isinstance(value, str)
                    else str(value).split(",")
                )
                values[name] = tuple(str(part).strip() for part in parts if str(part).strip())
        return cls(**values)

    def given(self) -> dict[str, Any]:
        """The options that are set."""
        return {name: value for name, value in dataclasses.asdict(self).items() if value}

    @property
    def names_slots(self) -> bool:
        return any((self.label, self.concepts, self.counts, self.shares, self.multi_label))
