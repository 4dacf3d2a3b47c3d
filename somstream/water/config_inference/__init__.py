"""Infer a water stream's config from a data file, for `somstream init water`. The daemon does not import this."""
