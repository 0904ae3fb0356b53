"""How a table was understood, in words."""

import collections

from credal_jax.data.table import VoteTable, has_label, leading


def describe(table: VoteTable) -> str:
    """The files and columns that were read, then the items, then each slot."""
    splits = collections.Counter(split or "no split" for split in table.splits)
    by_split = ", ".join(f"{count} {split}" for split, count in splits.items())
    people = {who for item in table.annotators for votes in item.values() for who in votes}
    lines = [*table.notes, f"{len(table)} items ({by_split}) in {len(set(table.groups))} groups"]
    lines[-1] += f"; {len(people)} annotators" * bool(people)
    if table.texts is not None:
        empty = sum(not "".join(text).strip() for text in table.texts)
        copies = len(table) - empty - len({text for text in table.texts if "".join(text).strip()})
        lines += [f"{empty} items have no text"] * bool(empty)
        lines += [
            f"{copies} items repeat an earlier text. If those rows are more votes on the same "
            "item, join them by naming the text column in --id."
        ] * bool(copies)
    if not table.slots:
        lines.append("No votes. To fit a model, name their column with --label or --concepts.")
    elif not has_label(table.slots):
        lines.append("There are concepts, and no label. If a column holds one, name it in --label.")
    for index in range(len(table.slots)):
        lines += _slot_lines(table, index)
    return "\n".join(lines)


def _slot_lines(table: VoteTable, index: int) -> list[str]:
    slot, annotated = table.slots[index], table.annotated[:, index]
    votes, exact = table.votes[annotated, index].astype(float), table.exact[annotated, index]
    totals = votes.sum(-1)
    counted, several = totals[~exact], ~exact & (totals > 1.5)
    facts = [f"{len(votes)} items"]
    if len(counted):
        low, high = f"{counted.min():g}", f"{counted.max():g}"
        spread = low if low == high else f"{low} to {high} (mean {counted.mean():.1f})"
        facts.append(f"votes per item {spread}")
    if exact.any():
        facts.append(f"{exact.sum()} with exact shares")
    if several.any():
        pairs = (votes * (votes - 1)).sum(-1)[several] / (totals * (totals - 1))[several]
        ties = (leading(votes).sum(-1) > 1).sum()
        facts += [f"pairs of annotators agree {pairs.mean():.0%}", f"{ties} tied"]
    shares = votes.sum(0) / max(totals.sum(), 1e-9)
    classes = [f"{name} {share:.1%}" for name, share in zip(slot.classes, shares, strict=False)]
    shown = ", ".join(classes[:20]) + f" and {len(classes) - 20} more" * (len(classes) > 20)
    return [f"{slot.name}: {'; '.join(facts)}", f"  {len(classes)} classes: {shown}"]
