"""What makes a block's GEMM impossible, each with a value that would be legal."""

from collections.abc import Iterable, Iterator

from kerndex.config import Fault
from kerndex.dtypes import bits_of
from kerndex.formula import round_up
from kerndex.keys import Extents
from kerndex.pipeline.access import full_vector, legal_vectors
from kerndex.pipeline.block_gemm import BlockGemm, are_mixable, mixing_class, transposable
from kerndex.pipeline.faults import (
    MAX_ACCUMULATORS_PER_LANE,
    ONE_WGMMA_STAGE,
    PORTABLE_CLUSTER,
    division_faults,
    no_wgmma,
    unmet,
    vector_faults,
)
from kerndex.pipeline.functors import PASS_THROUGH
from kerndex.pipeline.instruction import (
    MAX_WGMMA_WIDTH,
    WGMMA_LINES,
    accumulator_type,
    operand_type_faults,
    wave_tile_faults,
    wgmma_depth,
)
from kerndex.pipeline.launch import block_faults
from kerndex.pipeline.packing import PACKINGS, RUN
from kerndex.pipeline.shuffling import GROUP_ROWS

_MAX_BOX_ROWS = 256


def block_gemm_faults(
    c: BlockGemm, block_size: int = 0, fusions: Iterable[Fault] = (), most_warpgroups: int = 2
) -> Iterator[Fault]:
    """The faults of the config `c`, whose threads must be `block_size` unless that is 0.

    `fusions` are the op's own faults, which are reported with those of the types. With wgmma, the
    op's kernel has up to `most_warpgroups` that multiply.
    """
    wgmma = c.is_wgmma
    # Each round assumes that those before it found nothing, or only a bad vector width.
    rounds = (
        (_types(c), _vectors(c), fusions, _block_scales(c)),
        (_wgmma_choices(c, most_warpgroups) if wgmma else _portable_choices(c),),
        (_division(c),),
        (
            _wgmma_shape(c) if wgmma else _portable_shape(c),
            _narrowing(c),
            _direct_loads(c),
            _skinny(c),
            _capacity(c, block_size),
        ),
    )
    for checks in rounds:
        found = [fault for check in checks for fault in check]
        yield from found
        if any(fault.key != "vector" for fault in found):
            return


def _types(c: BlockGemm) -> Iterator[Fault]:
    a, acc, out = c.operand_type, c.dtypes.acc, c.dtypes.c
    if c.is_microscaled or c.dtypes.a == "fp4":
        yield from _microscaling(c)
    elif c.dtypes.a != c.dtypes.b and not are_mixable(*map(mixing_class, (c.dtypes.a, c.dtypes.b))):
        yield from operand_type_faults(c.target, {"a": c.dtypes.a, "b": c.dtypes.b})
    else:
        yield from operand_type_faults(c.target, {"a": a})
        yield from _packing(c) if c.packed or bits_of(c.dtypes.b) == 4 else _widening(c)
    if acc != (needed := accumulator_type(a)):
        yield Fault("dtypes", f"{a} is not summed in {acc}; use acc: {needed}")
    if out == "int32" and a != "int8":
        yield Fault("dtypes", f"only int8 inputs give an int32 result; use c: f32 for {a}")


def _widening(c: BlockGemm) -> Iterator[Fault]:
    for name, _, dtype, stored, *_ in c.operands:
        is_weight = name == "b" and (bits_of(stored), bits_of(dtype)) == (8, 16)
        in_registers = is_weight and c.pipeline != "portable"
        most = full_vector(dtype)
        by_stage = c.pipeline == "portable" and not c.direct_loads
        if stored != dtype and not (in_registers or (by_stage and getattr(c.vector, name) <= most)):
            yield Fault(
                "dtypes",
                f"a {stored} {name.upper()} is widened to {dtype} on its way to shared memory; use "
                f"pipeline: portable, without direct_loads, and a vector of {most} or less for "
                f"{name}",
            )


