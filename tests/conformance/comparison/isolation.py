"""Runs jobs in forked processes, so that a crash does not end the whole run.

CPU code may crash when it reads memory that no kernel has really written.
"""

import multiprocessing
import traceback
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

SECONDS = 300  # For one job.


class Failure(NamedTuple):
    reason: str


def _work(function: Callable[[Any], Any], jobs: Sequence[Any], pipe: Connection) -> None:
    for job in jobs:
        try:
            pipe.send(function(job))
        except Exception:
            pipe.send(Failure(traceback.format_exc(limit=-2).strip()[:1000]))


def isolated(function: Callable[[Any], Any], jobs: Sequence[Any], batch: int) -> Iterator[Any]:
    """Each job's result or Failure, in order. At most `batch` jobs share a process."""
    context, done = multiprocessing.get_context("fork"), 0
    while done < len(jobs):
        share = jobs[done : done + batch]
        ours, theirs = context.Pipe(duplex=False)
        worker = context.Process(target=_work, args=(function, share, theirs))
        worker.start()
        theirs.close()
        try:
            for _ in share:
                done += 1
                if not ours.poll(SECONDS):
                    yield Failure(f"It did not finish in {SECONDS} s.")
                    break
                try:
                    result = ours.recv()
                except EOFError:
                    worker.join()
                    yield Failure(f"Its process ended with code {worker.exitcode}.")
                    break
                yield result
        finally:
            worker.kill()
            worker.join()
            ours.close()
