"""The template tiling key model."""
