"""The JSON Schema of manifests, for editors. `kerndex check` knows more than a schema can say."""

from kerndex.keys import Kind, Schema, Shape, each_of
from kerndex.manifest.entries import EXCLUDE, SKIP_ILLEGAL, VERSION, kinds_of
from kerndex.manifest.expansion import BLOCK, axes_of
from kerndex.ops import all_ops
from kerndex.ops.base import AnyOp

_COMMON_DOCS = {
    "targets": "The GPUs to build for.",
    "allow_spills": "Lets a kernel spill registers, which otherwise fails the build.",
    SKIP_ILLEGAL: "Drops and counts the instances that cannot exist or that spill.",
}


def _closed(properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _value(kind: Kind) -> Schema:
    if not isinstance(kind, Shape):
        return kind.schema()
    by_axis = _closed({name: each_of(axis.schema()) for name, axis in axes_of(kind).items()})
    return {"anyOf": [kind.schema(), by_axis]}


def _definitions(op: AnyOp) -> Schema:
    docs = _COMMON_DOCS | {name: key.doc for name, key in op.keys.items()}
    values = {
        f"{op.name}.{name}": {"description": docs[name]} | each_of(_value(kind))
        for name, kind in kinds_of(op).items()
    }
    keys = {name: {"$ref": f"#/definitions/{op.name}.{name}"} for name in kinds_of(op)}
    match = keys | {BLOCK: each_of(_closed(keys))}
    return values | {op.name: _closed(match | {EXCLUDE: each_of(_closed(match))})}


def manifest_schema() -> Schema:
    """The schema for every op that is loaded."""
    ops = all_ops()
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "kerndex manifest",
        **_closed({"version": {"const": VERSION}, "op": {"enum": list(ops)}, "instances": {}}),
        "required": ["version", "op", "instances"],
        "allOf": [
            {
                "if": {"properties": {"op": {"const": name}}},
                "then": {"properties": {"instances": each_of({"$ref": f"#/definitions/{name}"})}},
            }
            for name in ops
        ],
        "definitions": {
            name: part for op in ops.values() for name, part in _definitions(op).items()
        },
    }
