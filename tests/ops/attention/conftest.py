import pytest
import torch

from support.attention_manifest import ATTENTION_MANIFEST, TARGET
from support.building import library_of


@pytest.fixture(scope="session")
def emulated():
    return library_of(ATTENTION_MANIFEST, TARGET)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
