"""Expressions, `Model` and the engines. Knows no operator and no chip by name."""

DEFAULT_SECONDS = 60.0  # the time limit of a search
DEFAULT_TABLE_SECONDS = 600.0  # that of a dispatch table, which takes many searches