def _packing(c: BlockGemm) -> Iterator[Fault]:
    if c.dtypes.a not in ("f16", "bf16") or c.dtypes.b not in PACKINGS:
        yield Fault(
            "dtypes",
            f"packed weights are not {c.dtypes.b} beside {c.dtypes.a}; use a: f16 or bf16, and for "
            f"b one of {', '.join(PACKINGS[1:])}",
        )
        return
    full = full_vector(c.dtypes.b)
    needs = {
        "packed: true": c.packed,
        f"layouts: {c.layouts[0]}c{c.layouts[2]}": c.layouts[1] == "c",
        f"vector: {{b: {full}}}, or 1 for 64-bit addresses": c.vector.b in (full, 1),
        f"a tile whose N is a multiple of {GROUP_ROWS}": c.tile.n % GROUP_ROWS == 0,
        f"a tile whose K is a multiple of {RUN}": c.tile.k % RUN == 0,
        "wave_groups: 1": c.pipeline != "portable" or c.wave_groups == 1,
        "direct_loads: false": not c.direct_loads,
        "scales: none or row_column": c.scales != "block",
        f"a_op and b_op: {PASS_THROUGH}": c.a_op == c.b_op == PASS_THROUGH,
    }
    if missing := unmet(needs):
        yield Fault(
            "packed",
            f"a thread widens {RUN} packed weights along K at a time; use {missing}",
        )


def _microscaling(c: BlockGemm) -> Iterator[Fault]:
    if c.target.family != "cdna" or c.target.generation < 4:
        yield Fault(
            "dtypes",
            f"{c.target.name} has no scaled matrix instruction; use a: bf16 beside fp4 weights",
        )
        return
    a, b = (full_vector(operand.stored) for operand in c.operands)
    needs = {
        "fp4 or fp8 for a and b": {c.dtypes.a, c.dtypes.b} <= {"fp4", "fp8"},
        "scales: mx": c.is_microscaled,
        "packed: true just if b is fp4": c.packed == (c.dtypes.b == "fp4"),
        "wave_tile: 16x16x128 or 32x32x64": c.wave_tile in ((16, 16, 128), (32, 32, 64)),
        f"layouts: rc{c.layouts[2]}": c.layouts[:2] == "rc",
        f"vector: {{a: {a}, b: {b}}}, or 1 for 64-bit addresses": c.vector.a in (a, 1)
        and c.vector.b in (b, 1),
        "pipeline: portable with wave_groups: 1": c.pipeline == "portable" and c.wave_groups == 1,
        "direct_loads: false": not c.direct_loads,
        f"a_op and b_op: {PASS_THROUGH}": c.a_op == c.b_op == PASS_THROUGH,
    }
    if missing := unmet(needs):
        yield Fault(
            "scales",
            f"the scaled instruction takes its operands as they are; use {missing}",
        )


def _vectors(c: BlockGemm) -> Iterator[Fault]:
    yield from vector_faults(c)
    if c.layouts[2] == "c" and c.vector.c != 1:
        yield Fault("vector", "a column-major C is written by element; use vector: {c: 1}")


def _block_scales(c: BlockGemm) -> Iterator[Fault]:
    a_scale, b_scale = (operand.scale for operand in c.operands)
    if not (a_scale and b_scale):
        return
    if 8 not in (bits_of(c.dtypes.a), bits_of(c.dtypes.b)):
        yield Fault(
            "scales", f"block scales are for 8-bit inputs, not {c.dtypes.a}; use scales: row_column"
        )
    if not c.is_wgmma and c.tile.k != a_scale.depth:
        yield Fault(
            "tile",
            "with block scales a tile of K is one block; use tile: "
            f"{c.tile._replace(k=a_scale.depth)}",
        )
    if not c.is_wgmma and b_scale.lines % c.wave_tile.n:
        yield Fault(
            "wave_tile",
            f"with block scales a wave tile's N must divide {b_scale.lines}; use 16, 32, 64 or 128",
        )


