"""What each rank runs in test_training.py. One process on the whole batch is the reference."""

import contextlib
import copy

import numpy as np

import pyconv
import pyconv.distributed as dist
import pyconv.nn.functional as F
from pyconv import engine, nn
from pyconv.engine import recorder
from pyconv.nn.parallel import DistributedDataParallel
from pyconv.vision.models import lenet5


def batches(count, device="cpu", size=6, shape=(1, 28, 28)):
    random = np.random.default_rng(0)
    for _ in range(count):
        x, y = random.standard_normal((size, *shape), np.float32), random.integers(0, 10, size)
        yield pyconv.tensor(x, device=device), pyconv.tensor(y, device=device)


def mine(x):
    return x[dist.get_rank() :: dist.get_world_size()].clone()


def replicas(build, device="cpu", **options):
    """A wrapped model whose ranks began with different weights, and a plain copy of rank 0's."""
    pyconv.manual_seed(0)
    alone = build().to(device)
    pyconv.manual_seed(dist.get_rank())
    return DistributedDataParallel(build().to(device), **options), alone


def sgd(model):
    return pyconv.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=0.01)


def step(model, optimizer, x, y, between=lambda loss: None):
    optimizer.zero_grad()
    loss = F.cross_entropy(model(x), y)
    loss.backward()
    between(loss)
    optimizer.step()


def assert_same_bits(tensors):
    found = [None] * dist.get_world_size()
    dist.all_gather_object(found, [x.detach().cpu().double().numpy().tobytes() for x in tensors])
    assert all(each == found[0] for each in found)


def assert_matches(model, alone):
    assert_same_bits(model.state_dict().values())
    for ours, expected in zip(model.parameters(), alone.parameters(), strict=True):
        assert (ours - expected).norm().item() <= 1e-5 * expected.norm().item()


def last_kernels():
    return [each.kernel for each in recorder.cache.last.steps]


def ten_steps():
    dist.init_process_group()
    model, alone = replicas(lenet5, bucket_cap_mb=0.05)
    ours, theirs = sgd(model), sgd(alone)
    for index, (x, y) in enumerate(batches(10)):
        plans = engine.plans_made()
        step(alone, theirs, x, y)
        step(model, ours, mine(x), mine(y))
        assert index < 3 or engine.plans_made() == plans
    kernels = last_kernels()
    last_gradient = len(kernels) - kernels[::-1].index("all_reduce_start")
    assert kernels.count("all_reduce_start") == kernels.count("all_reduce_wait") == 3
    assert "conv_input_grad" in kernels[kernels.index("all_reduce_start") :]
    assert kernels.index("all_reduce_wait") >= last_gradient
    assert_matches(model, alone)


def ranks_that_plan_differently():
    """Rank 0 reads results all the time, and rank 1 goes unfused for a while, with other layouts."""
    dist.init_process_group()
    first = dist.get_rank() == 0
    model, alone = replicas(lenet5, bucket_cap_mb=0.01)
    ours, theirs = sgd(model), sgd(alone)
    if first:
        model.module.features[3].weight.register_hook(lambda grad: grad.sum().item() and None)
    else:
        model.module.classifier[0].weight.register_hook(lambda grad: grad.t().contiguous().clone().t() + 0)
        model.module.features[3].weight.register_hook(lambda grad: pyconv.tensor(np.array(grad.numpy(), order="C")))
    for index, (x, y) in enumerate(batches(6)):
        step(alone, theirs, x, y)
        with engine.configured(eager=not first and index in (2, 3)):
            step(model, ours, mine(x), mine(y), lambda loss: first and loss.item())
        if first:  # nobody else evaluates
            with pyconv.no_grad():
                model(x).sum().item()
        # Only rank 0 wants these gradients, and the same ones twice.
        for _ in range(2):
            F.cross_entropy(model(mine(x)), mine(y)).backward()
            if first:
                model.module.features[0].bias.grad.tolist()
            ours.zero_grad()
        dist.barrier()
    assert_matches(model, alone)


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = nn.ModuleList(nn.Linear(4, 10) for _ in range(3))

    def forward(self, x, head):
        return self.heads[head](x)


def features():
    dist.init_process_group()
    for check in (accumulation, unused_parameters, buffers_and_types, two_models):
        check()


