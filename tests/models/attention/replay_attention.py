"""Walks through one attention task, and records what each memory must hold. It shares nothing with the model."""

from collections import defaultdict

BITS = {"float32": 32, "float16": 16, "bfloat16": 16, "int8": 8, "int4": 4}


def cut(length, step):
    """The pieces that cover a length. Each has a buffer of the full step."""
    return list(range(0, length, step))


class Memories:
    """Named buffers, each as large as the most that was ever put in it."""

    def __init__(self):
        self.bits = defaultdict(dict)

    def put(self, memory, name, rows, columns, bits):
        held = self.bits[memory]
        held[name] = max(held.get(name, 0), rows * columns * bits)

    def raw(self, memory, name, size):
        self.put(memory, name, 1, size, 8)

    def bytes(self):
        return {memory: sum(held.values()) // 8 for memory, held in self.bits.items()}


class Task:
    """A task with enough steps to go round every ring. `faults` are the things that the kernel could not do."""

    def __init__(self, problem, tiling, *, on_950):
        self.p, self.t, self.on_950 = problem, tiling, on_950
        self.plan = problem.get("plan", {})
        self.memories, self.faults = Memories(), set()
        self.bits = BITS[problem["dtype"]]
        self.cache_bits = BITS[problem.get("kv_dtype", problem["dtype"])]
        self.cube_bits = self.bits if on_950 else self.cache_bits
        self.stacked = len(cut(self.bits, self.cube_bits))  # a value is written as so many digits of the cube's type
        self.rows = 16 * len(cut(tiling["block_q"] * tiling["heads_per_task"], 16))
        self.has_slots = self.plan.get("l1") == "slots"
        for step in range(max(tiling["stages"], tiling.get("kv_slots", 1), 3)):
            self._load_slots() if self.has_slots else self._load_whole(step)
            self._multiply(step)
            self._softmax_on_950(step) if on_950 else self._softmax(step)

    def _load_whole(self, step):
        p, t, put = self.p, self.t, self.memories.put
        is_wide = self.on_950 and self.bits == 16 and p["head_dim"] > 256
        q_turn = step % 2 if self.on_950 and not is_wide else 0
        for digit in range(self.stacked):
            put("L1", ("Q", q_turn, digit), self.rows, p["head_dim"], self.cube_bits)
            for block in range(1 if self.on_950 else t["kv_stack"]):
                put("L1", ("P", step % 3 if self.on_950 else 0, block, digit), self.rows, t["block_kv"], self.cube_bits)
        for name, width in (("K", p["head_dim"]), ("V", p["head_dim_v"])):
            put("L1", (name, step % t["kv_buffers"]), t["block_kv"], 128 if is_wide else width, self.cube_bits)
        if is_wide and any(len(cut(t[step], 128)) > 1 for step in ("d_step", "dv_step")):
            self.faults.add("slice-steps")

    def _load_slots(self):
        """Q fills slots of the first ring, and P then takes their place. A slot fits a piece of either ring."""
        t = self.t
        for ring in ("qp_slots", "kv_slots"):
            for slot in range(t[ring]):
                for rows in (self.stacked * t["row_step"], t["block_kv"]):
                    self.memories.put("L1", (ring, slot), rows, t["d_l1"], self.cube_bits)
        edges = cut(t["d_l1"] + 1, t["d_step"])
        if edges[-1] != t["d_l1"] or t["row_step"] % 16 or max(t["block_kv"], t["dv_step"]) > t["d_l1"]:
            self.faults.add("slot-steps")
        q_pieces, p_pieces = [], []
        for _ in cut(self.rows, t["row_step"]):
            q_pieces += cut(self.p["head_dim"], t["d_l1"])
            room = 0
            for block in range(t["kv_stack"]):
                if room < t["block_kv"]:
                    p_pieces.append(block)
                    room = t["d_l1"]
                room -= t["block_kv"]
        if max(len(q_pieces), len(p_pieces)) > t["qp_slots"] or not t["kv_slots"]:
            self.faults.add("slot-count")

    def _multiply(self, step):
        t, put = self.t, self.memories.put
        rows = self.stacked * (t["row_step"] if self.has_slots else self.rows)
        for depth, columns in ((t["d_step"], t["block_kv"]), (t["block_kv"], t["dv_step"])):  # Q K^T, and P V
            put("L0A", step % t["l0_buffers"], rows, depth, self.cube_bits)
            put("L0B", step % t["l0_buffers"], depth, columns, self.cube_bits)
            put("L0C", step % t["l0c_buffers"], rows, columns, 32)

    def _softmax(self, step):
        p, t, put, raw = self.p, self.t, self.memories.put, self.memories.raw
        keys, mine, stage = t["block_kv"] * t["kv_stack"], len(cut(self.rows, 2)), step % t["stages"]
        if self.plan.get("accumulator") == "gm":
            for columns in (keys, p["head_dim_v"]):
                for queue in ("in", "next in", "out", "temporary"):
                    put("UB", queue, t["vec_rows"], columns, 32)
            raw("UB", "scratch", 32 * 1024)
            for statistic in [*((stage, number) for number in range(6)), "first maximum", "first sum"]:
                raw("UB", statistic, 1024)
            return
        for name in ("accumulator", "partial"):
            put("UB", name, mine, p["head_dim_v"], 32)
        for statistic in ((stage, "scale"), (stage, "sum"), "maximum", "old maximum", "total"):
            put("UB", statistic, mine, 1, 32)
        for name, bits in (("S", 32), ("next S", 32), ("P", self.bits), ("mask", self.bits if p["causal"] else 0)):
            put("UB", name, t["vec_rows"], keys, bits)

    def _softmax_on_950(self, step):
        p, t, put, raw = self.p, self.t, self.memories.put, self.memories.raw
        if t["kv_stack"] != 1:
            self.faults.add("one-block")
        mine, width = len(cut(self.rows, 2)), 64 * len(cut(p["head_dim_v"], 64))
        put("UB", ("S", step % 2), mine, t["block_kv"], 32)
        put("UB", ("P", step % 2), mine + 1, t["block_kv"], self.bits)
        raw("UB", "partial", 32 * 1024) if width > 128 else put("UB", ("partial", step % 2), mine, width, 32)
        raw("UB", "accumulator", 32 * 1024) if width > 256 else put("UB", "accumulator", mine, width, 32)
        raw("UB", "statistics", 6912)
        if p["causal"]:
            raw("UB", ("mask", step % 2), 8 * 1024)
        if self.cache_bits != self.bits:
            keys = len(cut(t["block_kv"], 4))
            put("UB", ("narrow", step % 3), keys, width, 8)
            put("UB", ("wide", step % 2), keys, width, self.bits)
            raw("UB", ("padding", step % 2), 1024)
            for name in ("K scale", "K offset", "V scale", "V offset"):
                raw("UB", name, 3 * 1024)


def parts(keys, step, count):
    """The keys of each part, when the steps of a task go to its parts in turn."""
    dealt = [0] * count
    for number, start in enumerate(cut(keys, step)):
        dealt[number % count] += min(step, keys - start)
    return dealt
