"""kerndex in PyTorch. Importing this defines torch.ops.kerndex.<op> for every op."""

from kerndex.ops import all_ops
from kerndex.torch.gradients import GradientError
from kerndex.torch.modules import Conv1D, LayerNorm, Linear, RMSNorm
from kerndex.torch.operators import define_operators
from kerndex.torch.quantized import QuantizedExperts, QuantizedLinear
from kerndex.torch.summary import Summary, summarize
from kerndex.torch.swapping import swap_modules

__all__ = [
    "Conv1D",
    "GradientError",
    "LayerNorm",
    "Linear",
    "QuantizedExperts",
    "QuantizedLinear",
    "RMSNorm",
    "Summary",
    "summarize",
    "swap_modules",
]

for _name in all_ops():
    define_operators(_name)
