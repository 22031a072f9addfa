"""The manifest keys of attention, and what follows from them."""

import math
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from kerndex.config import Config
from kerndex.dtypes import bytes_of
from kerndex.keys import Choice, Extents, Flag, Integer, Params, Record, Shape, data_type, key
from kerndex.ops.attention.problem import FP8S, HALVES, MAX_V_DIM
from kerndex.pipeline.instruction import WARPGROUP_THREADS
from kerndex.pipeline.launch import block_size_key
from kerndex.targets import Target

# The flags that the kernels get as they are.
_SWITCHES = (
    *("pad_seqlen", "pad_head", "paged", "causal", "window", "softcap", "alibi", "mask", "sinks"),
    *("lse", "scales", "fp8_query", "split_keys"),
)
# Two tiles' 64-bit offsets into k and into v.
_OFFSET_BYTES_A_KEY = 32
_MAX_STAGES = 8
# wgmma: room for the barriers and the items, and each warpgroup's buffers for its results.
_BOOKKEEPING_BYTES, _STAGING_BYTES = 1024, 4096
_RELAYED_ROWS_BYTES = 16 * WARPGROUP_THREADS


def _default_dtypes(target: Target, params: Params) -> Params:
    q = params.get("dtypes", {}).get("q", "bf16")
    return {"q": q, "kv": q}


def _default_fp8_query(target: Target, params: Params) -> bool:
    return params["dtypes"]["kv"] in FP8S and params["pipeline"] == "portable"


def _flag(name: str, doc: str, default: Any = True) -> Any:
    """Most only narrow the problems that an instance takes, so a search leaves them alone."""
    return key(Flag(), doc, default, tag=name, searched=name == "pack")


