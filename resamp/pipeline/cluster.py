"""Computes and consumes the blocks of a lazy array on the workers of a Dask cluster.

A job's description is sent once, and each task is just the number of a block. Its worker reads the
source and hands the block to the consumer there, so no pixels travel between machines.
"""

from __future__ import annotations

import functools
import math
import operator
import pickle
import queue
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from resamp.core import settings
from resamp.core.arrays import Array, LazyArray
from resamp.core.errors import Interrupted, ResampError, edit_warnings, summarise_error, warn
from resamp.core.extras import import_optional
from resamp.core.forks import cached_property
from resamp.core.plan import source_of
from resamp.core.regions import Region, block_region, grid_shape, region_size, slab_shape
from resamp.core.version import VERSION
from resamp.pipeline import budget, machine
from resamp.pipeline.stream import block_shape
from resamp.pipeline.tiler import Tiler

if TYPE_CHECKING:
    from distributed import Client, Future

# The timeout for connecting to the scheduler, for closing, and for fetching one result.
CONNECT_SECONDS = 4
# How long a job waits for a cluster without workers, which may be starting or restarting them.
PATIENCE_SECONDS = 60.0
# Dask spills at this fraction of a worker's memory limit, and soon after pauses and kills it.
WORKER_MEMORY_FRACTION = 0.6
# Tasks are submitted this many at a time: a scheduler takes minutes to drop tens of thousands.
TASKS_PER_BATCH = 2048
# The size of the blocks in a pass that only summarises the values.
SUMMARY_BLOCK_BYTES = 64 * budget.MIB
# What importing resamp and loading its kernels may add to a worker's resident size.
WORKER_CODE_BYTES = 96 * budget.MIB
# When no task has finished for this long, the cluster's health is checked.
POLL_SECONDS = 1

# Stands for a result that could not be fetched in time, and must be waited for again.
_NOT_YET = object()


@dataclass(frozen=True)
class BlockJob:
    """A job for the workers: a lazy array, the shape of its blocks, and what to do with each."""

    data: LazyArray
    block: tuple[int, ...]
    consume: Callable[[Region, Array], Any]
    # How many buffers of a block's size the consumer holds, the block included.
    copies: int
    # The budget of each worker process, in bytes.
    max_memory: int | None = None


@contextmanager
def connect(address: Any) -> Iterator[Client]:
    """Connect to the scheduler at this address for a ``with`` block, or refuse within seconds.

    A caller's own client is used as it is, and stays open. A cluster object stands for its
    scheduler's address.
    """
    if hasattr(address, "submit") and hasattr(address, "scheduler"):
        yield address
        return
    address = str(getattr(address, "scheduler_address", address))
    match = re.fullmatch(r"(?:(?:tcp|tls)://)?[^\s/]+:(\d{1,5})/?", address)
    if not match or not 0 < int(match[1]) < 2**16:
        raise ResampError(f"{address!r} is not a scheduler's address: write tcp://HOST:PORT")
    distributed = import_optional("distributed", "dask", "`scheduler`")
    outcome: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def try_to_connect() -> None:
        try:
            options = {"timeout": CONNECT_SECONDS, "set_as_default": False, "name": "resamp"}
            outcome.put(distributed.Client(address.rstrip("/"), **options))
        except Exception as error:
            outcome.put(error)

    # Dask's own timeout ends when the port accepts: it would wait for ever for a greeting.
    threading.Thread(target=try_to_connect, daemon=True).start()
    try:
        client = outcome.get(timeout=2 * CONNECT_SECONDS)
    except queue.Empty:
        client = TimeoutError("the port is open, but silent")
    if isinstance(client, Exception):
        raise Interrupted(
            f"no Dask scheduler answers at {address} ({summarise_error(client)}): "
            "check the address, or start one with `dask scheduler`"
        ) from client
    try:
        yield client
    finally:
        with suppress(TimeoutError, OSError):
            client.close(timeout=CONNECT_SECONDS)


def check_source(data: Array | LazyArray) -> None:
    """Refuse data whose source the workers cannot read, and warn of one that will be slow."""
    source = source_of(data)
    if not isinstance(source, LazyArray):
        raise ResampError(
            "a cluster's workers read the input themselves, but this one is in memory: "
            "give them a file that they can all reach"
        )
    if not source.is_portable:
        raise ResampError("a Dask array is computed by its own client: give no `scheduler`")
    if source.sequential:
        warn(
            "each task must decompress this input from its start: "
            "convert it to Zarr first, and the cluster will be much faster"
        )


