"""A deep convolutional GAN (Radford, Metz and Chintala, 2015)."""

import math

import torch
import torch.nn as nn
import torch.optim as optim
from common import Run
from torch.utils.data import DataLoader, TensorDataset

NOISE = 100
run = Run(__doc__, batch_size=64, image_size=32, width=32)
args, device = run.args, run.device
widths = [args.width << level for level in range(int(math.log2(args.image_size)) - 2)]


def make_generator():
    layers, channels = [], NOISE
    for level, width in enumerate(reversed(widths)):
        stride, padding = (2, 1) if level else (1, 0)
        layers += [nn.ConvTranspose2d(channels, width, 4, stride, padding, bias=False), nn.BatchNorm2d(width)]
        layers.append(nn.ReLU(True))
        channels = width
    return nn.Sequential(*layers, nn.ConvTranspose2d(channels, 3, 4, 2, 1, bias=False), nn.Tanh())


def make_discriminator():
    layers, channels = [], 3
    for level, width in enumerate(widths):
        layers.append(nn.Conv2d(channels, width, 4, 2, 1, bias=False))
        if level:
            layers.append(nn.BatchNorm2d(width))
        layers.append(nn.LeakyReLU(0.2, inplace=True))
        channels = width
    return nn.Sequential(*layers, nn.Conv2d(channels, 1, 4, bias=False), nn.Sigmoid())


def initialise(layer):
    if "Conv" in layer.__class__.__name__:
        nn.init.normal_(layer.weight.data, 0.0, 0.02)
    elif isinstance(layer, nn.BatchNorm2d):
        layer.weight.data.normal_(1.0, 0.02)
        layer.bias.data.fill_(0)


generator, discriminator = run.start(nn.ModuleList([make_generator(), make_discriminator()]).apply(initialise))
generator_optimizer = optim.Adam(generator.parameters(), lr=2e-4, betas=(0.5, 0.999))
discriminator_optimizer = optim.Adam(discriminator.parameters(), lr=2e-4, betas=(0.5, 0.999))
criterion = nn.BCELoss()

for (real,) in DataLoader(TensorDataset(run.discs(run.samples)[0]), batch_size=args.batch_size):
    real = real.to(device)
    noise = torch.tensor(run.rng.normal(size=(real.size(0), NOISE, 1, 1)), dtype=torch.float, device=device)
    label = torch.full((real.size(0),), 1.0, device=device)

    discriminator.zero_grad()
    real_loss = criterion(discriminator(real).view(-1), label)
    real_loss.backward()
    fake = generator(noise)
    label.fill_(0.0)
    fake_loss = criterion(discriminator(fake.detach()).view(-1), label)
    fake_loss.backward()
    discriminator_optimizer.step()

    generator.zero_grad()
    label.fill_(1.0)
    generator_loss = criterion(discriminator(fake).view(-1), label)
    generator_loss.backward()
    generator_optimizer.step()
    run.log((real_loss + fake_loss).item() + generator_loss.item())

with torch.no_grad():
    run.report(check=generator.eval()(noise).std().item())
