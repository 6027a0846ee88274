"""Execution of many runs, in this process or in worker processes."""

import multiprocessing
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool

from benchmarks.exploration.results import Row
from benchmarks.exploration.training import Run, execute_run


def execute_runs(runs: Sequence[Run], job_count: int) -> Iterator[tuple[Run, Row | BaseException]]:
    """Yield each run as it finishes, with its row or the exception that ended it."""
    if job_count > 1:
        yield from _execute_in_workers(runs, job_count)
        return
    for run in runs:
        try:
            yield run, execute_run(run)
        except Exception as error:
            yield run, error


def _create_executor() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _execute_in_workers(
    runs: Sequence[Run], job_count: int
) -> Iterator[tuple[Run, Row | BaseException]]:
    """Use one executor per worker, so that a killed worker fails only its own run."""
    pending = deque(runs)
    idle = [_create_executor() for _ in range(min(job_count, len(runs)))]
    running: dict[Future[Row], tuple[Run, ProcessPoolExecutor]] = {}
    try:
        while pending or running:
            while pending and idle:
                run, executor = pending.popleft(), idle.pop()
                running[executor.submit(execute_run, run)] = run, executor
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                run, executor = running.pop(future)
                error = future.exception()
                idle.append(
                    _create_executor() if isinstance(error, BrokenProcessPool) else executor
                )
                yield run, error or future.result()
    finally:
        for _, executor in running.values():
            executor.terminate_workers()
        for executor in idle:
            executor.shutdown()
