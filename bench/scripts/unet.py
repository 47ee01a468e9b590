"""A U-Net (Ronneberger, Fischer and Brox, 2015) that finds a disc, trained on cross-entropy plus the Dice loss."""

import torch
import torch.nn as nn
import torch.nn.functional as F
from common import Run
from torch.utils.data import DataLoader, TensorDataset


class DoubleConv(nn.Sequential):
    def __init__(self, cin, cout):
        super().__init__()
        for channels in (cin, cout):
            self.extend([nn.Conv2d(channels, cout, 3, padding=1, bias=False), nn.BatchNorm2d(cout), nn.ReLU(True)])


class UNet(nn.Module):
    def __init__(self, width, depth=3):
        super().__init__()
        widths = [width << level for level in range(depth + 1)]
        self.down = nn.ModuleList(DoubleConv(cin, cout) for cin, cout in zip([3, *widths], widths))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, stride=2) for w in reversed(widths[:-1]))
        self.enlarge[-1] = nn.Sequential(
            nn.Conv2d(2 * width, width, 1), nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True)
        )
        self.up = nn.ModuleList(DoubleConv(2 * w, w) for w in reversed(widths[:-1]))
        self.head = nn.Conv2d(width, 1, 1)

    def forward(self, x):
        skips = []
        for block in self.down[:-1]:
            skips.append(block(x))
            x = F.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for enlarge, block, skip in zip(self.enlarge, self.up, reversed(skips)):
            x = enlarge(x)
            x = F.pad(x, [0, skip.size(3) - x.size(3), 0, skip.size(2) - x.size(2)])
            x = block(torch.cat([skip, x], dim=1))
        return self.head(x)


def dice_loss(logits, masks):
    guess = torch.sigmoid(logits)
    overlap = (guess * masks).sum(dim=(1, 2, 3))
    return 1 - ((2 * overlap + 1) / (guess.sum(dim=(1, 2, 3)) + masks.sum(dim=(1, 2, 3)) + 1)).mean()


run = Run(__doc__, batch_size=8, image_size=100, width=16)
model = run.start(UNet(run.args.width))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
criterion = nn.BCEWithLogitsLoss()
pictures, _, masks = run.discs(run.samples)

for x, mask in DataLoader(TensorDataset(pictures, masks), batch_size=run.args.batch_size):
    x, mask = x.to(run.device), mask.to(run.device, dtype=torch.float32)
    logits = model(x)
    loss = criterion(logits, mask) + dice_loss(logits, mask)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    run.log(loss.item())

model.eval()
with torch.inference_mode():
    run.report(check=dice_loss(model(x), mask).item())
