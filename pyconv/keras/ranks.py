"""Under `mpiexec`, Keras's calls join the job by themselves. Rank 0 leads: it alone prints and writes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from pyconv import distributed
from pyconv.distributed.job import Job

Result = TypeVar("Result")


@functools.cache
def join() -> None:
    if distributed.is_launched() and not distributed.is_initialized():
        distributed.init_process_group()


def job() -> Job | None:
    """The job, if it has several ranks."""
    join()
    world = distributed.group.WORLD
    return world if world and world.size > 1 else None


def leads() -> bool:
    return (world := job()) is None or world.rank == 0


def say(message: str) -> None:
    if leads():
        print(message)


def gather(what: str, item: Any) -> list[Any]:
    """Each rank's `item`. All wait here for the last."""
    if (world := job()) is None:
        return [item]
    with world.collective(what):
        return world.world.allgather(item)  # type: ignore[no-any-return]


def from_leader(what: str, find: Callable[[], Result]) -> Result:
    """Rank 0 calls `find`, and all get its result or its error. Other machines may not see rank 0's files."""
    if job() is None:
        return find()
    try:
        outcome: tuple[Any, Exception | None] = find() if leads() else None, None
    except (OSError, ValueError) as error:
        outcome = None, error
    result, failure = gather(what, outcome)[0]
    if failure:
        raise failure
    return result  # type: ignore[no-any-return]
