"""A Hugging Face config.json, with its values checked as they are asked for."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kerndex.errors import ArgumentError
from kerndex.limits import MAX_EXTENT

_MOST_BYTES = 2**24
_REQUIRED: Any = object()
# A multimodal Gemma 3 leaves out of its text_config what transformers has by default.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": {},
    "qwen3": {"head_dim": 128},
    "qwen3_moe": {},
    "mixtral": {},
    "gemma3_text": {
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "vocab_size": 262208,
        "query_pre_attn_scalar": 256,
        "sliding_window": 4096,
        "sliding_window_pattern": 6,
        "hidden_activation": "gelu_pytorch_tanh",
    },
    "deepseek_v3": {},
    "gpt_oss": {"head_dim": 64, "sliding_window": 128, "sliding_window_pattern": 2},
}


class ModelConfig:
    """The `values` of a config.json, or of a map in one. Errors name that `source`."""

    def __init__(self, values: Any, source: str) -> None:
        self.source = source
        if not isinstance(values, Mapping):
            raise self.error("it must be a JSON object")
        self.values = {name: value for name, value in values.items() if value is not None}

    def error(self, cause: str) -> ArgumentError:
        """The error to raise for that `cause`."""
        return ArgumentError(f"{self.source}: {cause}")

    def get(self, name: str, kind: type, default: Any = _REQUIRED) -> Any:
        """The value of that `name`, which must be of that `kind`; or else the `default`."""
        if name not in self.values:
            if default is _REQUIRED:
                raise self.error(f"it has no {name}")
            return default
        value = self.values[name]
        if type(value) not in ((int, float) if kind is float else (kind,)):
            raise self.error(f"{name} must be of type {kind.__name__}, not {str(value)[:40]!a}")
        return value

    def size(self, name: str, default: Any = _REQUIRED, least: int = 1) -> int:
        """The whole number of that `name`, which is at `least` so large; or else the `default`."""
        value: int = self.get(name, int, default)
        if name in self.values and not least <= value <= MAX_EXTENT:
            raise self.error(f"{name} must be from {least} to {MAX_EXTENT}, not {value}")
        return value

    def part(self, name: str) -> "ModelConfig":
        """The map of that `name`, which is empty if there is none."""
        return ModelConfig(self.values.get(name, {}), f"{self.source}: {name}")


def model_config(values: Any, source: str = "the config") -> ModelConfig:
    """The language model among the `values` from that `source`, if its architecture is known."""
    config = ModelConfig(values, source)
    if config.values.get("model_type") == "gemma3":
        config.values |= {"model_type": "gemma3_text"} | config.part("text_config").values
    kind = config.get("model_type", str)
    if kind not in _DEFAULTS:
        raise config.error(
            f"model_type is {kind[:40]!a}, and kerndex knows {', '.join(_DEFAULTS)}. For another "
            "model, record its calls with KERNDEX_RECORD"
        )
    config.values = _DEFAULTS[kind] | config.values
    return config


def read_config(path: Path) -> ModelConfig:
    """The model in the file at `path`."""
    try:
        with path.open("rb") as file:
            values = json.loads(file.read(_MOST_BYTES))
    except OSError as error:
        raise ArgumentError(f"{path} cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"{path} is not JSON: {error}") from None
    return model_config(values, str(path))
