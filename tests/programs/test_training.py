"""Whole training programs, ordinary and odd, give what they give in PyTorch."""

import copy
import warnings

import numpy as np
import pytest
import torch

import pyconv
from pyconv.engine import configured

PROGRAMS = []
program = lambda function: PROGRAMS.append(function) or function  # noqa: E731


class World:
    """A library, with data and weights that are the same in each."""

    def __init__(self, lib, device, dtype):
        self.lib, self.nn, self.F, self.optim = lib, lib.nn, lib.nn.functional, lib.optim
        self.place = {"device": device, "dtype": getattr(lib, dtype)}
        self.rng = np.random.default_rng(0)

    def normal(self, *shape, grad=False):
        return self.lib.tensor(self.rng.normal(size=shape), **self.place, requires_grad=grad)

    def model(self, *layers):
        model = self.nn.Sequential(*layers).to(**self.place)
        for parameter in model.parameters():
            parameter.data.copy_(self.normal(*parameter.shape) / parameter[0].numel() ** 0.5)
        return model

    def net(self, classes=3, inplace=True):
        nn = self.nn
        return self.model(
            *(nn.Conv2d(2, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU(inplace), nn.MaxPool2d(2)),
            *(nn.Conv2d(4, 4, 3, padding=1), nn.ReLU(inplace), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16, classes)),
        )

    def batches(self, *sizes):
        for size in sizes or (4, 4, 4):
            labels = self.lib.tensor(self.rng.integers(3, size=size), device=self.place["device"])
            yield self.normal(size, 2, 8, 8), labels

    def sgd(self, parameters):
        return self.optim.SGD(parameters, lr=0.02, momentum=0.9, weight_decay=0.01)

    def train(self, model, optimizer, batches=None):
        return [step(optimizer, self.F.cross_entropy(model(x), y)) for x, y in batches or self.batches()]


