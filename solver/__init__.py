"""Expressions, `Model` and the engines. Knows no operator and no chip by name."""
