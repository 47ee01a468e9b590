"""ShuffleNet V2 (Ma, Zhang, Zheng and Sun, 2018) with squeeze-and-excitation (Hu, Shen and Sun, 2018)."""

import torch
import torch.nn as nn
from common import Run
from torch.utils import data


def conv(cin, cout, size=1, stride=1, groups=1, relu=True):
    layers = [nn.Conv2d(cin, cout, size, stride, size // 2, groups=groups, bias=False), nn.BatchNorm2d(cout)]
    return layers + [nn.ReLU(inplace=True)] * relu


def shuffle(x, groups=2):
    n, c, h, w = x.size()
    return x.view(n, groups, c // groups, h, w).transpose(1, 2).contiguous().view(n, -1, h, w)


class SqueezeExcite(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.gate = nn.Sequential(
            nn.Linear(channels, channels // 4), nn.ReLU(), nn.Linear(channels // 4, channels), nn.Sigmoid()
        )

    def forward(self, x):
        n, c = x.shape[:2]
        return x * self.gate(self.pool(x).view(n, c)).view(n, c, 1, 1).expand_as(x)


class Unit(nn.Module):
    def __init__(self, cin, cout, stride):
        super().__init__()
        half = cout // 2
        self.side = None
        if stride > 1:
            self.side = nn.Sequential(*conv(cin, cin, 3, stride, cin, relu=False), *conv(cin, half))
        self.main = nn.Sequential(
            *conv(cin if stride > 1 else half, half),
            *conv(half, half, 3, stride, half, relu=False),
            *conv(half, half),
            SqueezeExcite(half),
        )

    def forward(self, x):
        left, right = x.chunk(2, dim=1) if self.side is None else (self.side(x), x)
        return shuffle(torch.cat((left, self.main(right)), dim=1))


class ShuffleNet(nn.Module):
    def __init__(self, width, classes=10):
        super().__init__()
        layers, channels = conv(3, 24, 3), 24
        for cout, depth in ((width, 2), (2 * width, 4), (4 * width, 2)):
            layers += [Unit(channels, cout, 2), *(Unit(cout, cout, 1) for _ in range(depth - 1))]
            channels = cout
        self.features = nn.Sequential(*layers, *conv(channels, 2 * channels))
        self.fc = nn.Linear(2 * channels, classes)

    def forward(self, x):
        return self.fc(self.features(x).mean([2, 3]))


run = Run(__doc__, batch_size=64, image_size=32, width=116)
model = run.start(ShuffleNet(run.args.width))
decayed = [p for p in model.parameters() if p.dim() > 1]
others = [p for p in model.parameters() if p.dim() == 1]
optimizer = torch.optim.SGD([{"params": decayed, "weight_decay": 4e-5}, {"params": others}], lr=0.01, momentum=0.9)
criterion = nn.CrossEntropyLoss(label_smoothing=0.1)
loader = data.DataLoader(data.TensorDataset(*run.discs(run.samples)[:2]), batch_size=run.args.batch_size)

for x, y in loader:
    x, y = x.to(run.device, non_blocking=True), y.to(run.device, non_blocking=True)
    loss = criterion(model(x), y)
    optimizer.zero_grad(set_to_none=True)
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 5.0)
    optimizer.step()
    run.log(loss.item())

with torch.no_grad():
    run.report(check=criterion(model.eval()(x), y).item())
