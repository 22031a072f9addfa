"""A few instances of each op of a decode step. gfx1201 has the same fp8 as an H100."""

_BLOCKS = "block: [{threads: 64, runs: 2}, {threads: 64, vector: 1, runs: 1}]"
_ENTRIES = {
    "act_and_mul": f"dtypes: [bf16, {{x: bf16, out: fp8}}], {_BLOCKS}",
    "quantize": f"dtypes: {{x: bf16, out: [fp8, int8]}}, {_BLOCKS}",
    "rope": f"dtypes: bf16, {_BLOCKS}",
    "cache_append": f"dtypes: [bf16, {{k: bf16, k_cache: fp8}}], {_BLOCKS}",
    "norm_rope_append": "dtypes: [bf16, {q: bf16, k_cache: fp8}], threads: 64",
    "topk_routing": "dtypes: f32, threads: 64, experts: [256, 1024]",
}
DECODE_MANIFEST = "---\n".join(
    f"version: 1\nop: {op}\ninstances:\n  - {{targets: gfx1201, {entry}}}\n"
    for op, entry in _ENTRIES.items()
)