def _portable_choices(c: BlockGemm) -> Iterator[Fault]:
    is_mixed = c.dtypes.a != c.dtypes.b
    has_wgmma = c.target.family == "hopper" and bits_of(c.operand_type) < 32 and not is_mixed
    advice = f", or 64xNx{wgmma_depth(c.dtypes.a)} for wgmma" if has_wgmma else ""
    yield from wave_tile_faults(c.target, c.operand_type, c.wave_tile, advice)
    if c.is_skinny:
        if c.target.vendor != "amd" and not c.widens_b:
            yield Fault(
                "pipeline",
                "but for narrow weights, the skinny pipeline is for AMD targets; use pipeline: "
                "wgmma",
            )
    elif c.wave_groups > 2:
        yield Fault(
            "wave_groups",
            f"ping-pong has two groups, not {c.wave_groups}; use wave_groups: 2, or pipeline: "
            "skinny",
        )
    elif c.stages * c.wave_groups > 2:
        most = 2 // c.wave_groups
        yield Fault(
            "stages",
            f"with wave_groups: {c.wave_groups} the portable pipeline cannot have {c.stages} "
            f"stages; use stages: {most}",
        )
    if c.cluster != Extents(1, 1):
        yield PORTABLE_CLUSTER
    if c.repack:
        yield Fault("repack", "only the wgmma pipeline repacks; use vector: 1 to take any tensor")


def _wgmma_widening(c: BlockGemm) -> Iterator[Fault]:
    needs = {
        "a wave_tile of Mx64x16": c.wave_tile.n == WGMMA_LINES,
        "a tile whose K is 64 or 128": c.tile.k <= 128 or not c.packed,
        "a tile whose K is a multiple of 128": c.tile.k % 128 == 0 or c.packed,
        "a cluster of 1xN": c.cluster.m == 1 or not c.packed,
        "repack: false": not c.repack,
        "min_width: 0": not c.min_width,
        "scales: none or row_column": c.scales != "block",
        "packed: false for 8 bits": not c.packed or bits_of(c.dtypes.b) == 4,
    }
    if missing := unmet(needs):
        yield Fault(
            "pipeline",
            f"narrow weights are wgmma's register operand; use {missing}, or pipeline: portable",
        )


def _wgmma_choices(c: BlockGemm, most_warpgroups: int) -> Iterator[Fault]:
    if c.target.family != "hopper":
        yield no_wgmma(c.target, "portable")
        return
    if bits_of(c.dtypes.a) == 32 or bits_of(c.dtypes.c) == 8:
        yield Fault(
            "dtypes",
            f"wgmma takes no f32 and writes no 8-bit type; for {c.dtypes.a} to {c.dtypes.c} use "
            "pipeline: portable",
        )
        return
    if c.widens_b:
        yield from _wgmma_widening(c)
    if any(bits_of(operand.stored) < 16 and not operand.k_major for operand in c.operands):
        yield Fault(
            "layouts",
            f"wgmma needs 8-bit operands K-major; use layouts: rc{c.layouts[2]}, or pipeline: "
            "portable",
        )
    if (c.a_op, c.b_op) != (PASS_THROUGH, PASS_THROUGH) and not c.repack:
        yield Fault(
            "repack",
            "wgmma applies a_op and b_op as it repacks; use repack: true, or pipeline: portable",
        )
    width, depth = c.wgmma_width, wgmma_depth(c.dtypes.a)
    step = 16 if c.dtypes.a == "int8" and width > 32 else 8
    if (
        WGMMA_LINES not in c.wave_tile[:2]
        or c.wave_tile.k != depth
        or width % step
        or width > MAX_WGMMA_WIDTH
    ):
        yield Fault(
            "wave_tile",
            f"wgmma has no {c.wave_tile} instruction for {c.dtypes.a}; use 64xNx{depth}, or "
            f"Mx64x{depth} to "
            f"swap the operands, with M or N a multiple of {step} up to 256",
        )
    if c.multiplying_waves > most_warpgroups:
        yield Fault(
            "waves",
            f"waves {c.waves} in {c.wave_groups} group(s) make {c.multiplying_waves} warpgroups, "
            f"and {most_warpgroups} is the most; use waves: 2x1, or 1x1 with wave_groups: 2",
        )
    if c.cluster.m * c.cluster.n not in (1, 2, 4, 8):
        yield Fault(
            "cluster", f"a cluster has 1, 2, 4 or 8 blocks, not {c.cluster}; use 2x1, 1x4 or 4x2"
        )
    if c.stages < 2:
        yield ONE_WGMMA_STAGE


