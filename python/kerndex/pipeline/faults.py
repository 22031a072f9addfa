"""Faults in the keys that every tiled op has: vector, tile, pipeline and the like."""

from collections.abc import Iterable, Iterator, Mapping

from kerndex.config import Fault
from kerndex.formula import round_up
from kerndex.keys import Extents
from kerndex.pipeline.access import legal_vectors
from kerndex.pipeline.tiled import TiledConfig
from kerndex.targets import Target

MAX_ACCUMULATORS_PER_LANE = 256
PORTABLE_CLUSTER = Fault("cluster", "only the wgmma pipeline has clusters; use cluster: 1x1")
ONE_WGMMA_STAGE = Fault(
    "stages", "the wgmma pipeline holds a stage while it waits for the next; use stages: 2 or more"
)


def first_faults(*checks: Iterable[Fault]) -> Iterator[Fault]:
    """The faults of the first of the `checks` to find any. Each may rely on those before it."""
    for check in checks:
        if found := list(check):
            yield from found
            return


def unmet(needs: Mapping[str, object]) -> str:
    """Those of the `needs` whose value is false, as part of a sentence. Empty if all are met."""
    return ", and ".join(need for need, met in needs.items() if not met)


def no_wgmma(target: Target, instead: str) -> Fault:
    """For a `target` that is not Hopper, with the pipeline to use `instead`."""
    return Fault("pipeline", f"{target.name} has no wgmma; use pipeline: {instead}")


def vector_faults(c: TiledConfig) -> Iterator[Fault]:
    """Each vector width of the config `c` must be one that its tensor's type has."""
    for name, width in vars(c.vector).items():
        dtype = getattr(c.dtypes, name)
        if width not in (1, *(legal := legal_vectors(dtype))):
            yield Fault("vector", f"{name} cannot move {width} {dtype} at once; use one of {legal}")


def division_faults(c: TiledConfig, unit: Extents) -> Iterator[Fault]:
    """The tile of the config `c` must be a multiple of `unit`, what its waves cover at once."""
    if (legal := Extents(*map(round_up, c.tile, unit))) != c.tile:
        yield Fault(
            "tile",
            f"tile {c.tile} is not a multiple of {unit}, which waves {c.waves} of wave_tile "
            f"{c.wave_tile} cover at once; use a tile such as {legal}",
        )
