import pytest
import torch

from support.building import library_of
from support.decode_manifest import DECODE_MANIFEST


@pytest.fixture(scope="session")
def emulated():
    return library_of(DECODE_MANIFEST, "emu-gfx1201")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
