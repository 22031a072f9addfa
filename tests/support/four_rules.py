"""Which of the four rules a problem breaks, worked out from its tensors and an instance's keys.

It uses none of the ops' own rules, so that each checks the other. The limits are those that small
problems can reach.
"""

from functools import partial

from kerndex.dtypes import bytes_of
from kerndex.ops import op_named

from .random_decode import BY_ELEMENT, TYPES

SIGNATURE, PADDING, ACCESS, LIMIT = "signature", "padding", "access", "limit"
# By the names that refusals have.
RULE_OF = (
    dict.fromkeys(("data type", "layout", "fusion"), SIGNATURE)
    | dict.fromkeys(("vector", "stride", "address"), ACCESS)
    | {"padding": PADDING, "limit": LIMIT}
)


def _pads(c, dimension):
    return dimension.upper() in c.specialization.removesuffix("Padding").replace("Default", "")


def _in_vectors(tensor, width, letter="r"):
    axes = list(zip(tensor.shape, tensor.strides, strict=True))
    extent, step = axes.pop(-1 if letter == "r" else -2)
    if width == 1 or 0 in tensor.shape:
        return extent % width == 0
    return (
        extent % width == 0
        and step == 1
        and all(count == 1 or (stride >= 0 and stride % width == 0) for count, stride in axes)
        and tensor.alignment >= min(bytes_of(width, tensor.dtype), 16)
    )


def _matrices(c, problem, names):
    for name, declared, given in zip(names, c.layouts, problem.layout, strict=True):
        tensor = problem.tensor(name)
        # A problem itself makes sure that packed and microscaled rows can be read.
        if name != "c" and getattr(c, "scales", None) == "mx":
            yield SIGNATURE, problem.a_scale == "mx" and problem.dtype == c.dtypes.a
            continue
        if name == "b" and (c.packed or problem.packed):
            yield SIGNATURE, c.packed and problem.packed == c.dtypes.b
            yield SIGNATURE, problem.shuffled or not c.is_wgmma
            continue
        yield SIGNATURE, tensor.dtype == getattr(c.dtypes, name)
        yield SIGNATURE, given == declared or min(tensor.shape[1:]) <= 1
        if name == "c" or not getattr(c, "repack", False):
            yield ACCESS, _in_vectors(tensor, getattr(c.vector, name), declared)


def _gemm(c, problem, k_batch):
    yield from _matrices(c, problem, "abc")
    yield SIGNATURE, c.epilogue != "none" or not (problem.bias or problem.activation)
    for dimension, tile in zip("mnk", (c.tile.m, c.tile.n, c.tile.k * k_batch), strict=True):
        yield PADDING, _pads(c, dimension) or getattr(problem, dimension) % tile == 0
    if c.gated and c.is_wgmma:
        yield LIMIT, problem.n // 2 % (64 if c.scales == "block" else 16 if c.packed else 8) == 0


def _grouped_gemm(c, problem, k_batch):
    for member in problem.members:
        yield from _gemm(c, member, k_batch)
    if problem.has_offsets:
        # A group may have any rows.
        yield PADDING, _pads(c, "m")
        yield ACCESS, c.layouts[0] == "r" or c.vector.a == 1
        yield ACCESS, c.layouts[2] == "r" or c.vector.c == 1


def _gemm_gemm(c, problem, k_batch):
    yield from _matrices(c, problem, ("a", "b0", "b1", "c"))
    for dimension, tile in zip("mnko", (*c.tile, c.tile_o), strict=True):
        yield PADDING, _pads(c, dimension) or getattr(problem, dimension) % tile == 0
    yield LIMIT, c.pipeline != "wgmma" or min(problem.n, problem.k) > 0


def _norm(c, problem, k_batch):
    def allows(trait, given):
        return trait == "optional" or (trait == "always") == bool(given)

    add = "add_and_store" if problem.store_residual else "add" if problem.residual else "none"
    smooth = {"smooth_dynamic": "always", "optional_smooth": "optional"}.get(c.fused_quant)
    yield SIGNATURE, c.dtypes.gamma in (problem.gamma or c.dtypes.gamma, "any")
    yield SIGNATURE, c.fused_add in (add, "optional")
    yield SIGNATURE, add == "none" or c.residual_dtype in (problem.tensor("residual").dtype, "any")
    yield SIGNATURE, c.gamma_offset or not problem.gamma_offset
    options = problem.span != "row", problem.scale, problem.unquantized_out
    yield SIGNATURE, c.quant_options or not any(options)
    yield SIGNATURE, allows(c.x_bias, problem.x_bias) and allows(c.save_stats, problem.save_stats)
    yield SIGNATURE, allows(smooth, problem.smooth_scale)
    yield PADDING, c.pad_n or (problem.n % c.tile.n == 0 and problem.n > 0)
    for name, tensor in op_named("rmsnorm2d").layouts(problem).items():
        if name in ("mean_out", "inv_std_out", "y_scale_out", "scale"):
            continue
        if problem.m == 0 or problem.n == 0:
            yield ACCESS, c.unaligned or problem.n % c.vector == 0
        elif c.unaligned:
            yield ACCESS, tensor.strides[-1] == 1 or problem.n == 1
        else:
            yield ACCESS, _in_vectors(tensor, c.vector)
    yield LIMIT, c.two_pass or problem.n < c.tile.n * c.cluster.n + (c.vector if c.unaligned else 1)


