"""The limits on input, each of which is far above real annotation files."""

FILE_BYTES = 2**30  # of text, after decompression
ROW_CHARACTERS = 2**22
NESTING = 16
COLUMNS = 10_000
CLASSES = 500
CONCEPTS = 500
VOTES = 1_000_000  # in one count
TABLE_CELLS = 2**28  # items x slots x classes
