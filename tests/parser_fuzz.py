"""Mutates what users type or bring, and looks for a traceback or a hang. Key headers have their own `fuzz.py`.

python -m tests.parser_fuzz GROUP CPU_SECONDS [SEED], where the groups are the keys of PARSERS.
"""

import contextlib
import functools
import io
import json
import random
import re
import signal
import struct
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import tilesat
from tests.models.blocks.test_error_formats import GRID, SMEM, UB, WORDINGS
from tests.models.conv import test_bank
from tests.models.cutlass.test_profiler import RUN
from tilesat import akg
from tilesat.cli import batch_display, kernel_display, key_display
from tilesat.cli.options import Arguments
from tilesat.core.io.read import read_json
from tilesat.core.io.words import read_words
from tilesat.core.loading import operator
from tilesat.core.request import Request
from tilesat.models.akg.dialect import open_entry
from tilesat.models.akg.repository import Entry
from tilesat.models.blocks.compiler_log import EXAMPLE
from tilesat.models.matmul.tcube import MEMBERS
from tilesat.schemas.errors import InputError, LimitError
from tilesat.solver.expr.expression import Expr
from tilesat.solver.queries.over_sizes import TileRule
from tilesat.tools.batch.sources import NetworkOptions, open_source
from tilesat.tools.shapes.program import read_tilings
from tilesat.tools.shapes.ranges import Shapes
from tilesat.tools.shapes.rule_text import read_rule

HANG_SECONDS = 10
EXAMPLES = Path(__file__).parents[1] / "examples"
NUMBERS = [0, 1, 2, 3, 16, 17, 64, 65, -1, 4096, 2**31 - 1, 2**31, 2**48, 2**50, 2**63, 2**64, "9" * 5000, "1e999", 0.5]
WORDS = [
    *"()[]{},;:=.-+*/%<>&|~#_\\\"' \0\r\n\t", "**", "//", "<<", "==", "..", " if 1 else ", " and ", " or ", "not ",
    " in ", "min(", "gcd(", "next_pow2(", "abs(", "lambda:", "true", "None", "null", "NaN", "inf", "[]", "{}", '""',
    "0x20", "\u0663", "\u00b2", "\u5206", "\u2028", "\ufeff", "\x1b[31m", "\xa0", "\udcff",
]  # fmt: skip
_PIECES = re.compile(r"[^\W\d]+|\d+|\s+|.", re.S)
SIDES = {"a": range(-3, 9), "b": [0, 1, 2, 16, 1000]}
CONV = {"n": 32, "c": 256, "h": 14, "w": 14, "co": 256, "kh": 3, "kw": 3, "pad": 1}
AKG_PROBLEMS = {
    "conv": CONV,
    "conv-backprop-filter": CONV,
    "akg-matmul": {"m": 256, "n": 256, "k": 256},
    "akg-vector": json.loads((EXAMPLES / "akg/tables.json").read_text()),
}


def condition(text, _folder):
    model = tilesat.Model()
    for name, values in {**SIDES, "kind": ["row", "col"], "flag": [False, True]}.items():
        model.choose(name, values)
    tilesat.space(model).where(text).count()


def restriction(text, _folder):
    tilesat.tuning_space({**SIDES, "kind": ["row", "col"], "flag": [False, True], "x": [0.5, 1, 2.25]}, text).count()


def problem(text, _folder):
    op, *words = text.split(" ")
    request = Arguments(op.replace("ROPE", str(EXAMPLES / "kernels/rope.toml")), words).request
    Shapes(request) if ".." in text else request.space()


def chip_and_fix(text, _folder):
    changes, _, fix = text.partition("\n")
    Arguments("matmul", ["m=64 n=64 k=64"], chip_changes=[changes], fix=[fix]).request.space()


def rule(text, folder):
    model = tilesat.space("matmul", m=64, n=64, k=64).model
    lines = read_rule(_saved(folder / "fuzzed.rule", text))
    TileRule.read(lines, model, {"m": Expr.named("m"), "n": 64}).at({"m": 100})


def attrs(text, _folder):
    op, _, words = text.partition(" ")
    akg.check(tilesat.space(op, **AKG_PROBLEMS.get(op, {})), read_words([words], "attrs"), nearest=False, time_limit=1)


