"""Puts users' words into generated C++ and Python so that they stay words."""

import keyword
import re
from collections.abc import Collection, Iterable

from tilesat.schemas.terms import FieldValue

_CPP_RESERVED = """
alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class compl
concept const consteval constexpr constinit const_cast continue co_await co_return co_yield decltype default delete do
double dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable namespace
new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires return
short signed sizeof static static_assert static_cast struct switch template this thread_local throw true try typedef
typeid typename typeof union unsigned using virtual void volatile wchar_t while xor xor_eq
NULL assert errno linux main offsetof std unix
"""
_RESERVED = frozenset([*_CPP_RESERVED.split(), *keyword.kwlist])
_PLAIN = frozenset(range(0x20, 0x7F)) - frozenset(b'"\\?*')  # no escape, trigraph or end of a comment can form


def cpp_string(text: str) -> str:
    """A string literal of printable ASCII, which is safe inside a comment as well."""
    encoded = text.encode(errors="replace")
    return '"' + "".join(chr(byte) if byte in _PLAIN else f"\\{byte:03o}" for byte in encoded) + '"'


def cpp_value(value: FieldValue) -> str:
    """A field's value as a C++ literal."""
    return cpp_string(value) if isinstance(value, str) else str(value).lower()


def cpp_type(value: FieldValue) -> str:
    """The C++ type that holds a field's value."""
    return {str: "const char*", bool: "bool", float: "double"}.get(type(value), "long long")


def identifiers(names: Iterable[str], taken: Collection[str] = ()) -> list[str]:
    """An identifier for each name, as near to it as can be: valid in both languages, distinct, and not `taken`."""
    found: dict[str, None] = {}
    for name in names:
        word = re.sub(r"[^0-9A-Za-z]+", "_", name).strip("_")[:80]
        if not word[:1].isalpha():
            word = f"x{word}"
        spelling, number = word, 1
        while spelling in _RESERVED or spelling in found or spelling in taken:
            number += 1
            spelling = f"{word}_{number}"
        found[spelling] = None
    return list(found)