def send_job(client: Client, job: BlockJob) -> Future[Any]:
    """Send the job to the cluster as a task, and return that task's future.

    Unlike scattered data, a task's result is made again if its worker dies.
    """
    # The scheduler unpickles each task, and may lack resamp: so tasks name only Python's functions.
    pickled = pickle.dumps(_PickledJob(pickle.dumps(job)))
    with _translate_scheduler_errors():
        return client.submit(pickle.loads, pickled, key=f"recipe-{uuid.uuid4().hex}")


def submit_blocks(client: Client, job_future: Any, numbers: Sequence[int]) -> list[Future[Any]]:
    """Submit a task for each of these blocks, and return their futures."""
    keys = [f"{job_future.key.replace('recipe', 'block')}-{number}" for number in numbers]
    with _translate_scheduler_errors():
        return client.map(operator.call, [job_future] * len(numbers), numbers, key=keys)


def run_jobs(
    client: Client, jobs: Iterable[tuple[BlockJob, Sequence[int]]]
) -> Iterator[tuple[int, int, Any]]:
    """Run jobs, each on the blocks with the given numbers, and relay the workers' warnings.

    As each block finishes, yield the job's number, the block's number and the consumer's result.
    """

    def batches() -> Iterator[dict[Future[Any], tuple[int, int]]]:
        for job_number, (job, numbers) in enumerate(jobs):
            job_future = send_job(client, job)
            for first in range(0, len(numbers), TASKS_PER_BATCH):
                batch = numbers[first : first + TASKS_PER_BATCH]
                yield dict(
                    zip(
                        submit_blocks(client, job_future, batch),
                        ((job_number, n) for n in batch),
                        strict=True,
                    )
                )

    finished: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
    waiting = batches()
    warned: set[str] = set()
    # Once nothing refers to a future, the cluster forgets its task and never runs it again.
    pending: dict[Future[Any], tuple[int, int]] = {}
    watchdog = _Watchdog(client)
    while True:
        while len(pending) < TASKS_PER_BATCH and (batch := next(waiting, None)):
            pending |= batch
            for future in batch:
                future.add_done_callback(finished.put)
        if not pending:
            return
        try:
            future = finished.get(timeout=POLL_SECONDS)
        except queue.Empty:
            watchdog.check()
            continue
        if (result := _fetch_result(future)) is _NOT_YET:
            watchdog.check()
            future.add_done_callback(finished.put)
        else:
            watchdog.workers_seen_at = time.monotonic()
            value, *warnings = result
            for message in sorted(set(warnings) - warned):
                warned.add(message)
                warn(message)
            yield *pending.pop(future), value


@contextmanager
def _translate_scheduler_errors() -> Iterator[None]:
    """Report any exception as a lost scheduler, which Dask signals by many types of exception."""
    try:
        yield
    except Exception as error:
        raise _scheduler_lost_error(error) from error


def _scheduler_lost_error(error: BaseException) -> Interrupted:
    return Interrupted(
        f"the scheduler went away, or cancelled the job ({summarise_error(error, 80)})"
    )


