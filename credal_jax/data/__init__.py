"""Reads annotators' votes into a vote table. Nothing here imports JAX.

`read.py` runs the steps in order. `sources` and `formats` give tables of cells, and `tools`
converts annotation tools' exports. `roles` decides what each column holds, and `items` gathers rows
into items. `long_table` lists every vote, as `answers` parses it, and `counting` adds them up.
"""
