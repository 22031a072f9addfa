"""How a model's linear layers are quantised: by name, or from its quantization_config."""

from typing import NamedTuple

from kerndex.pipeline.packing import GROUP_SIZES
from kerndex.workload.model.config import ModelConfig

_BLOCK = [128, 128]


class Scheme(NamedTuple):
    """The weights and the inputs of a quantised layer.

    Args:
        weights: Their type, or None for the model's.
        group: The inputs that share a weight's scale, or 0 for all. With 8 bits, so do 128 rows.
        span: What an input's scale covers, as `quantize` has it; "tensor" is a static scale. With
            None, the inputs are not quantised.
        is_reordered: Whether the groups' inputs are scattered, as with GPTQ's act-order.
    """

    weights: str | None = None
    group: int = 0
    span: str | None = None
    is_reordered: bool = False


SCHEMES = {
    "none": Scheme(),
    "fp8": Scheme("fp8", 0, "row"),
    "fp8-block": Scheme("fp8", 128, "128"),
    "int8": Scheme("int8", 0, "row"),
    "int4": Scheme("int4", 128),
    "mxfp4": Scheme("fp4", 32),
}


def _int4(config: ModelConfig, is_reordered: bool) -> Scheme | None:
    group = max(config.get("group_size", int, -1), 0)
    # pack_weight repeats the scale of a larger group.
    if group % GROUP_SIZES[-1] and group not in GROUP_SIZES:
        return None
    return Scheme("int4", min(group, GROUP_SIZES[-1]), None, is_reordered and group > 0)


def _compressed_tensors(config: ModelConfig) -> Scheme | None:
    groups = config.part("config_groups")
    if len(groups.values) != 1:
        return None
    group = groups.part(next(iter(groups.values)))
    weights, inputs = group.part("weights"), group.part("input_activations")
    kind = f"{weights.get('type', str, 'int')}{weights.get('num_bits', int)}"
    if kind == "int4" and not inputs.values:
        return _int4(weights, weights.values.get("actorder") in ("group", "dynamic", True))
    dtype = {"float8": "fp8", "int8": "int8"}.get(kind)
    if dtype == "fp8" and weights.values.get("block_structure") == _BLOCK and inputs.values:
        return SCHEMES["fp8-block"]
    if dtype is None or weights.values.get("strategy") not in ("tensor", "channel"):
        return None
    span = "row" if inputs.values.get("dynamic") else "tensor"
    return Scheme(dtype, 0, span if inputs.values else None)


def _scheme(config: ModelConfig) -> Scheme | None:
    match config.get("quant_method", str):
        case "awq" | "gptq" if config.get("bits", int, 4) == 4:
            return _int4(config, config.get("desc_act", bool, False))
        case "fp8" if block := config.values.get("weight_block_size"):
            return SCHEMES["fp8-block"] if block == _BLOCK else None
        case "fp8":
            is_static = config.values.get("activation_scheme") == "static"
            return Scheme("fp8", 0, "tensor" if is_static else "row")
        case "mxfp4":
            return SCHEMES["mxfp4"]
        case "compressed-tensors":
            return _compressed_tensors(config)
    return None


def scheme_of(model: ModelConfig) -> Scheme:
    """What the `model`'s own quantization_config says."""
    config = model.part("quantization_config")
    scheme = _scheme(config) if config.values else Scheme()
    if scheme is None:
        raise config.error(
            f"kerndex does not know this kind of {config.values['quant_method'][:40]!a}; give the "
            f"nearest of {', '.join(SCHEMES)} as --quantization"
        )
    return scheme
