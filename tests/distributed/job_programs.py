"""What each rank runs in test_job.py."""

import os
import signal
import sys
import time
from datetime import timedelta

import _pyconv
import numpy as np
import pytest

import pyconv
import pyconv.distributed as dist
import pyconv.nn.functional as F
from pyconv import nn
from pyconv.nn.parallel import DistributedDataParallel


def collectives():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    assert (dist.get_world_size(), dist.get_local_rank(), os.environ["LOCAL_RANK"]) == (3, rank, str(rank))
    assert pyconv.get_num_threads() == max(1, _pyconv.default_num_threads() // 3)

    parts = np.arange(18).reshape(3, 2, 3) % 5 - 1
    rules = {"SUM": np.sum, "AVG": np.mean, "PRODUCT": np.prod, "MIN": np.min, "MAX": np.max}
    for dtype in (pyconv.float32, pyconv.float64, pyconv.bfloat16, pyconv.int32):
        for name in rules:
            if name == "AVG" and not dtype.is_floating_point:
                continue
            # The same matrix, but a transposed view on rank 1.
            x = pyconv.tensor(parts[rank].T.copy()).to(dtype).t() if rank == 1 else pyconv.tensor(parts[rank]).to(dtype)
            dist.all_reduce(x, dist.ReduceOp[name])
            assert pyconv.allclose(x, pyconv.tensor(rules[name](parts, 0)).to(dtype)), (dtype, name)
    for holder in range(3):
        worst = pyconv.tensor(np.nan if rank == holder else 1.0)
        dist.all_reduce(worst, dist.ReduceOp.MAX, async_op=True).wait()
        assert worst.isnan()
    dist.all_reduce(pyconv.zeros(0))

    x = pyconv.tensor(parts[rank])
    dist.reduce(x, 2)
    assert x.tolist() == (parts.sum(0) if rank == 2 else parts[rank]).tolist()
    shared = np.full((2, 3), rank == 1)
    dist.broadcast(pyconv.from_numpy(shared)[:, 1], 1)
    assert shared[0].tolist() == [rank == 1, True, rank == 1]
    gathered, whole = [pyconv.zeros(2, 3, dtype=pyconv.int64) for _ in range(3)], pyconv.zeros(6, 3, dtype=pyconv.int64)
    dist.all_gather(gathered, pyconv.tensor(parts[rank]))
    dist.all_gather_into_tensor(whole, pyconv.tensor(parts[rank]))
    assert pyconv.stack(gathered).tolist() == whole.view(3, 2, 3).tolist() == parts.tolist()
    objects = [{"rank": rank}]
    dist.broadcast_object_list(objects, src=2)
    assert objects == [{"rank": 2}]

    with pytest.raises(RuntimeError, match=r"out of step.*float32\[2\].*"):
        dist.all_reduce(pyconv.zeros(2 if rank else 3))
    with pytest.raises(RuntimeError, match="out of step.*DistributedDataParallel"):
        DistributedDataParallel(nn.Linear(2, 3, bias=False) if rank else nn.Linear(3, 2, bias=False))
    with pytest.raises(ValueError, match="src must be a rank from 0 to 2"):
        dist.broadcast(x, 3)
    with pytest.raises(ValueError, match="a list of 3 tensors"):
        dist.all_gather([x], x)
    with pytest.raises(TypeError, match="floating-point"):
        dist.all_reduce(x, dist.ReduceOp.AVG)
    dist.barrier()
    dist.destroy_process_group()
    with pytest.raises(ValueError, match="init_process_group"):
        dist.get_rank()


def trouble(kind):
    """Rank 1 meets it on the third step. Unless the job ends, rank 0 waits for half an hour."""
    dist.init_process_group(timeout=timedelta(seconds=1) if kind == "stall" else None)
    model = DistributedDataParallel(nn.Linear(4, 3), bucket_cap_mb=0)
    optimizer = pyconv.optim.SGD(model.parameters(), lr=0.1)
    for index in range(5):
        now = kind if index == 2 and dist.get_rank() == 1 else None
        if now == "raise":
            raise KeyError("no such sample")
        if now == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if now == "exit":
            sys.exit()
        if now == "stall":
            time.sleep(1000)
        optimizer.zero_grad()
        F.cross_entropy(model(pyconv.ones(1, 4)), pyconv.tensor([7 if now == "label" else 0])).backward()
        held = pyconv.ones(2)[pyconv.tensor([7 if now == "index" else 0])]  # fails after the sums have begun
        try:
            optimizer.step()
        except IndexError:
            print("skipped a batch", flush=True)
        del held
        print(f"rank {dist.get_rank()} finished step {index}", flush=True)
