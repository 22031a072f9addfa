"""The headers under generated/, which give C++ the enums and codes that Python defines."""

from typing import Any

from kerndex.config import Run
from kerndex.dtypes import DTYPES, NUMBERED, bits_of
from kerndex.formula import MAX_STEPS, OPCODES, OUTPUTS
from kerndex.limits import VECTOR_BYTES
from kerndex.pipeline.activations import ACTIVATIONS, SWIGLU_OAI
from kerndex.pipeline.functors import FUNCTORS, MAX_DS, OPERAND_OPS
from kerndex.scales import SCALE_KINDS


def header_values() -> dict[str, dict[str, Any]]:
    """Each header, and the values that its template, <name>.j2, is rendered with."""
    return {
        "generated/codes.h": {
            "type_names": NUMBERED,
            "type_bits": [0, *map(bits_of, DTYPES)],
            "activations": [*ACTIVATIONS, SWIGLU_OAI],
            "functors": FUNCTORS.shipped,
            "operand_ops": OPERAND_OPS,
            "scale_kinds": SCALE_KINDS,
            "max_ds": MAX_DS,
            "vector_bytes": VECTOR_BYTES,
        },
        "generated/program.h": {
            "opcodes": OPCODES,
            "max_steps": MAX_STEPS,
            "inputs": Run._fields,
            "outputs": OUTPUTS,
        },
    }
