"""The built-in operators, one file each, grouped by family."""
