"""A small network with the user's own Dataset, activation, optimizer and average of the weights."""

import copy

import torch
from common import Run
from torch import nn
from torch.optim.optimizer import Optimizer
from torch.utils.data import DataLoader, Dataset


class Discs(Dataset):
    def __init__(self, pictures, labels):
        self.pictures, self.labels = pictures.numpy(), labels.tolist()

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        picture = self.pictures[index]
        if index % 2:
            picture = picture[:, :, ::-1].copy()
        return {"picture": torch.from_numpy(picture), "label": self.labels[index]}


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * torch.sigmoid(x)

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        gate = torch.sigmoid(x)
        return grad * gate * (1 + x * (1 - gate))


class Net(nn.Module):
    def __init__(self, width, size, classes=10):
        super().__init__()
        self.convs = nn.ModuleList([nn.Conv2d(3, width, 3, padding=1), nn.Conv2d(width, 2 * width, 3, padding=1)])
        self.norms = nn.ModuleList([nn.GroupNorm(4, width), nn.GroupNorm(4, 2 * width)])
        self.pool = nn.MaxPool2d(2)
        self.fc = nn.Linear(2 * width * (size // 4) ** 2, classes)

    def forward(self, x):
        for conv, norm in zip(self.convs, self.norms):
            x = self.pool(Swish.apply(norm(conv(x))))
        return self.fc(x.view(x.size(0), -1))


class AdaBelief(Optimizer):
    """Adam that divides by the gradient's spread rather than its size (Zhuang and others, 2020)."""

    def __init__(self, params, lr=1e-3, betas=(0.9, 0.999), eps=1e-8):
        super().__init__(params, dict(lr=lr, betas=betas, eps=eps))

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            beta1, beta2 = group["betas"]
            for p in group["params"]:
                if p.grad is None:
                    continue
                state = self.state[p]
                if not state:
                    state.update(step=0, mean=torch.zeros_like(p), spread=torch.zeros_like(p))
                state["step"] += 1
                state["mean"].mul_(beta1).add_(p.grad, alpha=1 - beta1)
                surprise = p.grad - state["mean"]
                state["spread"].mul_(beta2).addcmul_(surprise, surprise, value=1 - beta2).add_(group["eps"])
                spread = (state["spread"] / (1 - beta2 ** state["step"])).sqrt().add_(group["eps"])
                p.addcdiv_(state["mean"], spread, value=-group["lr"] / (1 - beta1 ** state["step"]))


run = Run(__doc__, batch_size=64, image_size=32, width=32)
model = run.start(Net(run.args.width, run.args.image_size))
average = copy.deepcopy(model).requires_grad_(False)
optimizer = AdaBelief(model.parameters())
criterion = nn.CrossEntropyLoss()

for batch in DataLoader(Discs(*run.discs(run.samples)[:2]), batch_size=run.args.batch_size):
    x, y = batch["picture"].to(run.device), batch["label"].to(run.device)
    optimizer.zero_grad()
    loss = criterion(model(x), y)
    loss.backward()
    optimizer.step()
    for slow, fast in zip(average.parameters(), model.parameters()):
        slow.data.mul_(0.9).add_(fast.data, alpha=0.1)
    run.log(loss.item())

run.report(check=criterion(average(x), y).item())
