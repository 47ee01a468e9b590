"""A DenseNet with bottlenecks (Huang, Liu, van der Maaten and Weinberger, 2017); --width is its growth rate."""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from common import Run
from torch import nn


class DenseLayer(nn.Module):
    def __init__(self, channels, growth):
        super().__init__()
        self.norm1, self.conv1 = nn.BatchNorm2d(channels), nn.Conv2d(channels, 4 * growth, 1, bias=False)
        self.norm2, self.conv2 = nn.BatchNorm2d(4 * growth), nn.Conv2d(4 * growth, growth, 3, padding=1, bias=False)

    def forward(self, x):
        out = self.conv1(F.relu(self.norm1(x)))
        out = self.conv2(F.relu(self.norm2(out)))
        return torch.cat([x, out], 1)


class DenseNet(nn.Module):
    def __init__(self, growth, blocks=(4, 4, 4), classes=10):
        super().__init__()
        channels = 2 * growth
        self.features = nn.Sequential(OrderedDict(stem=nn.Conv2d(3, channels, 3, padding=1, bias=False)))
        for block, depth in enumerate(blocks):
            if block:
                squeeze = nn.Conv2d(channels, channels // 2, 1, bias=False)
                transition = nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU(inplace=True), squeeze, nn.AvgPool2d(2))
                self.features.add_module(f"transition{block}", transition)
                channels //= 2
            for layer in range(depth):
                self.features.add_module(f"dense{block}_{layer}", DenseLayer(channels, growth))
                channels += growth
        self.norm = nn.BatchNorm2d(channels)
        self.classifier = nn.Linear(channels, classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, x):
        out = F.adaptive_avg_pool2d(F.relu(self.norm(self.features(x))), (1, 1))
        return self.classifier(torch.flatten(out, 1))


run = Run(__doc__, batch_size=32, image_size=32, width=12)
model = run.start(DenseNet(run.args.width))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, nesterov=True, weight_decay=1e-4)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=run.args.steps)
pictures, labels, _ = run.discs(run.samples)

for x, y in zip(pictures.split(run.args.batch_size), labels.split(run.args.batch_size)):
    x, y = x.to(run.device), y.to(run.device)
    optimizer.zero_grad()
    loss = F.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    scheduler.step()
    run.log(loss.item())

model.eval()
with torch.no_grad():
    run.report(check=F.cross_entropy(model(x), y).item())