def _division(c: BlockGemm) -> Iterator[Fault]:
    least_k = max(o.slab_depth if c.is_wgmma else full_vector(o.stored) for o in c.operands)
    unit = Extents(
        c.waves.m * c.wave_tile.m, c.waves.n * c.wave_tile.n, max(c.wave_tile.k, least_k)
    )
    yield from division_faults(c, unit)


def _portable_shape(c: BlockGemm) -> Iterator[Fault]:
    spans = {operand.name: c.tile.k if operand.k_major else operand.lines for operand in c.operands}
    for name, span in (spans | {"c": c.waves.n * c.wave_tile.n}).items():
        width = getattr(c.vector, name)
        if span % width and width in legal_vectors(getattr(c.dtypes, name)):
            yield Fault(
                "vector",
                f"a block moves {span} contiguous elements of {name} at a time, which vectors of "
                f"{width} do not divide; use vector: {{{name}: {span & -span}}}",
            )


def _direct_loads(c: BlockGemm) -> Iterator[Fault]:
    if not c.direct_loads:
        return
    if c.target.family != "cdna" or c.target.generation < 4:
        yield Fault(
            "direct_loads",
            f"{c.target.name} has no 16-byte loads into shared memory; use direct_loads: false",
        )
        return
    a, b = (full_vector(operand.dtype) for operand in c.operands)
    needs = {
        f"layouts: rc{c.layouts[2]}": c.layouts[:2] == "rc",
        f"vector: {{a: {a}, b: {b}}}": (c.vector.a, c.vector.b) == (a, b),
        f"a_op and b_op: {PASS_THROUGH}": c.a_op == c.b_op == PASS_THROUGH,
        "stages: 2 with wave_groups: 1": c.stages == 2,
        "pipeline: portable": not c.is_skinny,
        f"a tile whose M x K and N x K are multiples of {c.threads * max(a, b)}": not any(
            operand.lines * c.tile.k % (c.threads * max(a, b)) for operand in c.operands
        ),
    }
    if missing := unmet(needs):
        yield Fault(
            "direct_loads",
            "direct loads copy 16 bytes a thread, unchanged, while the other stage is multiplied; "
            f"use {missing}, or direct_loads: false",
        )


def _skinny(c: BlockGemm) -> Iterator[Fault]:
    if not c.is_skinny:
        return
    a, b = (full_vector(operand.stored) for operand in c.operands)
    # So many lanes share out a line of a wave tile. On RDNA 3, and with FMA, each has all of it.
    is_fma = c.target.vendor == "amd" and c.wave_tile.n == 8
    whole = is_fma or (c.target.family, c.target.generation) == ("rdna", 3)
    lanes = 1 if whole else c.target.wave_size // c.wave_tile.n
    depth = a * lanes
    needs = {
        f"layouts: rc{c.layouts[2]}": c.layouts[:2] == "rc",
        f"vector: {{a: {a}, b: {b}}}": (c.vector.a, c.vector.b) == (a, b),
        f"a_op and b_op: {PASS_THROUGH}": c.a_op == c.b_op == PASS_THROUGH,
        f"a wave_tile whose K is a multiple of {depth}": c.wave_tile.k % depth == 0,
    }
    if c.widens_b:
        needs[f"a wave_tile whose K is {RUN * lanes}"] = c.wave_tile.k == RUN * lanes
    if missing := unmet(needs):
        yield Fault(
            "pipeline",
            "in the skinny pipeline each lane loads 16 bytes along K, unchanged; use "
            f"{missing}, or another pipeline",
        )


