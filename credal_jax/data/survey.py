"""The first pass over long files: their columns, their faults, and the rows that repeat an item.

A field that first appears in the last row can change how the first is read, so no item is final
before this pass ends. It also reports a fault before any time is spent on predictions.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

from credal_jax.data import limits
from credal_jax.data.columns import Roles, find_roles
from credal_jax.data.counting import count_votes
from credal_jax.data.formats.sheet import Sheet
from credal_jax.data.formats.streams import Stream
from credal_jax.data.items import Item, new_item
from credal_jax.data.options import ReadOptions
from credal_jax.data.queue_files import is_queue
from credal_jax.data.read import options_for, prepared
from credal_jax.data.repeats import Ledger, Repeats
from credal_jax.data.rows import content_of
from credal_jax.errors import CredalError


class NeedsWholeError(Exception):
    """A tool's export or a work queue, whose rows are understood only together."""


@dataclasses.dataclass
class Part:
    """One file's rows. `columns` are all that have been met so far."""

    name: str
    stream: Stream
    split: str
    check: Callable[[], None]
    columns: dict[str, None] = dataclasses.field(default_factory=dict)

    def sheets(self) -> Iterator[Sheet]:
        """Each has the columns of all that were read before it."""
        for raw in self.stream():
            self.check()
            own = list(raw.columns)
            sheet = prepared(raw, None)
            if sheet is not raw or is_queue(sheet):
                raise NeedsWholeError
            if not sheet.columns.keys() <= self.columns.keys():
                # As in a whole sheet, nested fields come last. They may be names without number.
                names = [*own, *self.columns, *sheet.columns]
                self.columns = dict.fromkeys(list(dict.fromkeys(names))[: limits.COLUMNS])
            sheet.columns = dict.fromkeys(self.columns, [None] * len(sheet)) | sheet.columns
            sheet.split = sheet.split or self.split
            yield sheet
        self.check()
        if not self.columns:
            raise CredalError(f"{self.name} has no rows of data.")

    def roles(self, options: ReadOptions, remembered: ReadOptions) -> Roles:
        """The roles that tell items apart follow from the columns' names alone."""
        header = Sheet(self.name, {name: [] for name in self.columns}, [])
        found = find_roles(header, options_for(header, [header], options, remembered))
        return dataclasses.replace(found, vote_count=None, slot_column=None)


def survey(
    parts: list[Part], options: ReadOptions, remembered: ReadOptions
) -> tuple[list[Roles], Repeats]:
    """Goes by the first rows' columns, and starts again only if later ones change their roles."""
    guessed = None
    with contextlib.suppress(CredalError):
        for part in parts:
            next(part.sheets())
        guessed = [part.roles(options, remembered) for part in parts]
    ledger, fault = _enter(parts, guessed)
    roles = [part.roles(options, remembered) for part in parts]
    if guessed is None or list(map(_without_meta, roles)) != list(map(_without_meta, guessed)):
        ledger, fault = _enter(parts, roles)
    if fault:
        raise fault
    return roles, ledger.repeats()


def _without_meta(roles: Roles) -> Roles:
    return dataclasses.replace(roles, meta=())


def _enter(parts: list[Part], roles: list[Roles] | None) -> tuple[Ledger, CredalError | None]:
    """Reads to the end even after a fault in a row, which other roles may do away with."""
    ledger, fault = Ledger(), None
    widths: dict[int | None, Item] = {}
    for index, part in enumerate(parts):
        for sheet in part.sheets():
            if roles and not fault:
                try:
                    _enter_sheet(sheet, roles[index], ledger, widths)
                except CredalError as error:
                    fault = error
    return ledger, fault


def _enter_sheet(
    sheet: Sheet, roles: Roles, ledger: Ledger, widths: dict[int | None, Item]
) -> None:
    for row in range(len(sheet)):
        try:
            content = content_of(sheet, roles, row)
        except CredalError as error:
            raise CredalError(f"{sheet.place(row)}: {error}") from None
        ledger.add(sheet, roles, row, content)
        if (width := None if roles.text else len(content)) not in widths:
            widths[width] = new_item(sheet, roles, row, 0, content)
            count_votes(list(widths.values()), ())  # It refuses a second width.