def repository_keys(text, _folder):
    graph, shapes, dtypes, own = [*text.split("\n"), "", "", ""][:4]
    matmul = operator("akg-matmul")
    open_entry(matmul, Entry((graph, shapes, dtypes), {"dim": own}, {}), matmul.catalogue[matmul.default_chip])


def repository(text, folder):
    akg.check_repository(_saved(folder / "fuzzed.json", text), output=folder / "out.json")
    read_json((folder / "out.json").read_text(), "out.json")


def log(text, _folder):
    tilesat.overflow(text, {"BLOCK": 48000})


def error_and_config(text, _folder):
    """The last line is the config."""
    log, _, config = text.rpartition("\n")
    advice = tilesat.overflow(log, [config] if config.strip() else [])
    with contextlib.redirect_stdout(io.StringIO()):
        kernel_display.show_advice(advice, None)


def kernel(text, folder):
    space = tilesat.space(_saved(folder / "fuzzed.toml", text))
    space.verify({name: field.decode(field.domain.values[0]) for name, field in space.model.variables.items()},
                 repair=False, time_limit=1)  # fmt: skip


def cube_tiling(text, folder):
    name = ("fuzzed.log", "fuzzed.txt", "fuzzed.json")[len(text) % 3]
    tilesat.verify_file("matmul", _saved(folder / name, text), time_limit=1, word_offset=2 if "@" in text else None)


def cube_bytes(text, _folder):
    """Each number becomes a word."""
    words = [int(digits[:20]) % 2**32 for digits in re.findall(r"-?[0-9]+", text)]
    tilesat.verify_file("matmul", struct.pack(f"<{len(words)}I", *words)[text.count("(") :], time_limit=1)


def own_struct(text, folder):
    tilesat.verify_file(
        "reduce" if "reduce" in text else "elementwise", _saved(folder / "fuzzed.h", text), time_limit=1
    )


def t1_values(text, folder):
    parameters = [{"Name": "a", "Values": text}, {"Name": "block_size_x", "Values": [1, 64]}]
    space = {"TuningParameters": parameters, "Conditions": [{"Expression": "a != block_size_x"}]}
    t1_file(json.dumps({"ConfigurationSpace": space}), folder)


def t1_file(text, folder):
    tilesat.space(_saved(folder / "t1.json", text)).count()


def key_log(text, _folder):
    for info in _softmax_keys().decode_log(text):
        key_display.explanation(info)


@functools.cache
def _softmax_keys():
    return tilesat.keys(EXAMPLES / "keys/softmax_tiling_key.h")


def key_branches(text, folder):
    keys = tilesat.keys(_saved(folder / "kernel.cpp", text))
    keys.check()
    key_display.explanation(keys.decode(keys.count() + sum(keys) % 2**63))


def key_config(text, folder):
    _saved(folder / "a_key.h", (EXAMPLES / "keys/softmax_tiling_key.h").read_text())
    tilesat.check_keys(folder / "a_key.h", config=_saved(folder / "keys.toml", text))


def key_baseline(text, folder):
    header = _saved(folder / "a_key.h", (EXAMPLES / "keys/mistakes.h").read_text())
    tilesat.check_keys(header, baseline=_saved(folder / "known.json", text), update_baseline=len(text) % 2 == 0)


def profile(text, folder):
    """The cells of one kernel, with `|` between them."""
    cells = ['"' + cell.replace('"', '""') + '"' for cell in text.split("|")]
    path = _saved(folder / "profile.csv", f"{PROFILE_HEADER}\n{','.join(cells)}\n")
    open_source(path, Request.of(None, {}), NetworkOptions({}, None, False, True))
    if _is_followed_up(text):
        with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())), tempfile.TemporaryDirectory() as scratch:
            done = tilesat.batch(path, Path(scratch, "results.jsonl"), workers=1, vector=True, time_limit=1)
            batch_display.show_batch(done)


def program_rows(text, folder):
    path = _saved(folder / "printed.csv", text)
    read_tilings(_add_shapes(), path)
    if _is_followed_up(text):
        tilesat.prove("elementwise", run=["cat", str(path)], n="1..3", time_limit=2)


@functools.cache
def _add_shapes():
    return Shapes(Request.of("elementwise", {"n": "1..3"}))


