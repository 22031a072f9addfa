"""Every public function says what each of its arguments is."""

import importlib
import inspect
import re

import pytest

import kerndex
from kerndex import extend

MODULES = ["kerndex", "kerndex.build", "kerndex.extend", "kerndex.torch", "kerndex.tune"]
# The classes that users make, and those whose methods they call or override.
MADE = ["Case", "DataType", "Epilogue", "Estimate", "Expected", "Extent", "Fault", "In", "InOut"]
MADE += ["Option", "Out", "Rule", "Scalar", "Switch"]
USED = [kerndex.Library, kerndex.ManifestRegistry, kerndex.Plan, extend.Op, extend.SimpleOp]


def public():
    for module in map(importlib.import_module, MODULES):
        yield from filter(inspect.isfunction, (getattr(module, name) for name in module.__all__))
    yield from (kerndex.Functor, *(getattr(extend, name) for name in MADE))
    for kind in USED:
        yield from (
            own for name, own in inspect.getmembers(kind, inspect.isfunction) if name[0] != "_"
        )


@pytest.mark.parametrize("function", dict.fromkeys(public()), ids=lambda own: own.__qualname__)
def test_each_argument_is_described(function):
    doc = inspect.getdoc(function) or ""
    doc += function.__init__.__doc__ or "" if inspect.isclass(function) else ""
    names = inspect.signature(function).parameters.keys() - {"self"}
    assert doc
    assert [name for name in names if not re.search(rf"`{name}`|^ *\**{name}:", doc, re.M)] == []