@dataclass(frozen=True)
class AttentionConfig(Config):
    """The parameters of an attention instance. One with a trait also takes calls without it."""

    dtypes: SimpleNamespace = key(
        Record({"q": data_type(*HALVES), "kv": data_type(*HALVES, *FP8S)}, spread=("q",)),
        "The type of q, of out and of both products; and that of k and v. One type stands for q.",
        _default_dtypes,
        always=True,
    )
    head_dim: int = key(Integer(1, 1024), "The largest head of q and k.", tag="d")
    v_dim: int = key(
        Integer(1, MAX_V_DIM),
        "The largest head of v. By default head_dim, up to 512.",
        lambda target, params: min(params["head_dim"], MAX_V_DIM),
        tag="dv",
    )
    tile: Extents = key(Shape("128x64"), "A block's rows, by the keys of one step.", tag="t")
    waves: Extents = key(
        Shape("4x1"),
        "The waves of a block: those that divide the rows, by those that divide the head. With "
        "wgmma, warpgroups. The skinny pipeline's divide the keys.",
        tag="w",
    )
    pipeline: str = key(
        Choice("pipeline", ["portable", "wgmma", "skinny"]), "The mainloop.", "portable"
    )
    stages: int = key(
        Integer(1, _MAX_STAGES),
        "Tiles of K and V in shared memory. By default 2, or in the portable pipeline 1.",
        lambda target, params: 1 if params["pipeline"] == "portable" else 2,
        tag="s",
        always=True,
    )
    q_in_registers: bool = key(
        Flag(), "wgmma: whether it reads Q from registers, not shared memory.", False, tag="qreg"
    )
    vector: int = key(
        Integer(1, 8), "8 moves 16 bytes an access; 1 takes any address and stride.", 8, tag="v"
    )
    pad_seqlen: bool = _flag(
        "padseq", "Whether lengths need not fill whole tiles. The packed and paged forms need it."
    )
    pad_head: bool = _flag("padhead", "Whether it takes smaller heads than head_dim and v_dim.")
    paged: bool = _flag(
        "paged", "Whether it takes the paged form.", lambda target, params: params["pad_seqlen"]
    )
    causal: bool = _flag("causal", "Whether it takes causal.")
    window: bool = _flag("window", "Whether it takes a window.")
    softcap: bool = _flag("softcap", "Whether it takes a soft cap.")
    alibi: bool = _flag("alibi", "Whether it takes alibi_slopes.")
    mask: bool = _flag("mask", "Whether it takes a mask.", False)
    sinks: bool = _flag("sinks", "Whether it takes sinks.")
    lse: bool = _flag("lse", "Whether it can store the LSE.")
    scales: bool = _flag("scales", "Whether it takes q_scale, k_scale and v_scale.")
    fp8_query: bool = _flag(
        "fp8q",
        "Whether q may also have an fp8 cache's type. Only the portable pipeline allows it.",
        _default_fp8_query,
    )
    split_keys: bool = _flag("split", "Whether it takes a k_batch above 1.")
    pack_gqa: bool = _flag("pack", "Whether the query heads of one KV head share a tile.")
    shared_kv: bool = _flag(
        "sharedkv", "Adds a kernel that reads v once with k, if it is k's first columns.", False
    )
    block_size: int = block_size_key()

    @property
    def switches(self) -> dict[str, bool]:
        """The flags that decide what code the kernels have."""
        return {name: getattr(self, name) for name in _SWITCHES}

    @property
    def is_wgmma(self) -> bool:
        """Whether it has Hopper's own pipeline."""
        return self.pipeline == "wgmma"

    @property
    def is_skinny(self) -> bool:
        """Whether it has Hopper's pipeline for few rows."""
        return self.pipeline == "skinny"

    @property
    def consumers(self) -> int:
        """wgmma: the warpgroups that multiply, and the one that widens an fp8 cache."""
        return self.waves.m * self.waves.n + (self.dtypes.kv in FP8S)

    @property
    def threads(self) -> int:
        """A block's threads. With wgmma, one more warpgroup is the producer."""
        if self.is_wgmma:
            return (self.consumers + 1) * WARPGROUP_THREADS
        return self.waves.m * self.waves.n * self.target.wave_size

    @property
    def least_depth(self) -> int:
        """The portable pipeline's fewest keys in a tile, and fewest columns of K for a wave."""
        return 32 if self.target.family == "cdna5" else 16

    @property
    def depth_step(self) -> int:
        """The columns of K that a wave reads at once, which give a lane 16 bytes if they can."""
        share = self.head_dim // self.waves.n
        # On CDNA, shorter reads would conflict, so the last step may overlap the one before it.
        overlaps = self.target.family == "cdna" and self.vector > 1 and share > 32
        is_short = self.target.family == "rdna" or (share % 32 and not overlaps)
        return self.least_depth if is_short else 32

    @property
    def k_pitch(self) -> int:
        """The bytes between K's lines in shared memory.

        The lanes that are served together read as many bytes of each line as it is padded by.
        """
        padding = {"cdna": self.depth_step, "hopper": 2 * self.depth_step}
        return bytes_of(self.head_dim, self.dtypes.q) + padding.get(self.target.family, 16)

    @property
    def v_pitch(self) -> int:
        """The same for V. On AMD, 16 lanes read along one line, which needs no padding.

        But if they do not fill the banks, the next 16 are served with them. Those are as many keys
        on as a lane has in a run, except on RDNA 3, where they read the same.
        """
        target, line = self.target, bytes_of(self.v_dim, self.dtypes.q)
        if target.vendor == "nvidia":
            return line + 16
        read = math.gcd(line // self.waves.n, 256)
        if read >= target.bank_row_bytes or (target.family, target.generation) == ("rdna", 3):
            return line
        return line + read // (4 if target.wave_size == 64 else 8)

    def _shared_bytes(self, bytes_a_key: int) -> int:
        rows, keys, _ = self.tile
        exchange = bytes_of(rows * keys * self.waves.n, "f32") * (self.waves.n > 1)
        return keys * (self.stages * bytes_a_key + _OFFSET_BYTES_A_KEY) + exchange

    @property
    def _k_tile_bytes(self) -> int:
        return bytes_of(self.tile.n * self.head_dim, self.dtypes.kv)

    @property
    def _ring_bytes(self) -> int:
        """Hopper: the stages of K and V. With wgmma, fp8 has two more, which are widened."""
        elements = self.tile.n * (self.head_dim + self.v_dim)
        widened = bytes_of(2 * elements, self.dtypes.q) * (self.dtypes.kv in FP8S)
        return bytes_of(self.stages * elements, self.dtypes.kv) + widened * self.is_wgmma

    def _bytes_beside_keys(self, q_stages: int) -> int:
        q = q_stages * bytes_of(self.tile.m * self.head_dim, self.dtypes.q)
        # The second warpgroup of 1x2 stages its results in the place of the relayed weights.
        relay = bytes_of(self.tile.m * self.tile.n, self.dtypes.q) + _RELAYED_ROWS_BYTES
        return q + self.waves.m * _STAGING_BYTES + relay * (self.waves.n > 1) + _BOOKKEEPING_BYTES

    @cached_property
    def q_stages(self) -> int:
        """wgmma: the tiles of Q in shared memory. A second lets the next item's load early."""
        fits = self._ring_bytes + self._bytes_beside_keys(2) <= self.target.shared_bytes
        return 2 if fits and not self.q_in_registers else 1

    @property
    def shared_kv_stages(self) -> int:
        """wgmma: the kernel that has no tiles of V has up to twice as many of K."""
        room = self.target.shared_bytes - self._bytes_beside_keys(self.q_stages)
        return min(room // self._k_tile_bytes, 2 * self.stages)

    @cached_property
    def shared_bytes(self) -> int:
        """The main kernel's shared memory."""
        if self.is_skinny:
            # The rows that the cluster's blocks send, each with its denominator, and a barrier.
            return self._ring_bytes + bytes_of(2 * self.tile.m * (self.v_dim + 4), "f32") + 8
        if self.is_wgmma:
            return self._ring_bytes + self._bytes_beside_keys(self.q_stages)
        return self._shared_bytes(self.k_pitch + self.v_pitch)

    @property
    def shared_kv_bytes(self) -> int:
        """The shared memory of the kernel that reads V from K's tile, or 0 if there is none."""
        if self.is_wgmma:
            ring = self.shared_kv_stages * self._k_tile_bytes
            return (ring + self._bytes_beside_keys(self.q_stages)) * self.shared_kv
        return self._shared_bytes(self.k_pitch) * self.shared_kv

    @cached_property
    def registers_per_lane(self) -> int:
        """Those that hold Q, the scores, O, and a tile of K and V on its way.

        With wgmma, those that hold the scores, their weights, O, and perhaps Q.
        """
        rows, keys, _ = self.tile
        if self.is_wgmma:
            halves = keys + self.head_dim * self.q_in_registers
            return (keys + self.v_dim // self.waves.n) // 2 + halves // 4
        if self.is_skinny:
            return (self.head_dim + 2 * self.v_dim) // 8
        # On RDNA 3 both halves of a wave hold all of an operand.
        copies = 2 if (self.target.family, self.target.generation) == ("rdna", 3) else 1
        held = copies * bytes_of(rows * self.head_dim, self.dtypes.q)
        held += bytes_of(rows * (keys * self.waves.n + self.v_dim), "f32")
        held += bytes_of(keys * (self.head_dim + self.v_dim), self.dtypes.kv) * (self.vector > 1)
        return held // (4 * self.threads)
