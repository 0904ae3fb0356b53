"""Each kind of file or object as a `Sheet` of cells, with no view yet of what they mean."""
