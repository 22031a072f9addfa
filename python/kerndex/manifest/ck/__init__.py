"""From Composable Kernel's instance lists to a manifest."""

from kerndex.manifest.ck.importing import Imported, import_lists

__all__ = ["Imported", "import_lists"]
