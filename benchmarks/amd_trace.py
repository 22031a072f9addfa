"""Follows one wave through a CDNA kernel's machine code, to list the instructions that it executes.

A listing alone cannot say which way a branch on a null pointer or an edge goes. So this computes
the integer instructions, for all 64 lanes, from a real launch's arguments. It does not compute the
tensors' values: it takes them to hold no NaN, and any other test of them to go both ways.
"""

import ctypes
import operator
import re
import struct
from collections.abc import Callable
from typing import Any

from kerndex.build.amd_listing import Kernel

LANES = 64
ALL = (1 << LANES) - 1
WORD = 2**32 - 1
_MOST_STEPS = 10**6
# A value is an integer, DATA, or the name of the instruction that made it, if that is not modelled.
DATA = "data"
Value = int | str


def _signed(value: int, bits: int = 32) -> int:
    value &= (1 << bits) - 1
    return value - (value >> (bits - 1) << bits)


def _float(bits: int) -> float:
    return float(struct.unpack("f", struct.pack("I", bits & WORD))[0])


def _bits(value: float) -> int:
    return int(struct.unpack("I", struct.pack("f", value))[0])


def _field(value: int, offset: int, width: int) -> int:
    return value >> (offset & 31) & ((1 << width) - 1)


def _truth_table(table: int, *inputs: int) -> int:
    a, b, c = inputs
    rows = (row for row in range(8) if table >> row & 1)
    return sum((a if r & 4 else ~a) & (b if r & 2 else ~b) & (c if r & 1 else ~c) for r in rows)


# By an instruction's name without its unit and type. The operands come signed if the type is.
_ARITHMETIC: dict[str, Callable[..., int]] = {
    **dict.fromkeys(("mov", "movk", "accvgpr_write", "accvgpr_read", "accvgpr_mov"), lambda a: a),
    **dict.fromkeys(("add", "addk", "addc", "add3", "add_co", "addc_co"), lambda *a: sum(a)),
    **dict.fromkeys(("sub", "subb", "sub_co", "subb_co"), lambda a, b, c=0: a - b - c),
    **dict.fromkeys(("subrev", "subrev_co", "subbrev_co"), lambda a, b, c=0: b - a - c),
    **dict.fromkeys(("mul", "mulk", "mul_lo"), operator.mul),
    "mul_hi": lambda a, b: a * b >> 32,
    "mad": lambda a, b, c: a * b + c,
    "min": min,
    "max": max,
    "min3": min,
    "max3": max,
    "med3": lambda *a: sorted(a)[1],
    "abs": abs,
    "not": operator.invert,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "andn2": lambda a, b: a & ~b,
    "orn2": lambda a, b: a | ~b,
    "nor": lambda a, b: ~(a | b),
    "or3": lambda a, b, c: a | b | c,
    "and_or": lambda a, b, c: a & b | c,
    "xad": lambda a, b, c: (a ^ b) + c,
    "bfi": lambda a, b, c: a & b | ~a & c,
    "lshl_or": lambda a, b, c: a << (b & 31) | c,
    "lshl_add": lambda a, b, c: (a << (b & 31)) + c,
    "add_lshl": lambda a, b, c: (a + b) << (c & 31),
    "alignbit": lambda a, b, c: (a << 32 | b) >> (c & 31),
    **dict.fromkeys(("brev", "bfrev"), lambda a: int(f"{a:032b}"[::-1], 2)),
}
# The compiler divides integers through these.
_FLOATING: dict[str, Callable[..., int]] = {
    "cvt_f32_u32": _bits,
    "cvt_u32_f32": lambda a: int(min(max(_float(a), 0), WORD)),
    "rcp_iflag_f32": lambda a: _bits(1 / _float(a)) if a else 0x7F800000,
    "mul_f32": lambda a, b: _bits(_float(a) * _float(b)),
}
_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_COMPARISONS["lg"] = operator.ne
_CARRY_IN = ("addc", "subb")
_KEEP_SCC = ("mov", "movk", "mul", "mulk", "mul_hi", "cselect", "brev")
_NO_RESULT = re.compile(
    r"s_(waitcnt|nop|barrier|setprio|sleep|setreg|branch|cbranch|setpc)|\w+_store|ds_write"
    r"|buffer_(wbl2|inv)|buffer_load.* lds|global_load_lds"
)


def _apply(function: Callable[..., int], *values: Value) -> Value:
    unknown = [value for value in values if isinstance(value, str)]
    if unknown:
        return DATA if DATA in unknown else unknown[0]
    return int(function(*values))