def _fused_moe(c, problem, k_batch):
    tensors = problem.layouts()
    keys = {"x": "a", "out": "o", "topk_ids": "index", "topk_weights": "topk_weight"}
    wgmma_blocks = c.pipeline == "wgmma" and c.scales == "block"
    for name, tensor in tensors.items():
        if problem.packed and name in "gd":
            yield SIGNATURE, problem.packed == getattr(c.dtypes, name)
            continue
        key = keys.get(name, name)
        declared = "f32" if wgmma_blocks and key[1:] == "_scale" else getattr(c.dtypes, key, "any")
        yield SIGNATURE, declared in ("any", tensor.dtype)
        letter = "c" if c.transposed and name in "gd" else "r"
        yield ACCESS, _in_vectors(tensor, getattr(c.vector, key, 1), letter)
    yield SIGNATURE, bool(problem.packed) == c.packed
    yield ACCESS, problem.intermediate % c.vector.d == 0
    if c.packed and c.is_wgmma:
        yield ACCESS, problem.hidden % 16 == problem.intermediate % 16 == 0
    yield ACCESS, not c.transposed or problem.intermediate % c.vector.g == 0
    extras = problem.g_bias, problem.d_bias, problem.interleaved, problem.activation == "swiglu_oai"
    yield SIGNATURE, c.gpt_oss or not any(extras)
    # A g without rows is both.
    yield SIGNATURE, problem.gate_only == c.gate_only or problem.intermediate == 0
    yield SIGNATURE, c.activation in ("any", problem.activation or "none")
    yield SIGNATURE, problem.atomic or not c.atomic
    columns = c.tile.n if c.gate_only else c.tile.n // 2
    yield PADDING, c.pad_h or problem.hidden % c.tile.k == problem.hidden % c.down_tile.n == 0
    width = problem.intermediate
    yield PADDING, c.pad_i or width % columns == width % c.down_tile.k == 0
    yield LIMIT, c.pipeline != "on_chip" or problem.y_span != "row" or width <= columns
    yield LIMIT, not wgmma_blocks or c.gate_only or width % 64 == 0
    yield LIMIT, not (wgmma_blocks and problem.apply_router_weight_on_input)


def _decode(op, c, problem, k_batch):
    for name, parameter in TYPES[op].items():
        yield SIGNATURE, getattr(problem, parameter) == getattr(c.dtypes, name)
    if op == "topk_routing":
        yield LIMIT, problem.experts <= c.experts
        return
    for name, tensor in problem.layouts().items():
        if name not in BY_ELEMENT:
            # rope touches only what turns. A tensor of pairs has whole vectors in each half.
            width = problem.r if op == "rope" else tensor.shape[-1]
            has_pairs = "rope" in op or (op, name) == ("act_and_mul", "x")
            half = (*tensor.shape[:-1], width // 2 if has_pairs else width)
            yield ACCESS, _in_vectors(tensor._replace(shape=half), c.vector)


def _attention(c, p, k_batch):
    tensors = p.layouts()
    yield SIGNATURE, (p.kv_dtype, p.out_dtype) == (c.dtypes.kv, c.dtypes.q)
    yield SIGNATURE, p.dtype == c.dtypes.q or c.fp8_query
    used = {"paged": p.form == "paged", "window": p.window != (-1, -1), "lse": p.return_lse}
    used |= {"alibi": p.alibi_slopes, "scales": p.q_scale or p.k_scale or p.v_scale}
    used |= {name: getattr(p, name) for name in ("causal", "softcap", "mask", "sinks")}
    yield SIGNATURE, all(getattr(c, name) for name in used if used[name])
    yield PADDING, c.pad_head or (p.head_dim >= c.head_dim and p.v_dim >= c.v_dim)
    rows = p.max_seqlen_q * (p.heads // p.kv_heads if c.pack_gqa else 1)
    is_whole = p.form == "dense" and rows % c.tile.m == p.max_seqlen_k % c.tile.n == 0
    yield PADDING, c.pad_seqlen or is_whole
    for name in ("q", "k", "v", "out") * (c.vector > 1):
        width, own = 16 if name in "kv" and "fp8" in p.kv_dtype else 8, tensors[name]
        # Nothing is read if there is no query.
        own = own._replace(shape=(0, own.shape[-1]), strides=(0, 1)) if p.q_rows == 0 else own
        yield ACCESS, _in_vectors(own._replace(dtype="f32"), width)
    yield LIMIT, p.head_dim <= c.head_dim and p.v_dim <= c.v_dim
    yield LIMIT, c.split_keys or k_batch == 1
    yield LIMIT, c.pipeline == "portable" or p.page_size % 16 == 0
    yield LIMIT, not c.is_skinny or k_batch <= 8


def _merge_attention(c, problem, k_batch):
    yield SIGNATURE, problem.dtype == c.dtype
    for name in ("o1", "o2", "out"):
        yield ACCESS, _in_vectors(problem.tensor(name), c.vector)


_RULES = {
    "attention": _attention,
    "merge_attention": _merge_attention,
    "gemm": _gemm,
    "grouped_gemm": _grouped_gemm,
    "gemm_gemm": _gemm_gemm,
    "layernorm2d": _norm,
    "rmsnorm2d": _norm,
    "fused_moe": _fused_moe,
    **{op: partial(_decode, op) for op in TYPES},
}
# The kinds of rule that an op lacks.
UNBREAKABLE = dict.fromkeys(TYPES, frozenset({PADDING})) | {"topk_routing": {PADDING, ACCESS}}
UNBREAKABLE["merge_attention"] = {PADDING}


def broken_rules(instance, case):
    verdicts = _RULES[instance.op](instance.config, case.problem, case.k_batch)
    return {rule for rule, holds in verdicts if not holds}
