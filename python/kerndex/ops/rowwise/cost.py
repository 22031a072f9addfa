"""How long an instance of act_and_mul or quantize should take."""

from typing import Any, NamedTuple

from kerndex.config import Run
from kerndex.formula import Number, ceil_div, maximum, minimum, root
from kerndex.ops.streaming import ELEMENTWISE_SLOWDOWN

# A tensor of so many megabytes seldom lies in L2 when its kernel starts.
_COLD_MEGABYTES = 1


class Rates(NamedTuple):
    """Fitted on an H100 by benchmarks/cost_model.py, and used for all targets. In microseconds."""

    launch: Number
    # A thread's trip to L2, what a miss adds to it, and each value that the thread holds.
    trip: Number
    miss: Number
    value: Number
    # A compute unit's time for a thousand threads: to start them, for each run that they load, and
    # for each value that they load and that they quantise.
    start: Number
    run: Number
    load: Number
    quantize: Number
    # The same for a block's start, and for a megabyte through the compute unit.
    block: Number
    unit: Number
    # For a scale by tensor: the first kernel's launch, each of its trips, and what a block of the
    # second spends on the maxima.
    first_launch: Number
    first_trip: Number
    maxima: Number
    # The fraction of the bandwidth that blocks of 128 threads lose, and threads with a further run
    # where no row is reduced.
    small_block: Number
    further_run: Number
    # The factor on the target's memory bandwidth, and the share of a second read that misses L2.
    bandwidth: Number
    reread: Number
    # The weight of a block's latency, and of a compute unit's rate, beside memory's.
    waiting: Number
    issuing: Number


ACT_AND_MUL = Rates(
    launch=0.589, trip=0.186, miss=0.357, value=0.023, start=0.0495, run=0.0343, load=0.011,
    quantize=0.00348, block=0.00117, unit=68.5, first_launch=0.253, first_trip=0.569, maxima=0.268,
    small_block=0.00685, further_run=0.0938, bandwidth=1.1, reread=0.504, waiting=1.14,
    issuing=0.105,
)  # fmt: skip
QUANTIZE = Rates(
    launch=0.807, trip=0.188, miss=0.234, value=0.00822, start=0.501, run=0.248, load=0.00255,
    quantize=0.0263, block=0.0143, unit=1.4, first_launch=0.253, first_trip=0.569, maxima=0.268,
    small_block=0.0199, further_run=0.0497, bandwidth=0.991, reread=0.441, waiting=0.769,
    issuing=0.493,
)  # fmt: skip


class Work(NamedTuple):
    """What an instance does for a problem."""

    blocks: Number
    # Those of a first kernel, which finds the largest value for a scale by tensor; or 0.
    first_blocks: Number
    # Whether each row has a scale, and so one team of threads.
    by_row: Number
    # The threads of a block that have a row, and the pieces that each goes through.
    threads: Number
    pieces: Number
    # The loads that a thread makes one after another, and all the bytes that it moves.
    trips: Number
    thread_bytes: Number
    # Of the whole tensors.
    read_bytes: Number
    written_bytes: Number


def microseconds(c: Any, run: Run, work: Work, rates: Rates) -> Number:
    """The time of that `work` of the instance `c`, in that `run`, by the fitted `rates`.

    It is the slowest of memory, a compute unit's own rate, and the latency of each block in turn.
    """
    values = c.runs * c.run_length
    rereads = (work.trips / work.pieces - 1) * rates.reread
    megabytes = (work.read_bytes * (1 + rereads) + work.written_bytes) / 1e6
    lost = rates.small_block * 128 / c.threads
    lost += rates.further_run * (c.runs - 1) * (1 - work.by_row)
    memory = megabytes * (1 + lost) / (c.target.terabytes_a_second * rates.bandwidth)

    trip = rates.trip + rates.miss * minimum(megabytes / _COLD_MEGABYTES, 1) + values * rates.value
    # Threads with few values need only half of the registers that they may take.
    resident = 2 * c.resident_blocks if values <= 16 else c.resident_blocks
    waiting = maximum(work.blocks / (run.compute_units * resident), 1) * work.trips * trip

    a_thread = rates.start + work.trips * (c.runs * rates.run + values * rates.load)
    a_thread += work.pieces * values * c.quantized * rates.quantize
    a_thread += work.thread_bytes * (rates.unit / 1e3)
    has_first = work.first_blocks > 0
    a_block = rates.block + work.threads / 1e3 * a_thread + has_first * rates.maxima
    issuing = ceil_div(work.blocks, run.compute_units) * a_block

    limit = root(
        memory * memory + rates.waiting * waiting * waiting + rates.issuing * issuing * issuing
    )
    limit *= ELEMENTWISE_SLOWDOWN if c.vector == 1 else 1
    first_trips = ceil_div(work.blocks, maximum(work.first_blocks, 1))
    return rates.launch + has_first * (rates.first_launch + first_trips * rates.first_trip) + limit