def _function(name: str, modifiers: str) -> Callable[..., int] | None:
    """What an instruction such as `lshl_b64` makes of its operands' bits."""
    if name in _FLOATING:
        return _FLOATING[name]
    if not (typed := re.fullmatch(r"(\w+?)(?:_[iu](?:32|64))?_([biu])(16|24|32|64)", name)):
        return None
    stem, signed, bits = typed[1], typed[2] == "i", int(typed[3])
    places = 63 if bits == 64 else 31

    def read(value: int) -> int:
        return _signed(value, bits) if signed else value & ((1 << bits) - 1)

    if stem.startswith(("cmp_", "cmpk_")):
        comparison = _COMPARISONS[stem.partition("_")[2]]
        return lambda a, b: int(comparison(read(a), read(b)))
    special: dict[str, Callable[..., int]] = {
        "lshl": lambda a, b: a << (b & places),
        "lshlrev": lambda b, a: a << (b & places),
        **dict.fromkeys(("lshr", "ashr"), lambda a, b: read(a) >> (b & places)),
        **dict.fromkeys(("lshrrev", "ashrrev"), lambda b, a: read(a) >> (b & places)),
        "mad": lambda a, b, c: read(a) * read(b) + c,
        "bitcmp0": lambda a, b: ~a >> b & 1,
        "bitcmp1": lambda a, b: a >> b & 1,
        "movk": lambda a: _signed(a, 16),
        "addk": lambda a, b: a + _signed(b, 16),
        "mulk": lambda a, b: a * _signed(b, 16),
        "bitop3": lambda *a: _truth_table(int(modifiers.partition("bitop3:")[2], 0), *a),
    }
    if not signed:
        special["bfe"] = lambda a, b, c=None: _field(a, b, b >> 16 if c is None else c & 31)
    if stem in special:
        return special[stem]
    function = _ARITHMETIC.get(stem)
    return function and (lambda *values: function(*map(read, values)))


