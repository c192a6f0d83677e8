"""A verdict on a dump hides nothing: no damaged struct, and no type that was assumed."""

import json
import struct

import pytest

import tilesat
from tilesat.models.matmul.tcube import MEMBERS

WORDS = "16,512,1024,768,768,128,256,768,128,256,64,4,8,1,1,1,0,0,0,328704,131072,0,1,1,1,1,2,4,0,0,2,2,1" + ",0" * 17


def verdicts(text):
    return [row.legal for row in tilesat.verify_file("matmul", text.encode())]


@pytest.mark.parametrize(("line", "message"), [(f"{WORDS} rank=3", "'rank' is no"), (WORDS[:31], "has 8 words")])
def test_a_damaged_line_of_words_is_named(line, message):
    with pytest.raises(tilesat.InputError, match=f":2:? {message}"):
        verdicts(f"10:01 tiling data: {WORDS}\n10:02 tiling data: {line}\n")


@pytest.mark.parametrize(
    "listing",
    [
        "00000000: 1000 0000 0002 0000  ........\n00000010: 0003 0000 8000 0000  ........\n",
        "00000000  10 00 00 00 00 02 00 00  |........|\r\n00000010  00 03 00 00 80 00 00 00  |........|\r\n",
        "0000000 0010 0000 0200 0000\n0000020 0300 0000 0080 0000\n",
        "0000000    16    512    1024    768\n0000016    768    128    256    768\n",
    ],
    ids=["xxd", "hexdump -C", "od -x", "od -A d -t d4"],
)
def test_an_address_is_never_taken_for_a_word(listing):
    with pytest.raises(tilesat.InputError, match="start with addresses"):
        verdicts(listing)


def test_lines_that_od_left_out_are_named():
    with pytest.raises(tilesat.InputError, match="left out"):
        verdicts("  16  512  1024  768\n   0    0     0    0\n*\n   0    0\n")


def test_plain_hexadecimal_lines_are_read():
    data = struct.pack("<50i", *json.loads(f"[{WORDS}]"))
    assert verdicts(data.hex("\n", -30)) == [True]


def test_the_other_lines_of_a_log_are_passed_over():
    assert verdicts(f"shape: 512, 768\ninput data: none\ntiling data: {WORDS}\nsize of data: 200\n") == [True]


@pytest.mark.parametrize("lacking", ["Ka", "baseM"])
def test_an_object_that_lacks_a_member_is_not_judged(lacking):
    whole = dict(zip(MEMBERS, json.loads(f"[{WORDS}]"), strict=True))
    partial = {name: value for name, value in whole.items() if name != lacking}
    assert verdicts(json.dumps([whole, partial])) == [True, None]


@pytest.mark.parametrize("structs", [1, 2])
def test_the_verdict_names_the_type_that_it_assumed(cli, tmp_path, structs):
    (tmp_path / "words.txt").write_text(f"{WORDS}\n" * structs)
    verify = ("verify", "matmul", "--tiling", tmp_path / "words.txt")
    assert cli(*verify).out.count("taken to be float16") == 1
    assert "taken to be" not in cli(*verify, "dtype=fp16").out


STATEMENTS = "".join(f"tiling.{name} = {word};\n" for name, word in zip(MEMBERS, WORDS.split(","), strict=True))
TOO_WIDE = WORDS.replace("768,128,256,64", "768,128,1024,64")
TWO_TILES = WORDS.replace("16,512,1024,768,768,128", "8,512,1024,768,768,256")
TENSORS = f"ids: {list(range(100, 160))}\nscores: {[0.5] * 50}\nmask: {[1] * 64}\n"


@pytest.mark.parametrize("spelt", [TOO_WIDE, struct.pack("<50i", *json.loads(f"[{TOO_WIDE}]")).hex(" ")])
def test_a_log_may_have_both_statements_and_words(spelt):
    words = f"tiling data: {spelt}\n"
    assert verdicts(words + TENSORS + STATEMENTS + words) == [False, True, False]
    assert verdicts(f"chose baseM for this shape\n{TENSORS}{words}") == [False]


def test_json_may_have_both_objects_and_words():
    whole = dict(zip(MEMBERS, json.loads(f"[{WORDS}]"), strict=True))
    assert verdicts(f'{json.dumps(whole)}\n{{"words": [{TOO_WIDE}]}}\n') == [True, False]


@pytest.mark.parametrize(
    ("line", "message"), [(WORDS[:-20], "has 40 words"), (f"7,7,{WORDS}", "--offset 2"), (f"{WORDS} ok", "'ok' is no")]
)
def test_damaged_words_beside_statements_are_named(line, message):
    with pytest.raises(tilesat.InputError, match=message):
        verdicts(f"{STATEMENTS}data: {line}\n")


def test_a_cut_list_is_named_under_any_heading():
    with pytest.raises(tilesat.InputError, match=":3 has 8 words"):
        verdicts(f"first: {WORDS}\nsecond: {WORDS}\nsecond: {WORDS[:31]}\n")


def test_a_table_of_the_members_is_no_list_of_words():
    with pytest.raises(tilesat.InputError, match="no tiling data"):
        verdicts(f"{','.join(reversed(MEMBERS))}\n{WORDS}\n")


def test_a_size_that_is_set_again_is_not_passed_over():
    assert verdicts(f"shape.M = 3;\n{STATEMENTS}tiling.M = 4096;\n") == [True, None]


@pytest.mark.parametrize("added", ["tiling.set_tile(99999);", "copy.set_tile(99999); copy.set_cores(1);"])
def test_an_edit_after_a_vector_struct_is_not_passed_over(cli, tmp_path, added):
    code = cli("solve", "elementwise", "n=4096", "--emit", "cpp").out
    (tmp_path / "tiling.h").write_text(f"{code}{added}\nshape.n = 3;\n")
    assert [row.legal for row in tilesat.verify_file("elementwise", tmp_path / "tiling.h")] == [True, None]


@pytest.mark.parametrize("structs", [1, 2])
def test_the_verdict_names_the_kind_of_kernel_that_the_words_suit(cli, tmp_path, structs):
    (tmp_path / "words.txt").write_text(f"{TWO_TILES}\n" * structs)
    printed = cli("verify", "matmul", "--tiling", tmp_path / "words.txt").out
    assert printed.count("legal with kernel=") == structs and "No legal tiling" not in printed
