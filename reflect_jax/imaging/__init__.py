"""Array functions, independent of file formats and methods."""
