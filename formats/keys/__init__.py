"""Reads Ascend C template tiling key headers."""
