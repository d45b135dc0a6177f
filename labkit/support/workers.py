"""Run many jobs, on this machine or on an existing Dask cluster. Grading and repeated runs both use this."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import labkit
from labkit.settings import LabkitError
from labkit.support.optional_imports import extra_module

K = TypeVar("K")
TIMEOUT = 15  # seconds for a scheduler to answer, and for a worker to appear


def run_all(
    function: Callable[[Any], Any],
    jobs: Iterable[tuple[K, Any]],
    workers: int = 1,
    scheduler: str | None = None,
    timeout: float = TIMEOUT,
) -> Generator[tuple[K, Future], None, None]:
    """Call `function(job)` for each (key, job), and yield (key, its finished Future) as each one ends.

    Jobs are taken only as workers become free, so memory does not grow with their number. Locally, `workers`
    threads run them, which suits jobs that wait for another process; one worker means the calling thread.
    Dask gives a lost worker's jobs to another.
    """
    jobs = iter(jobs)
    submit = partial(_submit_locally, in_thread=workers > 1)
    with ExitStack() as cleanup:
        if scheduler:
            client = cleanup.enter_context(_connected(scheduler, timeout))
            pool = client.get_executor(pure=False)
            cleanup.callback(pool.shutdown, wait=False)
            submit, workers = pool.submit, sum(client.nthreads().values())
        running: dict[Future, K] = {}
        while True:
            running |= {submit(function, job): key for key, job in islice(jobs, workers - len(running))}
            if not running:
                return
            done = wait(running, timeout, FIRST_COMPLETED).done
            if scheduler and not done:
                _wait_for_a_worker(client, scheduler, 4 * timeout)  # a lost one may be restarting
            for future in done:
                yield running.pop(future), future


def call_on_each(function: Callable[[], Any], scheduler: str) -> dict[str, Any]:
    """Call `function` on every worker of a Dask cluster, and return the results by the workers' addresses."""
    with _connected(scheduler, TIMEOUT) as client:
        return client.run(lambda: function())


def _submit_locally(function: Callable[[Any], Any], job: Any, in_thread: bool) -> Future:
    future: Future = Future()

    def run(caught: type[BaseException]) -> None:
        try:
            future.set_result(function(job))
        except caught as error:
            future.set_exception(error)

    if in_thread:  # unlike a pool's threads, a daemon does not keep the process alive after Ctrl+C
        threading.Thread(target=run, args=(BaseException,), daemon=True).start()
    else:
        run(Exception)
    return future


@contextmanager
def _connected(address: str, timeout: float) -> Iterator[Any]:
    """Yield a Dask client whose cluster has at least one worker, and this version of labkit on each."""

    def version() -> str:  # a local function is sent by value, so it also runs where labkit is missing
        return __import__("labkit").__version__

    distributed = extra_module("distributed", "cluster", "A Dask scheduler")
    try:
        client = distributed.Client(address, timeout=timeout, set_as_default=False)
    except (OSError, ValueError):
        raise LabkitError(f"No Dask scheduler answers at {address}.") from None
    with client:
        _wait_for_a_worker(client, address, timeout)
        for worker, found in client.run(version, on_error="return").items():
            if found != labkit.__version__:
                has = f"labkit {found}" if isinstance(found, str) else "no labkit"
                remedy = f"Install labkit {labkit.__version__} on every worker."
                raise LabkitError(f"The Dask worker at {worker} has {has}. {remedy}")
        yield client


def _wait_for_a_worker(client: Any, address: str, timeout: float) -> None:
    try:
        client.wait_for_workers(1, timeout=timeout)
    except TimeoutError:
        raise LabkitError(
            f"The Dask scheduler at {address} has had no worker for {timeout:g} seconds. "
            f"Start one with `dask worker {address}`, and try again."
        ) from None
    except (OSError, RuntimeError, AttributeError):  # a client that has closed itself raises the last
        raise LabkitError(f"The Dask scheduler at {address} has stopped answering.") from None
