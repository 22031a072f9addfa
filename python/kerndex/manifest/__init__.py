"""From YAML manifests to checked instances."""

from kerndex.manifest.entries import read_manifests, read_text
from kerndex.manifest.schema import manifest_schema
from kerndex.manifest.writing import manifest_text

__all__ = ["manifest_schema", "manifest_text", "read_manifests", "read_text"]