def _wgmma_shape(c: BlockGemm) -> Iterator[Fault]:
    for operand, lines in zip(c.operands, c.wave_tile[:2], strict=True):
        name, dimension = operand.name, operand.dimension.upper()
        if operand.vector != (full := full_vector(operand.stored)):
            yield Fault(
                "vector",
                f"TMA reads {name} 16 bytes at a time; use vector: {{{name}: {full}}}, with "
                "repack: true to take any address and stride",
            )
        if not operand.k_major and lines % WGMMA_LINES:
            yield Fault(
                "wave_tile",
                f"in layout {c.layouts}, {name} is loaded in panels of 64 along {dimension}; give "
                f"wave_tile a multiple of 64 there, such as {round_up(lines, WGMMA_LINES)}",
            )
        if operand.k_major and (
            operand.lines % (8 * operand.sharers) or operand.lines > _MAX_BOX_ROWS * operand.sharers
        ):
            yield Fault(
                "tile",
                f"with cluster {c.cluster}, the tile's {dimension} must be a multiple of "
                f"{8 * operand.sharers} up to {_MAX_BOX_ROWS * operand.sharers}, not "
                f"{operand.lines}",
            )
    if c.swapped and c.vector.c != 1 and not transposable(c.wave_tile.m, c.dtypes.c):
        yield Fault(
            "vector",
            "with swapped operands, C is written by element unless it is 16-bit and the wave "
            "tile's M is a multiple of 16; use vector: {c: 1}",
        )
    if not c.swapped and c.store_row_bytes < 32:
        columns = c.tile.n // c.waves.n
        yield Fault(
            "tile",
            f"a warpgroup stores rows of 32 bytes or more, which its {columns} columns do not "
            f"divide into; give it {round_up(columns, 16)}",
        )


def _narrowing(c: BlockGemm) -> Iterator[Fault]:
    if not c.min_width:
        return
    if not c.is_wgmma or c.dtypes.a == "int8" or c.scales == "block":
        yield Fault(
            "min_width",
            "only wgmma tiles narrow, and not with int8 or block scales; use min_width: 0",
        )
        return
    operand = c.operands[not c.swapped]
    side = operand.dimension.upper()
    needs = {
        f"a multiple of {c.width_step} under {c.wgmma_width}": c.min_width % c.width_step == 0
        and c.min_width < c.wgmma_width,
        f"a wave_tile as wide in {side} as the tile": operand.lines == c.wgmma_width,
        f"layouts in which {operand.name} runs along K": operand.k_major,
        f"a specialization that pads {side}": c.pads(operand.dimension),
    }
    if missing := unmet(needs):
        yield Fault(
            "min_width",
            f"this tile would narrow along {side}; use {missing}, or min_width: 0",
        )


def _capacity(c: BlockGemm, block_size: int) -> Iterator[Fault]:
    yield from block_faults(c.target, c.threads, block_size)
    if c.shared_bytes > c.target.shared_bytes:
        yield Fault(
            "tile",
            f"tile {c.tile} with stages: {c.stages} needs {c.shared_bytes} bytes of shared "
            "memory, and "
            f"{c.target.name} has {c.target.shared_bytes}; use {_smaller_footprint(c)}",
        )
    if c.accumulators_per_lane > MAX_ACCUMULATORS_PER_LANE:
        yield Fault(
            "tile",
            f"tile {c.tile} gives each lane {c.accumulators_per_lane} sums, and registers hold "
            f"{MAX_ACCUMULATORS_PER_LANE}; use more waves, or a tile whose M times N is at most "
            f"{c.tile.m * c.tile.n * MAX_ACCUMULATORS_PER_LANE // c.accumulators_per_lane}",
        )


def _smaller_footprint(c: BlockGemm) -> str:
    if c.is_skinny:
        return "fewer wave_groups, or a tile smaller in N"
    room = c.target.shared_bytes - (c.shared_bytes - c.operand_bytes if c.is_wgmma else 0)
    stages = room * c.stages // c.operand_bytes
    if (2 if c.is_wgmma else 1) <= stages < c.stages:
        return f"stages: {stages}"
    unit = max(o.slab_depth for o in c.operands) if c.is_wgmma else c.wave_tile.k
    k = room * c.tile.k // c.operand_bytes // unit * unit
    return f"tile: {c.tile._replace(k=k)}" if 0 < k < c.tile.k else "a tile smaller in M or N"
