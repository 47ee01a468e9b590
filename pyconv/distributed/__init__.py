"""Data-parallel training over MPI and NCCL, named as in `torch.distributed`. See docs/distributed.md."""

from pyconv.distributed.collectives import (
    ReduceOp,
    Work,
    all_gather,
    all_gather_into_tensor,
    all_gather_object,
    all_reduce,
    barrier,
    broadcast,
    broadcast_object_list,
    reduce,
)
from pyconv.distributed.launcher import is_launched
from pyconv.distributed.process_group import (
    destroy_process_group,
    get_backend,
    get_local_rank,
    get_rank,
    get_world_size,
    group,
    init_process_group,
    is_available,
    is_initialized,
    new_group,
)

__all__ = [
    "ReduceOp", "Work", "all_gather", "all_gather_into_tensor", "all_gather_object", "all_reduce", "barrier",
    "broadcast", "broadcast_object_list", "destroy_process_group", "get_backend", "get_local_rank", "get_rank",
    "get_world_size", "group", "init_process_group", "is_available", "is_initialized", "is_launched", "new_group",
    "reduce",
]  # fmt: skip
