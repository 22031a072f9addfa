"""The built libraries of one folder: a registry that can also run what it chooses."""

from functools import lru_cache
from types import MethodType
from typing import TYPE_CHECKING, Any

from kerndex.dispatch.devices import HOST, Gpu, Place, found_gpus, query_gpus
from kerndex.dispatch.dispatcher import Call, Dispatcher
from kerndex.dispatch.native import NativeLibrary, NativePlan
from kerndex.dispatch.packed import PACKED_FOR, check_target
from kerndex.dispatch.plan import Plan
from kerndex.dispatch.tracking import tracked
from kerndex.errors import ArgumentError, DeviceError
from kerndex.ops import all_ops
from kerndex.select import Query, Registry
from kerndex.select.registry import REMEMBERED
from kerndex.targets import EMULATED, Target, target_named

if TYPE_CHECKING:
    from kerndex.dispatch.methods import Methods
else:
    Methods = object


class Library(Registry, Methods):
    """Has a method for each op, such as `gemm`. `kerndex.load` makes one."""

    def __init__(self, libraries: list[NativeLibrary], batch_invariant: bool = False) -> None:
        super().__init__(libraries, batch_invariant)
        self._libraries = {library.target.name: library for library in libraries}
        self._native_plan = lru_cache(REMEMBERED)(self._plan_anew)
        # For PyTorch's custom ops. Their result is all of a call's tensors.
        self._dispatchers = {
            op.name: Dispatcher(op, self._plan_for, tuple) for op in all_ops().values()
        }

    def _add_methods(self, name: str) -> None:
        """`name` is what traced graphs know this library by."""
        for op in all_ops().values():
            dispatch = tracked(op, Dispatcher(op, self._plan_for), name)
            setattr(self, op.name, MethodType(op.call, dispatch))

    def __getattr__(self, name: str) -> Any:
        # Reached only for a name that is missing. It tells type checkers that projects add ops.
        raise AttributeError(f"a Library has no {name!r}; its ops are {', '.join(all_ops())}")

    def plan(
        self,
        problem: Any,
        target: str | None = None,
        *,
        instance: str | None = None,
        k_batch: int | None = None,
        compute_units: int | None = None,
    ) -> Plan:
        """Chooses an instance once, and gives a Plan that runs it.

        Args:
            problem: Such as a kerndex.Gemm.
            target: By default the GPU that is present, else the emulator.
            instance: The id of the instance to run. By default the best one.
            k_batch: Into how many parts to split the work. By default the best number.
            compute_units: Plans for so many. By default all of the GPU's.
        """
        runnable = self.runnable_targets()
        if target is None and len({target_named(name).real for name in runnable}) == 1:
            target = runnable[0]
        selector, query = self._query(problem, target, instance, k_batch, compute_units)
        return Plan(self.native(selector.target.name), query, self._choose, self._route)

    def native(self, target: str) -> NativeLibrary:
        """The shared library of that `target`. It is not public."""
        return self._libraries[self._selector(target_named(target)).target.name]

    def runnable_targets(self) -> list[str]:
        """Those of the GPUs that are present, then those of the emulators."""
        present = dict.fromkeys(gpu.architecture for gpu in self._usable_gpus())
        return [*present, *(name for name in self.targets if name.startswith(EMULATED))]

    def place_for(self, target: str) -> Place:
        """Where tensors must be to run on that `target`. Raises DeviceError if it is absent."""
        wanted = self.native(target).target
        if wanted.emulated:
            return HOST
        gpus, reason = query_gpus(wanted.vendor)
        for gpu in gpus:
            if gpu.architecture == wanted.name:
                return gpu.place
        found = ", ".join(f"{gpu.place} is {gpu.architecture}" for gpu in gpus) or reason
        emulator = (
            f"; {EMULATED}{wanted.name} runs its instances on the CPU"
            if wanted.vendor == "amd"
            else ""
        )
        raise DeviceError(f"there is no {wanted.name} GPU: {found}{emulator}")

    def _usable_gpus(self) -> list[Gpu]:
        vendors = {
            library.target.vendor
            for library in self._libraries.values()
            if not library.target.emulated
        }
        return [
            gpu
            for vendor in sorted(vendors)
            for gpu in found_gpus(vendor)
            if gpu.architecture in self._libraries
        ]

    def _compute_units(self, target: Target) -> int:
        present = [] if target.emulated else found_gpus(target.vendor)
        return next(
            (gpu.compute_units for gpu in present if gpu.architecture == target.name),
            target.compute_units,
        )

    def _default_target(self) -> Target:
        gpus = self._usable_gpus()
        return target_named(gpus[0].architecture) if gpus else super()._default_target()

    def _route(self, call: Call) -> tuple[str, int | None]:
        """The target that runs tensors where they live, and its compute units if it is a GPU."""
        if isinstance(call.target, str) and call.target.startswith(PACKED_FOR):
            target, compute_units = self._route(call._replace(target=None))
            check_target(call.target.removeprefix(PACKED_FOR), target)
            return target, compute_units
        asked = None if call.target is None else target_named(call.target)
        if call.place == HOST:
            return self._emulator(asked), None
        gpu = call.framework.gpu(call.place)
        if asked is not None and asked.name != gpu.architecture:
            raise DeviceError(
                f"the target is {asked.name}, but the tensors are on {gpu.place}, which is "
                f"{gpu.architecture}"
            )
        if gpu.architecture not in self._libraries:
            raise DeviceError(
                f"{gpu.place} is {gpu.architecture}, but the library was built for "
                f"{', '.join(self.targets)}; "
                f"build it with --target {gpu.architecture}"
            )
        return gpu.architecture, gpu.compute_units

    def _emulator(self, asked: Target | None) -> str:
        emulators = [name for name in self.targets if name.startswith(EMULATED)]
        if asked is not None and asked.emulated:
            return asked.name
        if asked is not None or not emulators:
            real = asked.name if asked else self.targets[0]
            try:
                advice = f"move them to {self.place_for(real)}"
            except DeviceError as error:
                advice = str(error)
            raise DeviceError(f"the tensors are on the host, where {real} cannot run; {advice}")
        if gpus := self._usable_gpus():
            raise ArgumentError(
                f"the tensors are on the host, though the library can use {gpus[0].place}; move "
                f"them there, or pass target={emulators[0]!r} to emulate"
            )
        if len(emulators) > 1:
            raise ArgumentError(f"host tensors can run on {' or '.join(emulators)}; pass target=")
        return emulators[0]

    def _plan_for(self, call: Call) -> NativePlan:
        target, compute_units = self._route(call)
        _, query = self._query(call.problem, target, call.instance, call.k_batch, compute_units)
        return self._native_plan(self._libraries[target], query, call.place.ordinal)

    def _plan_anew(self, library: NativeLibrary, query: Query, ordinal: int) -> NativePlan:
        return library.plan(query, self._choose(library, query), ordinal)
