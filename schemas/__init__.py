"""Plain data, checked when constructed: problems, chips and results."""
