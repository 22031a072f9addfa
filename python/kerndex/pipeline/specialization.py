"""Which dimensions an instance pads."""

from enum import IntEnum


class GemmSpecialization(IntEnum):
    """Numbered and spelled as in Composable Kernel. Not a bit mask."""

    Default = 0
    MPadding = 1
    NPadding = 2
    KPadding = 3
    MNPadding = 4
    MKPadding = 5
    NKPadding = 6
    MNKPadding = 7
    OPadding = 8
    MOPadding = 9
    NOPadding = 10
    KOPadding = 11
    MNOPadding = 12
    MKOPadding = 13
    NKOPadding = 14
    MNKOPadding = 15

    def pads(self, dimension: str) -> bool:
        """Whether it pads the `dimension`: m, n, k or o."""
        return dimension.upper() in self._name_.removesuffix("Padding")
