"""What makes a fused_moe instance impossible. Each of its two GEMMs must be a legal gemm too."""

from collections.abc import Iterator

from kerndex.config import Fault
from kerndex.dtypes import bits_of
from kerndex.formula import round_up
from kerndex.keys import Extents
from kerndex.ops.fused_moe.config import ANY, MAX_PANELS, FusedMoeConfig, Product
from kerndex.pipeline.access import legal_vectors
from kerndex.pipeline.activations import SWIGLU_OAI
from kerndex.pipeline.block_gemm_faults import block_gemm_faults
from kerndex.pipeline.faults import first_faults, no_wgmma, unmet
from kerndex.pipeline.instruction import WARPGROUP_THREADS, WGMMA_LINES, wgmma_depth
from kerndex.pipeline.shuffling import GROUP_ROWS

_UNSWAPPED = Extents(WGMMA_LINES, 128, 32)
_SHAPE_KEYS = ("tile", "waves", "wave_tile", "wave_groups", "stages")


def faults(c: FusedMoeConfig) -> Iterator[Fault]:
    """Everything about the config `c` that can be known to be wrong before compiling."""
    return first_faults(_signature(c), _packing(c), _pipeline(c), _products(c), _together(c))


def _signature(c: FusedMoeConfig) -> Iterator[Fault]:
    a = c.dtypes.a
    for name in "gd":
        weights = getattr(c.dtypes, name)
        if weights != a and not (bits_of(a) == 16 and bits_of(weights) <= 8):
            yield Fault(
                "dtypes",
                f"a is {a} but {name} is {weights}; use {name}: {a}, or weights of 4 or 8 "
                "bits with a 16-bit a",
            )
    for name, width in vars(c.vector).items():
        is_own = name == "o" or (c.widens_in_registers and not c.packed)
        if width not in (legal := legal_vectors(getattr(c.dtypes, name) if is_own else a)):
            yield Fault(
                "vector", f"{name} cannot move {width} elements at once; use one of {legal}"
            )
    if c.activation == SWIGLU_OAI and (c.gate_only or not c.gpt_oss):
        yield Fault("activation", f"for {SWIGLU_OAI}, use gpt_oss: true and gate_only: false")
    if c.transposed and (c.shuffled or c.pipeline not in ("two_stage", "on_chip")):
        yield Fault(
            "transposed",
            "weights are transposed on their way to shared memory; use pipeline: two_stage or "
            "on_chip, and shuffled: false",
        )
    if c.y_span == "block" and not c.qmax:
        yield Fault("y_span", f"a {a} intermediate has no scales; use y_span: row")
    if c.y_span == "row" and c.qmax and c.scales == "block":
        yield Fault("y_span", "with block scales y has a scale for each block; use y_span: block")


def _packing(c: FusedMoeConfig) -> Iterator[Fault]:
    if not c.packed and min(bits_of(c.dtypes.g), bits_of(c.dtypes.d)) > 4:
        return
    needs = {
        "packed: true": c.packed,
        "one type for g and d": c.dtypes.g == c.dtypes.d,
        "a pipeline other than on_chip": not c.on_chip,
        "scales: row": c.scales == "row",
        "shuffled: false": not c.shuffled,
        "transposed: false": not c.transposed,
        "a vector of 8 or 1 for g": c.vector.g in (8, 1),
        "a vector of 8 for g with wgmma or skinny": c.vector.g == 8
        or c.pipeline in ("two_stage", "on_chip"),
    }
    if missing := unmet(needs):
        yield Fault("packed", f"packed rows have a layout of their own; use {missing}")


def _pipeline(c: FusedMoeConfig) -> Iterator[Fault]:
    if c.pipeline == "skinny":
        return
    if not c.is_wgmma:
        for product in c.products:
            if product.gemm.wave_groups != 1:
                key = f"{product.prefix}wave_groups"
                yield Fault(key, f"only wgmma and skinny have wave groups; use {key}: 1")
        return
    other = "use pipeline: two_stage, with a wave_tile such as 16x8x32"
    if c.target.family != "hopper":
        yield no_wgmma(c.target, "two_stage")
    elif c.shuffled:
        yield Fault("shuffled", f"wgmma takes its weights by TMA, unshuffled; {other}")
    elif bits_of(c.dtypes.a) == 32 or c.dtypes.g != c.dtypes.d:
        yield Fault("dtypes", f"wgmma takes no f32, and one type for g and d; {other}")
    elif c.scales == "block":
        types = {getattr(c.dtypes, f"{name}_scale") for name in "agd"}
        if not c.qmax or types - {"f32", ANY}:
            yield Fault("scales", f"wgmma takes block scales in f32, for 8-bit inputs; {other}")
    if c.scales == "block" and c.wave_tile == _UNSWAPPED:
        yield from _unswapped(c)
        return
    for product in c.products:
        if product.gemm.wave_tile.n != WGMMA_LINES:
            key, depth = f"{product.prefix}wave_tile", wgmma_depth(c.dtypes.a)
            yield Fault(key, f"the weights are wgmma's 64-line operand; use {key}: 16x64x{depth}")


