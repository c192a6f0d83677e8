"""The 3D convolution gradients."""

from tilesat.formats.dialects import Dialect

DIALECT = Dialect()
