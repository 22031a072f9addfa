"""The JSON Schema of manifests, for editors. `kerndex check` knows more than a schema can say."""

from kerndex.keys import Schema, each_of
from kerndex.manifest.entries import EXCLUDE, VERSION, kinds_of
from kerndex.manifest.expansion import BLOCK
from kerndex.ops import all_ops
from kerndex.ops.base import AnyOp

_COMMON_DOCS = {
    "targets": "The GPUs to build for.",
    "allow_spills": "Lets a kernel spill registers, which otherwise fails the build.",
}


def _closed(properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _definitions(op: AnyOp) -> Schema:
    docs = _COMMON_DOCS | {name: key.doc for name, key in op.keys.items()}
    values = {
        f"{op.name}.{name}": {"description": docs[name]} | each_of(kind.schema())
        for name, kind in kinds_of(op).items()
    }
    keys = {name: {"$ref": f"#/definitions/{op.name}.{name}"} for name in kinds_of(op)}
    match = keys | {BLOCK: each_of(_closed(keys))}
    return values | {op.name: _closed(match | {EXCLUDE: each_of(_closed(match))})}


def manifest_schema() -> Schema:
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