def _unswapped(c: FusedMoeConfig) -> Iterator[Fault]:
    tile = Extents(128, 128 * c.projections, 128)
    needs = {
        f"tile: {tile}": c.tile == tile,
        "a down_tile whose N is 128 or 256": c.down_tile.n in (128, 256),
        "waves: 2x1 in both products": c.waves == c.down_waves == Extents(2, 1),
        "one wave_tile for both": c.down_wave_tile == c.wave_tile,
        "atomic: false": not c.atomic,
        "gpt_oss: false": not c.gpt_oss,
    }
    if missing := unmet(needs):
        yield Fault("wave_tile", f"with {_UNSWAPPED}, each warpgroup has 64 tokens; use {missing}")


def _products(c: FusedMoeConfig) -> Iterator[Fault]:
    for product in c.products:
        block_size = c.block_size if product is c.up else 0
        # A third warpgroup leaves the producer few registers, and so no room to gather by cp.async.
        warpgroups = 3 if c.gathers_by_tma and product.gemm.wave_groups == 1 else 2
        own = block_gemm_faults(product.gemm, block_size, most_warpgroups=warpgroups)
        found = list(first_faults(own, _product(c, product)))
        for key, cause in found:
            own_key = product.prefix + key if key in _SHAPE_KEYS else key
            yield Fault(own_key, f"in the {product.name} projection, {cause}")
        if found:
            return


def _product(c: FusedMoeConfig, product: Product) -> Iterator[Fault]:
    gemm, (m, n, k) = product.gemm, product.gemm.tile
    if c.shuffled and (n % GROUP_ROWS or k % GROUP_ROWS):
        legal = gemm.tile._replace(n=round_up(n, GROUP_ROWS), k=round_up(k, GROUP_ROWS))
        yield Fault("tile", f"shuffled weights come 16 by 16; use a tile such as {legal}")
    if c.transposed and product.columns % (width := product.operands[1].vector):
        yield Fault("vector", f"vectors of {width} do not divide {product.columns} columns; use 1")
    if not c.is_wgmma:
        if product.by_block and k != (depth := product.operands[1].scale.depth):
            legal = gemm.tile._replace(k=depth)
            yield Fault("tile", f"a tile of K is one block of scales; use the tile {legal}")
        return
    if c.cluster.n != 1 or c.cluster.m > 2:
        yield Fault("cluster", "only two blocks can share, and only the weights; use 1x1 or 2x1")
    if gemm.waves.m != 1 and c.swapped:
        yield Fault(
            "waves", "warpgroups share out the weights, not the tokens; use 1xN, such as 1x2"
        )
    can_share = c.packed or (c.dtypes.g == c.dtypes.a and gemm.waves.n == 1)
    parts = 1 if c.shares_panel and can_share else product.parts
    unit = max(gemm.waves.n * parts, c.cluster.m) * WGMMA_LINES
    if n % unit or n > MAX_PANELS * WGMMA_LINES:
        yield Fault("tile", f"the tile's N must be a multiple of {unit} up to 512, not {n}")
    if m > (most := WARPGROUP_THREADS if product.by_block else 256):
        yield Fault("tile", f"a tile holds at most {most} tokens here, not {m}")
    if c.dtypes.a == "int8" and m > 32 and gemm.wave_tile.m % 16:
        yield Fault(
            "wave_tile", "past 32 tokens, int8 instructions go in steps of 16; use 16x64x32"
        )
    if product.shared_bytes > c.target.shared_bytes:
        yield Fault("stages", f"the scales do not fit beside the stages; use {gemm.stages - 1}")


def _together(c: FusedMoeConfig) -> Iterator[Fault]:
    if c.down_tile.m != c.tile.m:
        legal = c.down_tile._replace(m=c.tile.m)
        yield Fault("down_tile", f"both GEMMs take the same tokens; use down_tile: {legal}")
    if not c.on_chip:
        return
    if c.down.gemm.threads != c.up.gemm.threads:
        yield Fault("down_waves", f"one kernel has one number of waves; use down_waves: {c.waves}")
    if c.up.columns % c.down_tile.k:
        yield Fault(
            "down_tile",
            f"a block holds {c.up.columns} columns of y, which down_tile's K of {c.down_tile.k} "
            "does not divide; give tile an N of "
            f"{round_up(c.up.columns, c.down_tile.k) * c.projections}",
        )
    if c.shared_bytes > c.target.shared_bytes:
        yield Fault(
            "tile",
            f"y and the stages need {c.shared_bytes} bytes of shared memory, and {c.target.name} "
            f"has {c.target.shared_bytes}; use a smaller tile, or pipeline: two_stage",
        )