def _is_followed_up(text):
    """What comes after reading is slow, so only some cases go on to it."""
    return len(text) % 16 == 0


def profiler_table(text, folder):
    tilesat.verify_file("cutlass-gemm", _saved(folder / "report.csv", text), time_limit=1)


def convolution_bank(text, folder):
    tilesat.verify_file("conv2d", _saved(folder / "Ascend950PR_9589_32_AiCore_Conv2DV2_runtime_kb.json", text))


def network(text, folder):
    """The model is given in onnx's own text form."""
    import onnx

    try:
        model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>' + text)
    except Exception as error:  # onnx's, of several kinds
        raise InputError(str(error)) from None
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    options = NetworkOptions({"n": 2} if "[n," in text else {}, None, len(text) % 2 == 0, True)
    open_source(folder / "model.onnx", Request.of(None, {}), options)


def _saved(path, text):
    path.write_bytes(text.encode(errors="surrogateescape"))
    return path


CONDITIONS = [
    "a * b <= 64 and not (a % 2 == 1 or b // 3 > a)",
    "kind == 'row' or flag and a in [1, 2, b] and kind not in ('col',)",
    "0 < min(a, b, 7) ** 2 <= max(abs(-a), ceil_div(b, a)) + align_up(a, 16)",
    "(gcd(a, b) if flag else next_pow2(b)) != select(a > 2, 1, 2 ** 10)",
]
RESTRICTIONS = ["a / b * x >= 0.5 and (a or b) << 2 < 2 ** a", "(p['a'] > 1) & (int(x) < float(b) % 3) | bool(kind)"]
DIM = "0 0 8 8 0 1 16 16 0 2 16 16 0 3 16 16 0 4 16 4"
CUBE = dict.fromkeys(MEMBERS, 0) | dict(zip(MEMBERS, [
    16, 512, 1024, 768, 768, 128, 256, 768, 128, 256, 64, 4, 8, 1, 1, 1, 0, 0, 0, 328704, 131072, 0, 1, 1, 1, 1, 2, 4,
    0, 0, 2, 2, 1,
], strict=False))  # fmt: skip
CUBE_WORDS = " ".join(map(str, CUBE.values()))
CUBE_LABEL = '// tilesat {"op": "matmul", "chip": "910b3", "problem": {"dtype": "fp16", "kernel": "api"}, "tiling": {}}'
PROFILE_HEADER = (
    "Type,Duration(us),Block Dim,aic_total_cycles,aicore_time(us),Input Shapes,Input Data Types,Input Formats,"
    "Output Shapes,Output Data Types,Output Formats"
)


def _statements(form, members):
    return "".join(form.format(*member) + "\n" for member in members.items())