def step(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


def gradients(model):
    return [parameter.grad for parameter in model.parameters()]


@program
def shared_and_frozen_weights(w):
    nn = w.nn
    twice, norm, tied = nn.Conv2d(2, 2, 3, padding=1, bias=False), nn.BatchNorm2d(2), nn.Conv2d(2, 2, 3, bias=False)
    model = w.model(twice, norm, nn.ReLU(), twice, norm, nn.Tanh(), tied, nn.Flatten(), nn.Linear(72, 3))
    tied.weight = twice.weight
    optimizer = w.sgd(model.parameters())
    losses = w.train(model, optimizer)
    twice.requires_grad_(False)
    norm.eval()
    losses += w.train(model, optimizer)
    twice.requires_grad_(True)
    return losses, w.train(model, optimizer), model


@program
def two_optimizers_on_overlapping_weights(w):
    model = w.net()
    first, second = w.sgd(model.parameters()), w.optim.Adam(model[4:].parameters(), eps=1e-3)
    for x, y in w.batches():
        model.zero_grad(set_to_none=False)
        w.F.cross_entropy(model(x), y).backward()
        first.step()
        second.step()
    return model, gradients(model), second.state_dict()["state"]


@program
def gan(w):
    nn, lib = w.nn, w.lib
    maker = w.model(nn.ConvTranspose2d(3, 4, 4, bias=False), nn.BatchNorm2d(4), nn.ReLU(True))
    maker += w.model(nn.ConvTranspose2d(4, 2, 4, 2, 1), nn.Tanh())
    critic = w.net(1)
    for_maker, for_critic = w.sgd(maker.parameters()), w.sgd(critic.parameters())
    seen, label = [], lib.zeros(4, 1, **w.place)
    for real, _ in w.batches():
        critic.zero_grad()
        w.F.binary_cross_entropy(critic(real).sigmoid(), label.fill_(1)).backward()
        fake = maker(w.normal(4, 3, 1, 1))
        w.F.binary_cross_entropy_with_logits(critic(fake.detach()), label.fill_(0)).backward()
        for_critic.step()
        for parameter in critic.parameters():
            parameter.data.clamp_(-0.7, 0.7)
        seen.append(step(for_maker, -critic(fake).mean()).item())
    return seen, maker, critic, gradients(critic)


@program
def two_losses_with_retain_graph(w):
    model = w.net()
    optimizer, seen = w.sgd(model.parameters()), []
    for x, y in w.batches():
        optimizer.zero_grad()
        features = model[:7](x)
        loss = w.F.cross_entropy(model[7:](features), y)
        loss.backward(retain_graph=True)
        seen.append(model[0].weight.grad.clone())
        (features.abs().mean() + loss / 2).backward()
        optimizer.step()
    return seen, model


@program
def accumulation_and_clipping(w):
    model = w.net()
    optimizer, norms = w.sgd(model.parameters()), []
    for index, (x, y) in enumerate(w.batches(4, 4, 4, 4, 4, 3)):
        (w.F.cross_entropy(model(x), y, label_smoothing=0.1) / 2).backward()
        if index % 2:
            norms.append(w.nn.utils.clip_grad_norm_(model.parameters(), 0.5))
            w.nn.utils.clip_grad_value_(model.parameters(), 0.05)
            optimizer.step()
            optimizer.zero_grad()
    return norms, model


@program
def moving_averages_and_snapshots(w):
    model = w.net()
    by_state, by_data = copy.deepcopy(model).eval(), copy.deepcopy(model).eval()
    optimizer, live, seen = w.sgd(model.parameters()), model.state_dict(), []
    for x, y in w.batches():
        best = copy.deepcopy(model.state_dict())
        w.train(model, optimizer, [(x, y)])
        for name, average in by_state.state_dict().items():
            average.copy_(average * 0.9 + live[name] * 0.1 if average.is_floating_point() else live[name])
        for average, new in zip(by_data.parameters(), model.parameters()):
            average.data = average.data * 0.5 + new.data * 0.5
        with w.lib.no_grad():
            seen += [by_state(x), by_data(x)]
    model.load_state_dict(best)
    return seen, by_state, by_data, live, w.train(model, optimizer), best


@program
def weights_that_share_data(w):
    model, twin = w.net(), w.net()
    for ours, theirs in zip(twin.parameters(), model.parameters()):
        ours.data = theirs.data
    return w.train(model, w.sgd(model.parameters())), w.train(twin, w.sgd(twin.parameters())), model, twin


@program
def weights_in_one_flat_vector(w):
    model = w.net()
    flat = w.nn.utils.parameters_to_vector(model.parameters()).detach()
    w.nn.utils.vector_to_parameters(flat, model.parameters())
    return w.train(model, w.sgd(model.parameters())), flat, model


@program
def reading_before_backward(w):
    model = w.net()
    optimizer, seen = w.sgd(model.parameters()), []
    for x, y in w.batches():
        logits = model(x)
        seen.append((logits.data.max(1)[1] == y).sum().item())
        loss = w.F.nll_loss(w.F.log_softmax(logits, 1), y)
        seen += [loss.item(), logits.detach().cpu().numpy(), model[0].weight.detach().cpu().numpy().copy()]
        step(optimizer, loss)
        seen.append(model[4].weight.grad.cpu().numpy())
    return seen, model


@program
def grad_cam(w):
    model, seen = w.net(inplace=False).eval(), []
    for layer in (model[1], model[4], model[5]):
        layer.register_forward_hook(lambda _, inputs, output: seen.append(output))
        layer.register_full_backward_hook(lambda _, before, after: seen.extend([before[0], after[0]]))
    for x, _ in w.batches(1, 1):
        model(x.requires_grad_())[0, 1].backward()
        seen.append(x.grad)
    return seen


@program
def tensor_hooks_around_inplace_activations(w):
    model, seen, kept = w.net(), [], []

    def watch(layer, inputs, output):
        output.register_hook(seen.append)
        output.retain_grad()
        kept.append(output)

    model[1].register_forward_hook(watch)
    model[4].register_forward_hook(watch)
    w.train(model, w.sgd(model.parameters()))
    return seen, kept, [each.grad for each in kept], model


@program
def guided_backpropagation(w):
    model = w.net(inplace=False).eval()
    for layer in (model[2], model[5]):
        layer.register_full_backward_hook(lambda _, before, after: (before[0].clamp(min=0),))
    x = w.normal(2, 2, 8, 8, grad=True)
    model(x).sum().backward()
    return x.grad


@program
def adversarial_examples(w):
    model = w.net()
    optimizer = w.sgd(model.parameters())
    for x, y in w.batches():
        delta = w.lib.zeros_like(x, requires_grad=True)
        for _ in range(2):
            (slope,) = w.lib.autograd.grad(w.F.cross_entropy(model.eval()(x + delta), y), delta)
            delta.data = (delta + slope).clamp(-0.05, 0.05).detach()
        w.train(model.train(), optimizer, [(x + delta.detach(), y)])
    return delta, model


@program
def sharpness_aware_steps(w):
    model = w.net()
    optimizer = w.sgd(model.parameters())
    for x, y in w.batches():
        w.F.cross_entropy(model(x), y).backward()
        before = [p.data.clone() for p in model.parameters()]
        with w.lib.no_grad():
            for p in model.parameters():
                p.add_(p.grad, alpha=0.05)
        optimizer.zero_grad()
        w.F.cross_entropy(model(x), y).backward()
        for p, old in zip(model.parameters(), before):
            p.data = old
        optimizer.step()
        optimizer.zero_grad()
    return model


@program
def pruning_and_surgery(w):
    model = w.net()
    optimizer, kept = w.sgd(model.parameters()), model[4].weight.abs() > 0.1
    model[4].weight.register_hook(lambda grad: grad * kept)
    for batch in w.batches():
        w.train(model, optimizer, [batch])
        model[0].weight.data[1, :, 1:] = 0
        model[4].weight.data[~kept] = 0
    model[8].weight = w.nn.Parameter(model[8].weight.data[[2, 0, 1]])
    optimizer.add_param_group({"params": model[8].weight, "lr": 0.01})
    return w.train(model, optimizer), model


@program
def writes_to_parts_of_activations(w):
    model = w.net()
    optimizer = w.sgd(model.parameters())
    for x, y in w.batches():
        x[:, :, 2:5, 1:3] = x[[3, 2, 1, 0], :, 2:5, 1:3]
        maps = model[:2](x)
        w.F.leaky_relu(maps[:, :2], 0.1, inplace=True)
        maps = maps.clone()
        maps[:, 2:] *= 0.5
        maps[0, :, ::2] = 0.25
        maps.view(4, -1)[:, 7] += 1
        maps += x.repeat(1, 2, 1, 1)
        logits = model[3:](maps)
        logits[:, 0] = logits[:, 0].sigmoid()
        logits[range(4), y] -= 0.3
        step(optimizer, w.F.cross_entropy(logits, y))
    return model


@program
def empty_batches(w):
    model, seen = w.net(), []
    for training in (True, False):
        for x, y in w.batches(0):
            logits = model.train(training)(x.requires_grad_())
            w.F.cross_entropy(logits, y, reduction="sum").backward()
            seen += [logits, x.grad, w.F.cross_entropy(logits, y), logits.mean(0)]
    return seen, model, gradients(model)


@program
def a_batch_of_ignored_labels(w):
    model = w.net()
    x, y = next(w.batches())
    return w.train(model, w.sgd(model.parameters()), [(x, y * 0 - 100)]), model


@program
def broadcast_inputs_and_gradients(w):
    model, seen = w.net(), []
    for end in range(1, len(model) + 1):
        x = w.normal(1, 1, 8, 8, grad=True)
        y = model[:end](x.expand(3, 2, 8, 8))
        (y.sum() if end % 2 else (y.mean(0).sum(-1) ** 2).sum()).backward()
        seen.append(x.grad + 1)  # behind batch norm it may be rounding alone
    return seen, gradients(model)


@program
def computed_weights(w):
    F, weight, gain = w.F, w.normal(4, 2, 3, 3, grad=True), w.normal(1, grad=True)
    optimizer = w.sgd([weight, gain])
    for x, _ in w.batches():
        standard = (weight - weight.mean((1, 2, 3), keepdim=True)) / weight.std((1, 2, 3), keepdim=True)
        code = F.max_pool2d(F.conv2d(x, standard, gain.expand(4), padding=1).tanh(), 2)
        blurred = F.conv2d(code, weight[:1, :1].expand(4, 1, 3, 3) / 3, padding=1, groups=4)
        back = F.conv_transpose2d(blurred, weight.flip(2, 3).transpose(2, 3), stride=2, padding=1, output_padding=1)
        step(optimizer, F.mse_loss(back, x))
    return weight, gain


@program
def a_step_inside_the_backward_pass(w):
    model = w.net()
    optimizers = {p: w.sgd([p]) for p in model.parameters()}
    for p in model.parameters():
        p.register_post_accumulate_grad_hook(lambda p: optimizers[p].step() or optimizers[p].zero_grad())
    for x, y in w.batches():
        w.F.cross_entropy(model(x), y).backward()
    return model


@program
def recomputation_in_a_custom_function(w):
    lib, model = w.lib, w.net()

    class Again(lib.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return model[4:7](x)

        @staticmethod
        def backward(ctx, grad):
            (saved,) = ctx.saved_tensors
            x = saved.detach().requires_grad_(saved.requires_grad)
            with lib.enable_grad():
                model[4:7](x).backward(grad)
            return x.grad

    return w.train(lambda x: model[7:](Again.apply(model[:4](x))), w.sgd(model.parameters())), model


@program
def a_state_carried_between_steps(w):
    model, state = w.net(), w.normal(4, 2, 8, 8)
    cell = w.model(w.nn.Conv2d(4, 2, 3, padding=1), w.nn.Tanh())
    optimizer = w.sgd([*model.parameters(), *cell.parameters()])
    for x, y in w.batches():
        for _ in range(3):
            state = cell(w.lib.cat([x, state], 1))
        step(optimizer, w.F.cross_entropy(model(state), y))
        state.detach_()
    return state, cell


@program
def a_reused_numpy_batch(w):
    model, pixels = w.net(), w.normal(4, 2, 8, 8).cpu().numpy()
    optimizer, shared = w.sgd(model.parameters()), w.lib.from_numpy(pixels)
    for x, y in w.batches():
        pixels[...] = x.cpu().numpy()
        w.train(model, optimizer, [(shared.to(x.device), y)])
    return model


@program
def a_change_of_type_in_mid_training(w):
    model = w.net()
    w.train(model, w.sgd(model.parameters()))
    model.double()
    w.place = w.place | {"dtype": w.lib.float64}
    return gradients(model), w.train(model, w.sgd(model.parameters())), model


def flattened(value):
    if hasattr(value, "state_dict"):
        value = value.state_dict()
    if isinstance(value, dict | list | tuple):
        return [leaf for part in (value.values() if isinstance(value, dict) else value) for leaf in flattened(part)]
    return [np.array(value.tolist() if hasattr(value, "tolist") else np.inf if value is None else value, float)]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-10), ("float32", 1e-4)])  # rounding grows step by step
@pytest.mark.parametrize("run", PROGRAMS)
def test_program(run, dtype, tolerance, device):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = flattened(run(World(torch, "cpu", "float64")))
    with configured(tf32=False):
        found = flattened(run(World(pyconv, device, dtype)))
    for index, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1e-2)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale, err_msg=f"result {index}", strict=True)
