"""Batch invariance: one order of summation for a problem, whatever its batch.

The order is chosen for the op's typical batches, which say nothing of the batch at hand. The cost
model alone chooses it, for the target's largest card, so neither tuning nor the card changes it.
Any call then gets the best of the instances that add in that order.
"""

from collections.abc import Callable, Container
from typing import Any

import numpy as np

from kerndex.catalog import Catalog
from kerndex.dtypes import Array
from kerndex.instance import Instance
from kerndex.ops import op_named
from kerndex.ops.base import OWN_ORDER, Order
from kerndex.problems import Fields
from kerndex.select.bulk import Batch

# Stands for the name of a rule, in the refusal of an instance that is passed over.
BATCH_INVARIANCE = "batch invariance"
# A fixed split serves the largest batch too, whose workspace grows with it.
_MOST_SLICES = 4
# The kernels of an earlier format need not add as today's ops say that they do.
_FIRST_FORMAT = 2


class FixedOrder:
    """The order in which some problems, alike but for their batch, are always added.

    Args:
        catalog: The instances to choose among.
        op: The name of the problems' op.
        batches: Its typical batches for them.
        fields: What gives a problem's fields.
        disqualified: The ids of instances that must not be counted on.

    Attributes:
        order: The order, or None if there is none.
        k_batch: Into how many slices the work is always split.
        members: The instances that add in that order.
    """

    def __init__(
        self,
        catalog: Catalog,
        op: str,
        batches: tuple[Any, ...],
        fields: Callable[[Any], Fields],
        disqualified: Container[str],
    ) -> None:
        self._op, self._batches, self._is_old = (
            op_named(op),
            batches,
            catalog.format < _FIRST_FORMAT,
        )
        self.order: Order | None = None
        self.k_batch, self.members = 1, list[Instance]()
        if self._is_old or not batches:
            return
        instances = [own for own in catalog.instances if own.op == op]
        batch = Batch(list(map(fields, batches)))
        splits = [own for own in catalog.splits if own <= _MOST_SLICES]
        # By order and k_batch, the least time for each typical batch.
        times: dict[tuple[Order, int], Array] = {}
        for instance in (own for own in instances if own.id not in disqualified):
            by_split = batch.times(instance, splits, catalog.target.compute_units)
            for k_batch, own in zip(splits, by_split, strict=True):
                if own.min() < np.inf and (order := self._order_of(instance, k_batch)).is_fixed:
                    times[order, k_batch] = np.minimum(own, times.get((order, k_batch), np.inf))
        if times:
            fastest = np.min(list(times.values()), axis=0)
            self.order, self.k_batch = min(times, key=lambda own: _loss(times[own], fastest))
            self.members = [
                own for own in instances if self._order_of(own, self.k_batch) == self.order
            ]

    def _order_of(self, instance: Instance, k_batch: int) -> Order:
        order = self._op.summation_order(instance.config, self._batches[0], k_batch)
        if order is not OWN_ORDER:
            return order
        if k_batch > 1:
            return Order("how it splits its work may depend on the batch", False)
        return Order(f"as only {instance.id} does")

    def objection(self, instance: Instance, k_batch: int) -> str | None:
        """Why `instance` may not run with that `k_batch`, or None if it may."""
        if self._is_old:
            return "the library is older than batch invariance; build it again"
        if not self._batches:
            return f"{self._op.name} has no token_extents, which say what its batch is"
        own = self._order_of(instance, k_batch)
        if not own.is_fixed:
            return own.text
        if self.order is None:
            return "no instance with a fixed order takes batches of dense, aligned rows"
        if k_batch != self.k_batch:
            return f"k_batch is {k_batch}, and every batch takes {self.k_batch}"
        if own == self.order:
            return None
        return "it adds " + ("in an order of its own" if instance.id in own.text else own.text)


def _loss(times: Array, fastest: Array) -> tuple[int, float]:
    """How many typical batches an order refuses, and then how much it slows the others."""
    taken = times < np.inf
    return int((~taken).sum()), float((times[taken] / np.maximum(fastest[taken], 1e-9)).sum())