PARSERS = {
    "expressions": {condition: CONDITIONS, restriction: CONDITIONS + RESTRICTIONS},
    "words": {
        problem: [
            "matmul m=64,n=4096 k=128 dtype=int8 trans_b=true batch=2",
            'matmul {"m":64,"n":64,"k":64,"bias":true}',
            "matmul m=1..8192 n=16..4096:16 k=64",
            "conv fmap_shape=32,3,224..256,224 filter_shape=[64,3,7,7] pad=1,1,1,1,stride=2,2",
            "conv3d-backprop-input x_shape=8,64,16,56,56 filter_shape=128,64,3,3,3 stride=2 pad=1 groups=1",
            "cutlass-gemm m=4096 n=4096 k=4096 layout_B=col element_A=f16",
            "ROPE rope_dim=32..256:2 heads=8",
            'ROPE sizes={"tokens":1,"heads":2,"rope_dim":"2..64"}',
        ],
        chip_and_fix: ["l1=256KiB,ub=0.25MiB;l0c=131072\nbaseM=128,baseN=256 stepKa=4"],
        rule: ["# rows\nshare = max(m // 20, 1)\nsingleCoreM = share, singleCoreN = n\nbaseM = min(128, share ** 2)\n"],
    },
    "akg": {
        attrs: [
            "conv conv_tile=9,128,64,64,128,9,bypass=0",
            'conv {"conv_tile": [9, 128, 64, 64, 128], "dim": "", "bypass": 1, "other": true}',
            "conv dim=0 0 1 0 0 0 8 0 0 H 9 0 0 W 9 0 0 4 16 0 0 5 16 0 0 5 3 0 0 5 3 0 0 KC0 16 0",
            'conv-backprop-filter {"conv_tile": [16, 3, 3, 16, 1, 16, 16, 16, 16, 16]}',
            f'akg-matmul {{"dim": "{DIM}", "bypass": 0}}',
            'akg-vector {"dim": "0 0 4 1 0 1 96 1"}',
            'akg-vector {"bind_block": "2 1", "bind_thread": [32]}',
        ],
        repository_keys: [
            f"2.MatMul12_0_1.2\n48_128_16_16.48_192_16_16.192_128_16_16\nfloat16--\n{DIM}",
            "3.BatchMatMul23.Add12.4\n4_32_40_16_16.4_20_32_16_16.4_20_40_16_16-\nfloat16--.float32\n"
            "0 0 1 1 0 1 10 10 0 2 10 10 0 3 16 16 0 4 16 16 0 5 8 4",
        ],
        repository: [json.dumps({"2.MatMul12_0_0.2": {"16_16_16_16--": {"float16--": own}}})
                     for own in ({"dim": DIM}, {"metadata": {"attrs": {"dim": DIM, "bypass": 0}}})],
    },
    "kernels": {
        log: [EXAMPLE, f"\x1b[31merror: {EXAMPLE}!\r\ncbuf overflow, requires 8388608 bits while 4194304 bits avail"],
        kernel: [
            *(path.read_text() for path in sorted(EXAMPLES.glob("kernels/*.toml"))),
            'sizes = { N = 4096 }\nblocks = { B = { min = 16, max = 512, multiple_of = 16 } }\ngrid = ["N // B"]\n'
            'require = ["B >= 32"]\nreserve = { UB = 8192 }\n[buffers]\nx = { shape = ["B", 8], dtype = "fp16" }\n'
            '[[reported]]\nat = { B = 512 }\nmemory = "UB"\nbytes = 300000\n',
        ],
    },
    "errors": {
        error_and_config: [
            *(f"{wording}\n{config}" for wording, _ in WORDINGS
              for config in ("", "BM: 64, BN: 256, BK: 32, num_stages: 3", "Config({'ROWS': 96, 'mode': 'simd'})")),
            f"{SMEM} for benchmark choice Caller(k.py, BLOCK_K=128, BLOCK_M=128, BLOCK_N=64, num_stages=4)\n" * 2,
            f"{GRID}\n[rank0]: {UB}\nBLOCK=4096,multibuffer=False",
            "Vec buffer usage (229376 bytes) exceeds platform limit (188416 bytes). The first 131072 bytes of that "
            "space are reserved\nROWS=96",
            "out of resource: tensor memory, Required: 1024, Hardware limit: 512. coreDim=0\n",
        ],
    },
    "tcube": {
        cube_tiling: [
            CUBE_WORDS,
            f"@: 7 7 {CUBE_WORDS} 0",
            f"[INFO] tiling data: {CUBE_WORDS}\nnext\n[INFO] tiling data: [{CUBE_WORDS.replace(' ', ', ')}]\n",
            " ".join(f"{word:#x}" for word in CUBE.values()),
            struct.pack("<50i", *CUBE.values()).hex(" "),
            _statements("[INFO] ASCENDC(12,python): tiling.{} = {}", CUBE),
            _statements("[rank1]: MatmulTiling: {} = {}", CUBE) + f"words = {CUBE_WORDS}",
            f"{CUBE_LABEL}\n" + _statements("t->set_{}({});  // x", CUBE),
            json.dumps({"matmulTiling": [CUBE]}),
            f"{json.dumps(CUBE)}\n" * 2,
        ],
        cube_bytes: [CUBE_WORDS],
    },
    "structs": {
        own_struct: [
            '// tilesat {"op": "reduce", "chip": "910b3", "problem": {"kind": "rmsnorm", "rows": 80, "cols": 64}}\n'
            + _statements("tiling.set_{}({});", {"rows": 80, "cols": 64, "cores": 40, "rows_per_core": 2,
                                                 "tile_rows": 1, "tile_cols": 64, "stat_rows": 1, "buffers": 2}),
            '// tilesat {"op": "elementwise", "problem": {"n": 4096, "function": "add"}}\n'
            + _statements("tiling.{} = {};", {"n": 4096, "cores": 4, "per_core": 1024, "tile": 512, "buffers": 2,
                                              "split": 0}),
        ],
    },
    "t1": {
        t1_values: [
            "[16] + list(range(32, 129, 32))",
            "[2**i * j for i in range(5) if i % 2 == 0 for j in (1, -3)]",
            "[1 << 3, 7 // 2, 0.5 / 4 - 1, True, 'row']",
        ],
    },
    "key-logs": {
        key_log: [
            "[ERROR] RUNTIME(1,python): Value 1536 for parameter funcEntry is invalid.\n"
            "[ERROR] OP(1,python): failed, kernel name: Softmax_a1, tiling key: 1536",
            "[INFO] \x1b[31mtilingKey is [0x4601]\x1b[0m, funcEntry=257UL\nkernel name: Add, tiling_key 3",
        ],
    },
    "key-branches": {
        key_branches: [
            "#define HALF 1\nif (TILING_KEY_IS(HALF)) { A(); } else if (TILING_KEY_IS(20UL)) { B(); }\n",
            "#define KEY(a, b) a##b\n#if !X\nif (TILING_KEY_LIST(KEY(1, 0), 10000000000000000001)) {}\n#endif\n",
            "if (TILING_KEY_IS(0x10) || TILING_KEY_IS(1 + (2 << 3)) /* TILING_KEY_IS(5) */ || TILING_KEY_IS(7)) {}",
        ],
    },
    "profiles": {
        profile: [
            'MatMulV3|53.5|20|1900000|52|"64,256;128,256;128"|DT_BF16;DT_BF16;FLOAT|ND;ND;ND|"64,128"|DT_BF16|ND',
            'BatchMatMul|7|32|N/A|N/A|"8,2,4,16,16;2,2,16,16"|FLOAT16;FLOAT16|FRACTAL_NZ;FRACTAL_NZ|"8,2,4,16,16"|'
            "FLOAT16|FRACTAL_NZ",
            'QuantBatchMatmulV3|9|8|1|1|"64,256;256,128;128;;;64"|INT8;INT8;FLOAT;;;FLOAT|ND;ND|"64,128"|FLOAT16|ND',
            'WeightQuantBatchMatmulV2|9|8|1|1|"8,256;256,128;2,128"|FLOAT16;INT8;FLOAT16|ND;ND|"8,128"|FLOAT16|ND',
            'FlashAttentionScore|9|8|1|1|"64,1,256;64,1,128;64,1,128;;;;2048,2048"|DT_BF16|ND|"1,4,64,8"|FLOAT|ND',
            'FlashAttentionScore|9|8|1|1|"1,4,64,64;1,2,32,64;1,2,32,64"|FLOAT16|ND|"1,4,64,8"|FLOAT|ND',
            *(f'{kind}|4|40|0|0|"64,128;128;128"|FLOAT;FLOAT|ND;ND|"64,128;64,1"|FLOAT;FLOAT|ND;ND'
              for kind in ("Add", "Cast", "SwiGlu", "SoftmaxV2", "RmsNorm", "LayerNormV4")),
        ],
    },
    "programs": {
        program_rows: [
            "n,cores,per_core,tile,buffers\n1,1,16,16,2\n2,1,16,16,2\n3,1,16,16,2\n",
            'starting\r\nN;Tile;Per-Core;note\r\n3;16;16;"a, b"\r\n\r\n1;32;32;\r\n2;16;16;c\r\n',
        ],
    },
    "library-parsed": {  # csv, json, tomllib or onnx does the parsing
        profiler_table: [",".join(RUN) + "\n" + ",".join(map(str, RUN.values())) + "\n"],
        convolution_bank: [json.dumps({"op": "Conv2DV2", "info_dict": test_bank.INFO, "knowledge": known})
                           for known in (test_bank.FLAT, test_bank.ROWS)],
        network: [
            "g (float[n,4,8,8] x, float[6,2,3,3] w, float[6,4,2,2] t) => (float y) <int64[2] s = {-1, 8}> {"
            "c = Conv<group=2, pads=[1,1,1,1], strides=[1,1]>(x, w) d = ConvTranspose<strides=[2,2]>(c, t) "
            'r = Reshape(d, s) e = Einsum<equation="ak,bk->ab">(r, r) y = Softmax<axis=-1>(e)}',
            "g (float16[n,8,64] x, uint8[96,2,16] w, float16[192] s, float16[64,192] p) => (float16 y) {"
            "q = com.microsoft.MatMulNBits<K=64, N=96, bits=4, block_size=32>(x, w, s) "
            'a, k, v = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=1>(q, "", "") '
            "b = com.microsoft.Attention<num_heads=4>(a, p) "
            "y = com.microsoft.MultiHeadAttention<num_heads=2>(b, b, b)}",
            "g (int8[8,16] a, int8[16,4] b, float[4] s, float z) => (float y) {"
            "c = DequantizeLinear(a, z) d = DequantizeLinear<axis=1>(b, s) y = Gemm<transB=0>(c, d, s)}",
        ],
        t1_file: ['{"ConfigurationSpace": {"TuningParameters": [{"Name": "a", "Values": [1, 2.5, "x"]}], '
                  '"Conditions": [{"Expression": "a != 1"}]}}'],
        key_config: ['format = "tilesat-keys/1"\nexclude = ["old"]\ninclude_dirs = ["inc"]\n[[headers]]\n'
                     'path = "a_*.h"\ndefines = { __CCE_AICORE__ = [220, 310], X = "1 + 2", Y = true }\n'],
        key_baseline: ['{"format": "tilesat-keys-baseline/1", "headers": {"a_key.h": ["overlap: x"], "b.h": []}}'],
    },
}  # fmt: skip


