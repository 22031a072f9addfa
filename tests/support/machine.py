"""A library and the PyTorch device that it runs on, so that one test serves emulator and GPU."""

from typing import NamedTuple

import torch

import kerndex
from kerndex.dispatch.devices import found_gpus
from kerndex.targets import TARGETS


def gpu_target():
    targets = [gpu.architecture for gpu in found_gpus() if gpu.architecture in TARGETS]
    return targets[0] if targets and torch.cuda.is_available() else None


class Machine(NamedTuple):
    lib: kerndex.Library
    device: str

    def integers(self, *shape, dtype=torch.bfloat16):
        """Small whole numbers, whose sums are exact in f32 in any order."""
        return torch.randint(-3, 4, shape, device=self.device).to(dtype)

    def normal(self, *shape, dtype=torch.bfloat16):
        return torch.randn(shape, device=self.device).to(dtype)

    def full(self, shape, value, dtype=torch.bfloat16):
        return torch.full(shape, value, dtype=dtype, device=self.device)


def product(a, b):
    return (a.double() @ b.double()).to(a.dtype)
