"""Reads annotators' votes into a vote table. Nothing here imports JAX.

`read` runs these steps in order:

1. `sources`, `formats`, `grid` and `raw` turn files and objects into raw tables of cells.
2. `tools` converts annotation tools' exports, and `columns` opens nested objects.
3. `roles` decides what each column holds, and `slot_columns` which of them hold votes.
4. `items` gathers the rows into items.
5. `long_table` lists every vote as `answers` parses it, and counts them under their `classes`.

The result is a `table.VoteTable`. `blocks` runs steps 1 to 4 on a long file, a part at a time.
"""
