"""`KernelTable`: pre-built CUTLASS kernels filed by key, as MegEngine's operation table holds them."""

import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tilesat.core.io.files import StrPath
from tilesat.models.cutlass.table_file import KEYS, changed, is_key, read_kernels, read_key
from tilesat.models.cutlass.table_types import (
    MASK_FIELDS,
    Difference,
    Duplicate,
    Filed,
    Key,
    Lookup,
    Near,
    Ranking,
    TableReport,
)
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import resolve_name
from tilesat.schemas.problems.cutlass import SHAPES
from tilesat.solver.boxes import PointTable

if TYPE_CHECKING:
    from tilesat.core.chips import ChipChoice

CONV_KEYS = ("newer", "older")
_NAMED_MATCHES = 5


class _Index:
    """The kernels of one kind. A shape counts as three fields, as in the vendor's key."""

    def __init__(self, kernels: Sequence[Filed], fields: Sequence[str]) -> None:
        self.kernels, self.fields = kernels, fields
        self.points = PointTable(self.point(filed.kernel) for filed in kernels)

    def point(self, key: Key) -> list[Any]:
        words = [getattr(key, name) for name in self.fields if name not in SHAPES]
        return [*words, *(size for shape in SHAPES for size in getattr(key, shape))]


class KernelTable:
    """The kernels of a table, in its order. Filing never fails: `check` reports what a lookup would trip over."""

    def __init__(self, kernels: Sequence[Filed], conv_key: str = "newer") -> None:
        self.kernels = list(kernels)
        self.conv_key = resolve_name("form of ConvolutionKey", conv_key, CONV_KEYS)

    def __len__(self) -> int:
        return len(self.kernels)

    def __iter__(self) -> Iterator[Filed]:
        return iter(self.kernels)

    @functools.cached_property
    def _indices(self) -> dict[str, _Index]:
        omitted = MASK_FIELDS if self.conv_key == "older" else ()
        return {
            kind: _Index(
                [filed for filed in self.kernels if filed.kernel.kind == kind],
                [name for name in schema.model_fields if name not in omitted],
            )
            for kind, schema in KEYS.items()
        }

    @staticmethod
    def is_key(fields: Mapping[str, Any]) -> bool:
        """Whether these fields are a key, for `find`, and not a problem, for `rank`."""
        return is_key(fields)

    @staticmethod
    def changed(fields: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
        """A key or a problem with some fields replaced. A change may be one axis, such as `warp_shape_m`."""
        return changed(fields, changes)

    def duplicates(self) -> list[Duplicate]:
        """Each set of kernels that share a key."""
        sets = [
            [index.kernels[row] for row in rows]
            for index in self._indices.values()
            for rows in index.points.duplicates()
        ]
        return [Duplicate(kernels=kernels, differing=_differing(kernels)) for kernels in sets]

    def check(self, chip: "ChipChoice | None" = None) -> TableReport:
        """Finds duplicate keys and illegal kernels. With no chip, each is checked on the oldest GPU of its arch."""
        from tilesat.models.cutlass.table_check import find_faults

        duplicates = self.duplicates()
        faults, notes = find_faults(self.kernels, chip)
        illegal, not_judged, slow = faults[False], faults[None], faults[True]
        ok: bool | None = True
        if duplicates or illegal:
            ok = False
        elif not_judged:
            ok = None
        return TableReport(
            ok=ok,
            count=len(self),
            kinds=Counter(filed.kernel.kind for filed in self.kernels),
            conv_key=self.conv_key,
            duplicates=duplicates,
            illegal=illegal,
            not_judged=not_judged,
            slow=slow,
            notes=notes,
        )

    def find(self, key: Mapping[str, Any] | Key, /, nearest: int = 3) -> Lookup:
        """The kernel with this key, or the `nearest` keys when there is none. Several matches raise `InputError`.

        A whole kernel may stand for its key.
        """
        _check_count("nearest", nearest)
        kind, wanted = read_key(key.model_dump() if isinstance(key, Key) else key)
        index = self._indices[kind]
        point = index.point(wanted)
        matches = [index.kernels[row] for row in index.points.find(point)]
        if len(matches) > 1:
            places = ", ".join(filed.place for filed in matches[:_NAMED_MATCHES])
            differing = ", ".join(_differing(matches)) or "nothing"
            raise InputError(f"{len(matches)} kernels have this key, at {places}; they differ in {differing}")
        if matches:
            return Lookup(found=True, match=matches[0], nearest=[])
        near = [_near(index.kernels[row], wanted, index.fields) for row in index.points.nearest(point, nearest)]
        return Lookup(found=False, match=None, nearest=near)

    def rank(
        self, problem: Mapping[str, Any], /, chip: "ChipChoice | None" = None, top: int = 8, as_megengine: bool = False
    ) -> Ranking:
        """The `top` cheapest kernels that can run a problem of `cutlass-gemm` or `cutlass-conv`.

        A split-K kernel gets its cheapest number of slices. With `as_megengine`, a GEMM is offered only the kernels
        that MegEngine would look up: one alignment for all operands, and k // n slices when k > n.
        """
        from tilesat.models.cutlass.table_check import rank

        _check_count("top", top)
        return rank(self.kernels, problem, chip, top, as_megengine)


def kernel_table(path: StrPath, /, conv_key: str = "newer") -> KernelTable:
    """Reads a table of kernels. With `conv_key="older"`, the region masks are no part of a convolution's key."""
    return KernelTable(read_kernels(path), conv_key)


def _check_count(name: str, value: int) -> None:
    if not isinstance(value, int) or not 1 <= value < 2**31:
        raise InputError(f"{name} must be a whole number of at least 1, not {value!r}")


def _differing(kernels: Sequence[Filed]) -> list[str]:
    names = type(kernels[0].kernel).model_fields
    return [name for name in names if len({getattr(filed.kernel, name) for filed in kernels}) > 1]


def _near(filed: Filed, key: Key, fields: Sequence[str]) -> Near:
    pairs = {name: Difference(wanted=getattr(key, name), found=getattr(filed.kernel, name)) for name in fields}
    differences = {name: pair for name, pair in pairs.items() if pair.wanted != pair.found}
    return Near(place=filed.place, kernel=filed.kernel, differences=differences)
