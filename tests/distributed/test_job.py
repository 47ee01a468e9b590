import pytest

SPAWNING = """
import sys
import torch
import torch.distributed as dist
import torch.multiprocessing as mp

def work(rank, size, fails):
    dist.init_process_group("gloo", rank=rank, world_size=size)
    if fails and rank == 1:
        raise KeyError("no such sample")
    total = torch.tensor(rank + 1)
    dist.all_reduce(total)
    print(f"rank {rank} has {total.item()} in {torch.__name__}")

if __name__ == "__main__":
    mp.spawn(work, args=(2, False), nprocs=2)
    try:
        mp.spawn(work, args=(2, True), nprocs=2)
    except mp.ProcessRaisedException as error:
        print("caught", str(error).splitlines()[0], str(error).splitlines()[-1])
"""

FOR_TORCHRUN = """
import os, time
import torch

class Squares(torch.utils.data.Dataset):
    def __len__(self):
        return 4
    def __getitem__(self, index):
        return index * index

local_rank = int(os.environ["LOCAL_RANK"])
torch.distributed.init_process_group("gloo")
sampler = torch.utils.data.distributed.DistributedSampler(Squares(), shuffle=False)
total = sum(torch.utils.data.DataLoader(Squares(), sampler=sampler, num_workers=1))
torch.distributed.all_reduce(total)
print(f"rank {local_rank} has {total.item()}", flush=True)
torch.distributed.barrier()
time.sleep(1000 * local_rank)
raise KeyError("while the other rank is busy")
"""

ALONE = """
import os, pytest, pyconv, pyconv.distributed as dist
with pytest.raises(RuntimeError, match="mpiexec -n 4"):
    dist.init_process_group(world_size=4, rank=0)
for name, message in (("WORLD_SIZE", "torchrun"), ("SLURM_STEP_NUM_TASKS", "MPI did not connect them")):
    os.environ[name] = "2"
    with pytest.raises(RuntimeError, match=message):
        dist.init_process_group()
    del os.environ[name]
pyconv.set_num_threads(37)
dist.init_process_group()
assert (dist.get_rank(), dist.get_world_size(), pyconv.get_num_threads()) == (0, 1, 37)
model = pyconv.nn.parallel.DistributedDataParallel(pyconv.nn.Linear(2, 1))
model(pyconv.ones(3, 2)).sum().backward()
assert model.module.bias.grad.item() == 3
"""


def test_collectives_and_their_refusals(on_ranks):
    on_ranks("job_programs.collectives", ranks=3, PYCONV_NUM_THREADS="", OMP_NUM_THREADS="")


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("raise", "rank 1 ends the job: KeyError: 'no such sample'"),
        ("kill", "signal 9"),
        ("exit", "is at the end of the program"),
        ("stall", "rank 0 waited 1 s for the other ranks at backward()"),
        ("label", "rank 1 failed while the ranks were exchanging data"),
        ("index", "rank 1 failed while the ranks were exchanging data"),
    ],
)
def test_one_rank_in_trouble_ends_the_job(on_ranks, kind, message):
    output = on_ranks("job_programs.trouble", kind, fails=True)
    assert message in output
    assert "rank 1 finished step 1" in output and "finished step 3" not in output


def test_a_rank_that_raises_before_it_joins_ends_the_job(python):
    code = "import pyconv.distributed as d; assert not d.launcher.announced_rank(), 'no data'; d.init_process_group()"
    assert "rank 1 ends the job: AssertionError: no data" in python("-c", code, ranks=2, fails=True)


def test_without_a_launcher_there_is_one_rank(python):
    python("-c", ALONE)


def test_spawn_in_an_unedited_pytorch_script(python, tmp_path):
    (tmp_path / "script.py").write_text(SPAWNING)
    output = python("-m", "pyconv", "run", "script.py")
    assert "rank 0 has 3 in pyconv" in output and "rank 1 has 3 in pyconv" in output
    assert "caught rank 1 raised: KeyError: 'no such sample'" in output


def test_an_unedited_script_for_torchrun(python, tmp_path):
    (tmp_path / "script.py").write_text(FOR_TORCHRUN)
    output = python("-m", "pyconv", "run", "script.py", ranks=2, fails=True)
    assert "rank 0 has 14" in output and "rank 1 has 14" in output
    assert "rank 0 ends the job: KeyError" in output
