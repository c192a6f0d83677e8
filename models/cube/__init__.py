"""Operators of the Ascend C cube library."""