class Wave:
    """The first wave of the first block."""

    def __init__(self, arguments: int) -> None:
        # The kernels ask for one user register pair, the arguments' address. The block follows it.
        self.registers: dict[str, Any] = {"s2": 0, "v0": list(range(LANES))}
        self.write("s[0:1]", arguments)
        self.write("exec", ALL)

    @staticmethod
    def words_of(operand: str) -> list[str]:
        if span := re.fullmatch(r"([sva])\[(\d+):(\d+)\]", operand):
            return [f"{span[1]}{number}" for number in range(int(span[2]), int(span[3]) + 1)]
        return [f"{operand}_lo", f"{operand}_hi"] if operand in ("vcc", "exec") else [operand]

    def read(self, operand: str, lane: int = 0) -> Value:
        if re.fullmatch(r"-?(0x\w+|\d+)", operand):
            return int(operand, 0) & ALL
        if re.fullmatch(r"-?\d+\.\d+", operand):
            return _bits(float(operand))
        words = [self.registers.get(word, DATA) for word in self.words_of(operand)]
        words = [word[lane] if isinstance(word, list) else word for word in words]
        return _apply(lambda *parts: sum(part << 32 * i for i, part in enumerate(parts)), *words)

    def write(self, operand: str, value: Value, lane: int | None = None) -> None:
        for i, word in enumerate(self.words_of(operand)):
            part = value if isinstance(value, str) else value >> 32 * i & WORD
            if lane is None:
                self.registers[word] = part
            else:
                if not isinstance(held := self.registers.get(word, DATA), list):
                    self.registers[word] = held = [held] * LANES
                held[lane] = part

    def known(self, operand: str) -> int:
        value = self.read(operand)
        if isinstance(value, str):
            raise ValueError(f"{operand} depends on {value}, which is not computed")
        return value

    def takes(self, branch: str) -> bool:
        """Whether that branch is taken. One on the tensors' values is not."""
        test = re.match(r"s_cbranch_(scc|vcc|exec)(\w+)", branch)
        if test is None:
            return True
        return self.read(test[1]) != DATA and bool(self.known(test[1])) == (test[2] in ("1", "nz"))

    def execute(self, line: str) -> None:
        if _NO_RESULT.match(line):
            return
        name, _, rest = line.partition(" ")
        *operands, last = rest.split(", ")
        last, _, modifiers = last.partition(" ")
        operands.append(last)
        name = re.sub(r"_e(32|64)$", "", name)
        if name.startswith("s_"):
            self._scalar(name[2:], operands, modifiers)
        elif name.startswith("v_") and not name.startswith("v_mfma"):
            self._vector(name[2:], operands, modifiers)
        else:
            self.write(operands[0], DATA)

    def _scalar(self, name: str, operands: list[str], modifiers: str) -> None:
        result, stem = operands[0], name.rpartition("_")[0]
        if stem == "load":
            address = self.known(operands[1]) + _signed(self.known(operands[2]))
            address += int(modifiers.partition("offset:")[2] or "0", 0)
            data = ctypes.string_at(address, 4 * len(self.words_of(result)))
            return self.write(result, int.from_bytes(data, "little"))
        if stem == "cselect":
            scc = self.read("scc")
            return self.write(result, scc if isinstance(scc, str) else self.read(operands[2 - scc]))
        if stem.endswith("_saveexec"):
            before = self.read("exec")
            self._scalar(name.replace("_saveexec", ""), ["exec", operands[1], "exec"], "")
            return self.write(result, before)
        compares = stem.startswith(("cmp", "bitcmp"))
        sources = operands if compares or stem in ("addk", "mulk") else operands[1:]
        sources = [*sources, "scc"] if stem in _CARRY_IN else sources
        function = _function(name, modifiers)
        value = _apply(function, *map(self.read, sources)) if function else f"s_{name}"
        if compares:
            return self.write("scc", value)
        self.write(result, value)
        if stem in ("add", "sub", *_CARRY_IN):
            self.write("scc", _apply(lambda whole: not 0 <= whole <= WORD, value))
        elif stem not in _KEEP_SCC:
            self.write("scc", _apply(bool, self.read(result)))
        return None

    def _vector(self, name: str, operands: list[str], modifiers: str) -> None:
        result, *sources = operands
        mask = self.known("exec")
        active = [lane for lane in range(LANES) if mask >> lane & 1]
        if name == "readfirstlane_b32":
            return self.write(result, self.read(sources[0], active[0] if active else 0))
        if name == "readlane_b32":
            return self.write(result, self.read(sources[0], self.known(sources[1])))
        if name == "writelane_b32":
            return self.write(result, self.read(sources[0]), self.known(sources[1]))
        carry = sources.pop(0) if re.search(r"_co_|mad_[iu]64|div_scale", name) else None
        # SDWA takes a byte or a half of each source.
        fields = re.findall(r"src(\d)_sel:(BYTE|WORD)_(\d)", modifiers)
        name = name.removesuffix("_sdwa") if "dst_sel:DWORD" in modifiers else name
        function = _function(name, modifiers)
        values: dict[int, Value] = {}
        for lane in active:
            inputs = [self.read(source, lane) for source in sources]
            for source, unit, place in fields:
                width = 8 if unit == "BYTE" else 16
                inputs[int(source)] = _apply(_field, inputs[int(source)], int(place) * width, width)
            if name == "cndmask_b32" or re.match(r"(addc|subb)", name):
                inputs[-1] = _apply(operator.and_, _apply(operator.rshift, inputs[-1], lane), 1)
            if name == "cndmask_b32":
                values[lane] = inputs[2] if isinstance(inputs[2], str) else inputs[inputs[2]]
            elif function:
                values[lane] = _apply(function, *inputs)
            else:
                values[lane] = DATA if DATA in inputs or "f32" in name else f"v_{name}"
        if name.startswith("cmp_"):
            on_data = {"u": 0, "o": ALL}.get(name.split("_")[1], ALL // 3)
            bits = {i: on_data >> i & 1 if bit == DATA else bit for i, bit in values.items()}
            return self._write_mask(result, bits)
        for lane, value in values.items():
            self.write(result, value, lane)
        if carry:
            carries = {i: _apply(lambda x: not 0 <= x <= WORD, x) for i, x in values.items()}
            self._write_mask(carry, carries)
        return None

    def _write_mask(self, operand: str, bits: dict[int, Value]) -> None:
        mask = _apply(lambda *own: sum(map(operator.lshift, own, bits)), *bits.values())
        self.write(operand, mask)


def trace(kernel: Kernel, arguments: int) -> list[int]:
    """The index of each instruction executed, given the address of the launch's arguments."""
    wave, places, place = Wave(arguments), [], 0
    for _ in range(_MOST_STEPS):
        places.append(place)
        line, jump = kernel.instructions[place], kernel.jump_from(place)
        if line == "s_endpgm":
            return places
        wave.execute(line)
        place = jump if jump is not None and wave.takes(line) else place + 1
    raise ValueError("the wave did not end")
