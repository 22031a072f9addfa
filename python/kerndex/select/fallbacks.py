"""What makes an instance a fallback, for any op."""

from kerndex.instance import Instance

# The rules by which an instance insists on tensors that it can move in whole vectors.
_ACCESS_RULES = ("vector", "stride", "address")


def is_fallback(instance: Instance) -> bool:
    """Whether `instance` takes every tensor at any stride and address.

    It pays for that by moving single elements, or by copying its operands first.
    """
    return not any(name in _ACCESS_RULES for name, _ in instance.program.rules)