def accumulation():
    model, alone = replicas(lenet5)
    for index, (x, y) in enumerate(batches(3)):
        F.cross_entropy(alone(x), y).backward()
        with model.no_sync() if index < 2 else contextlib.nullcontext():
            F.cross_entropy(model(mine(x)), mine(y)).backward()
        engine.flush()
        assert ("all_reduce_start" in last_kernels()) == (index == 2)
    sgd(model).step(), sgd(alone).step()
    assert_matches(model, alone)
    if dist.get_rank() == 0:  # past the wrapper, a backward pass is this rank's own affair
        model.module(x).sum().backward()


def unused_parameters():
    model, alone = replicas(Branches)
    ((x, y),) = batches(1, shape=(4,))
    F.cross_entropy(model(mine(x), dist.get_rank()), mine(y)).backward()
    (sum(F.cross_entropy(alone(x[rank::2], rank), y[rank::2]) for rank in range(2)) / 2).backward()
    assert model.module.heads[2].weight.grad is None
    sgd(model).step(), sgd(alone).step()
    assert_matches(model, alone)


def normalized():
    return nn.Sequential(nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.Flatten(), nn.Linear(12, 10))


def buffers_and_types(device="cpu"):
    ((x, y),) = batches(1, device, shape=(1, 4, 4))
    for dtype in (pyconv.float32, pyconv.float64, pyconv.bfloat16):
        model, alone = replicas(lambda: normalized().to(dtype), device)  # noqa: B023
        private = DistributedDataParallel(copy.deepcopy(alone), broadcast_buffers=False)
        for each in (model, private):
            step(each, sgd(each), mine(x).to(dtype), mine(y))
        alone(x[::2].to(dtype))
        assert_same_bits([*model.state_dict().values(), *private.parameters()])
        assert model.module[1].num_batches_tracked.item() == 1
        assert pyconv.allclose(model.module[1].running_mean, alone[1].running_mean, atol=1e-6)
        assert pyconv.allclose(private.module[1].running_mean, alone[1].running_mean, atol=1e-6) != dist.get_rank()


def two_models():
    """As in a GAN: one backward pass reaches both, and the second is used twice."""
    (first, first_alone), (second, second_alone) = (replicas(lambda n=n: nn.Linear(4, n)) for n in (4, 10))
    ((x, y),) = batches(1, shape=(4,))
    for one, two, x_part, y_part in ((first, second, mine(x), mine(y)), (first_alone, second_alone, x, y)):
        losses = F.cross_entropy(two(one(x_part)), y_part), F.cross_entropy(two(x_part), y_part)
        losses[0].backward(retain_graph=True)
        losses[0].backward()
        losses[1].backward()
        sgd(one).step(), sgd(two).step()
    assert_matches(first, first_alone)
    assert_matches(second, second_alone)


def on_gpus(shared):
    if shared:
        pyconv.cuda.set_device(0)
    dist.init_process_group()
    assert pyconv.cuda.current_device() == (0 if shared else dist.get_rank())
    pyconv.backends.cudnn.allow_tf32 = False

    def build():
        return nn.Sequential(nn.Conv2d(1, 3, 3), nn.Tanh(), nn.Flatten(), nn.Linear(12, 10))

    model, alone = replicas(build, "cuda", bucket_cap_mb=0.0005)
    ours, theirs = sgd(model), sgd(alone)
    for index, (x, y) in enumerate(batches(10, "cuda", shape=(1, 4, 4))):
        step(alone, theirs, x, y)
        # One rank may replay its graph while the other launches a new plan.
        step(model, ours, mine(x), mine(y), lambda loss: index == 4 + dist.get_rank() and loss.item())  # noqa: B023
    assert last_kernels().count("all_reduce") == (0 if shared else 2)
    assert_matches(model, alone)
    buffers_and_types("cuda")
    total = pyconv.full((2,), dist.get_rank() + 1.0, device="cuda")
    dist.all_reduce(total)
    assert total.is_cuda and total.tolist() == [3, 3]


def uneven_data():
    dist.init_process_group()
    ((x, y),) = batches(1, size=10, shape=(4,))
    data = pyconv.utils.data.TensorDataset(x, y)
    sampler = pyconv.utils.data.DistributedSampler(data, shuffle=False)
    model, alone = replicas(lambda: nn.Linear(4, 10))
    ours, theirs = sgd(model), sgd(alone)
    for part in pyconv.utils.data.DataLoader(data, 3, sampler=sampler):
        step(model, ours, *part)
    for rows in (list(range(9)), [9, 0, 1]):  # three ranks, so two samples come twice
        step(alone, theirs, x[rows], y[rows])
    assert_matches(model, alone)
