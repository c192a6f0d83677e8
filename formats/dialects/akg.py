"""MindSpore AKG's own ways of writing problems and tilings."""

from tilesat.formats.dialects import Dialect

DIALECT = Dialect()
