"""The claims."""

from experiments.tables.cells import Tables

TABLES: Tables = {}