def summarise_blocks(
    address: Any, data: LazyArray, function: Callable[[Region, Array], Any]
) -> Iterator[Any]:
    """Apply a function to each block on the cluster, and yield the results in any order."""
    check_source(data)
    tiler = Tiler(data)
    unit = tiler.chunks if tiler.source.shape == data.shape else None
    elements = SUMMARY_BLOCK_BYTES // data.dtype.itemsize
    block = block_shape(data.shape, unit, elements) if unit else slab_shape(data.shape, elements)
    count = math.prod(grid_shape(data.shape, block))
    job = BlockJob(data, block, function, 1, budget.user_limit())
    with connect(address) as client:
        for done, (*_, summary) in enumerate(run_jobs(client, [(job, range(count))]), 1):
            settings.report_progress(done * data.nbytes // count, data.nbytes)
            yield summary


class _Watchdog:
    """Ends the wait for a cluster that has lost its scheduler, or all its workers for too long."""

    def __init__(self, client: Any) -> None:
        self.client, self.workers_seen_at = client, time.monotonic()

    def check(self) -> None:
        client = self.client
        with _translate_scheduler_errors():
            workers = client.sync(client.scheduler.ncores, callback_timeout=PATIENCE_SECONDS)
        if workers:
            self.workers_seen_at = time.monotonic()
        elif time.monotonic() - self.workers_seen_at > PATIENCE_SECONDS:
            raise Interrupted(
                f"the cluster has had no workers for {PATIENCE_SECONDS:g} s: "
                f"start some with `dask worker {client.scheduler.address}`"
            )


def _fetch_result(future: Future[Any]) -> Any:
    """Fetch a finished task's result, or return ``_NOT_YET`` if it was lost with its worker.

    Failures are translated into errors that say what to do.
    """

    async def gather_result() -> Any:
        return await future.client.gather(future, asynchronous=True)

    try:
        if future.status == "error" or future.cancelled():
            return future.result(timeout=CONNECT_SECONDS)
        # result()'s timeout does not cover the fetch, which waits for ever if no worker is left.
        return future.client.sync(gather_result, callback_timeout=CONNECT_SECONDS)
    except ResampError:
        raise
    except Exception as error:
        # A worker that dies takes its results with it, and their tasks are run again.
        if isinstance(error, TimeoutError) and future.status != "error":
            return _NOT_YET
        if future.status != "error":  # No task raised this: it is the fetch that failed.
            raise _scheduler_lost_error(error) from error
        if type(error).__name__ == "KilledWorker":
            raise Interrupted(
                "workers died again and again on one task: give them more memory, or fewer threads"
            ) from error
        is_missing = isinstance(error, ImportError | FileNotFoundError)
        hint = ": each needs resamp, and the same paths as here" if is_missing else ""
        raise Interrupted(f"a worker failed ({summarise_error(error)}){hint}") from error


# What follows runs on the workers.


def _unpickle_job(version: str, pickled: bytes) -> _PickledJob:
    if version != VERSION:
        raise Interrupted(f"a worker has resamp {VERSION}, but this is {version}: install the same")
    return _PickledJob(pickled)


class _PickledJob:
    """A job that travels between workers as its original bytes, whatever its source has cached.

    Calling it with a block's number runs that block's task.
    """

    def __init__(self, pickled: bytes) -> None:
        self.pickled = pickled

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_job, (VERSION, self.pickled)

    def __call__(self, number: int) -> tuple[Any, ...]:
        return _run_task(number, self)

    @cached_property
    def shared(self) -> BlockJob:
        """The job, unpickled once for all the tasks on this worker."""
        return pickle.loads(self.pickled)

    def for_one_task(self) -> BlockJob:
        """Return the job for one task, which gets its own copy if the source is sequential."""
        # Tasks on one worker must not move each other's position in a stream.
        return pickle.loads(self.pickled) if Tiler(self.shared.data).sequential else self.shared


def _run_task(number: int, job: _PickledJob) -> tuple[Any, ...]:
    """Run one task. Return the consumer's result, then any warnings, for the client to show."""
    warnings: set[str] = set()

    def keep(message: str) -> str:
        warnings.add(message)
        return ""

    with edit_warnings(keep):
        value = _consume_block(number, job.for_one_task())
    return value, *warnings


def _consume_block(number: int, job: BlockJob) -> Any:
    """Compute one block within the task's share of memory, and pass it to the job's consumer."""
    tiler = Tiler(job.data, threads=1)  # Dask runs a task on each core already.
    region = block_region(job.data.shape, job.block, number)
    fixed_bytes = region_size(region) * job.data.dtype.itemsize * job.copies + tiler.overhead
    allowance = _task_allowance(fixed_bytes + tiler.least_memory(), job.max_memory)
    values = tiler.fill(region, allowance - fixed_bytes)
    source = tiler.source
    if isinstance(source, LazyArray) and source.sequential and number == 0:
        source.read(tuple(slice(n - 1, n) for n in source.shape))  # the checksum is at the end
    return job.consume(region, values)


@functools.cache
def _idle_bytes() -> int:
    """Return the worker's resident size before its first task, with room for our code."""
    machine.return_freed_memory()
    return machine.resident_bytes() + WORKER_CODE_BYTES + budget.MARGIN_BYTES


def _task_allowance(minimum: int, max_memory: int | None) -> int:
    """Return one task's share of the worker's memory. Refuse if the budget is below the minimum."""
    from distributed import get_worker

    worker = get_worker()
    threads = worker.state.nthreads
    limit = worker.memory_manager.memory_limit or machine.available_bytes()
    enough = _idle_bytes() + minimum * threads
    if max_memory is not None and enough > max_memory:
        raise Interrupted(
            f"a budget of {budget.size_text(max_memory)} is too small for a worker with {threads} "
            f"threads: the least that would do is "
            f"`max_memory={budget.size_text(enough + 2 * budget.JITTER_BYTES)!r}`"
        )
    room = min(int(limit * WORKER_MEMORY_FRACTION), max_memory or limit) - _idle_bytes()
    return max(minimum, room // threads)
