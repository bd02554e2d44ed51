"""A fitted model and its file. It does not know who calls it."""