def mutate(draw, seeds):
    pieces = _PIECES.findall(draw.choice(seeds))
    for _ in range(draw.choice([1, 1, 1, 2, 3, 6])):
        at = draw.randrange(len(pieces) + 1)
        end = at + draw.choice([1, 1, 2, 5, 20])
        others = _PIECES.findall(draw.choice(seeds))
        match draw.randrange(8):
            case 0:
                del pieces[at:end]
            case 1:
                pieces[at:at] = pieces[at:end] * draw.choice([1, 1, 2, 30, 300])
            case 2:
                pieces[at : at + draw.randrange(2)] = [draw.choice(WORDS)]
            case 3:
                pieces[at:at] = others[draw.randrange(len(others)) :][: end - at]
            case kind:  # a change of number or name keeps the syntax, and so reaches the rules
                same = str.isalpha if kind == 4 else str.isdigit
                values = [*filter(same, others), *(NUMBERS if kind > 4 else []), draw.choice(WORDS)]
                if places := [index for index, piece in enumerate(pieces) if same(piece)]:
                    pieces[draw.choice(places)] = str(draw.choice(values))
    return "".join(pieces)


def cases(group, seed, folder):
    """Without end: a parser's name, its text, and "read", "refused" or the fault."""
    draw = random.Random(seed)
    while True:
        parser, seeds = draw.choice(list(PARSERS[group].items()))
        text, outcome = mutate(draw, seeds), "read"
        try:
            parser(text, Path(folder))
        except (InputError, LimitError):
            outcome = "refused"
        except Exception as error:
            frames = [f"{Path(f.filename).name}:{f.lineno}" for f in traceback.extract_tb(error.__traceback__)]
            outcome = f"{type(error).__name__} at {' '.join(frames[1:4] + frames[-2:])}"
        yield parser.__name__, text, outcome


class HangError(Exception):
    pass


def _hang(*_):
    raise HangError


def main(group, seconds, seed="0"):
    signal.signal(signal.SIGPROF, _hang)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a run that is stopped still prints its figures
    met, slowest = Counter(), 0.0
    start = mark = time.process_time()
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(KeyboardInterrupt):
        for name, text, outcome in cases(group, int(seed), folder):
            signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
            slowest, mark = max(slowest, time.process_time() - mark), time.process_time()
            met[outcome] += 1
            if outcome not in ("read", "refused") and met[outcome] <= 2:
                print(f"{name}: {outcome}: {text!r}", flush=True)
            if mark - start > float(seconds):
                break
    print(f"{met.total()} cases in {mark - start:.0f} s of CPU; the slowest took {slowest:.2f} s; {dict(met)}")
    return int(bool(met.keys() - {"read", "refused"}))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
