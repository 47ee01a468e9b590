from .table import case, given, integers, mask, normal, refusal

X = normal(2, 3, 4, 6)
CHANNELS_LAST = "x = x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2); "

case(
    "x.view(-1, 8)",
    "x.reshape(6, -1).t()",
    "x.permute(3, 0, 2, 1).reshape(-1)",
    "x.view_as(x.transpose(1, 2)), x.reshape_as(x.flatten())",
    "x.flatten(), torch.flatten(x, 1), x.flatten(1, 2), x.ravel()",
    CHANNELS_LAST + "x.flatten(1)",
    "x.unflatten(3, (2, -1))",
    "x.unsqueeze(0), x.unsqueeze(-1), torch.unsqueeze(x, 2)",
    "y = x[:1, :, :1]; y.squeeze(), y.squeeze(0), y.squeeze(1), y.squeeze((0, 2))",
    "x.transpose(1, -1), x.swapaxes(0, 1), x.mT, x[0, 0].T, x.movedim(1, -1), x.movedim((0, 1), (2, 0))",
    "x[:, :1].expand(2, -1, 5, -1, -1), x[0].expand_as(x), x[0].broadcast_to((3, 3, 4, 6))",
    "torch.broadcast_tensors(x[0, 0], x[..., :1])",
    "x.narrow(2, 1, 2), x.narrow(-1, -2, 2), x.select(1, -1)",
    "x.unfold(2, 2, 1).unfold(3, 3, 2)",
    "x.split(4, dim=3)",
    "torch.split(x, [1, 0, 2], 1)",
    "x.chunk(2, 1), x.chunk(4, -1)",
    "x.tensor_split(4, -1), x.tensor_split([1, 3], 2)",
    "x.unbind(1)",
    "list(x), reversed(x)",
    "x.repeat(2, 1, 1, 3), x[0, 0].repeat((2, 1, 2)), x.tile((2, 2))",
    "x.repeat_interleave(2, dim=1), x.repeat_interleave(2)",
    "x.repeat_interleave(torch.tensor([2, 0, 1], device=device), dim=1)",
    "x.flip(-1), x.flip(0, 2), torch.flip(x, [1]), x.fliplr(), x.flipud()",
    CHANNELS_LAST + "x.flip(-1)",
    "x.transpose(1, 3).flip(2, 3), x.double().flip(-1), x[0, 0, 0].flip(0)",
    "x.rot90(1, (2, 3)), x.rot90(2), x.rot90(-1, (2, 3))",
    "x.roll(1, 2), x.roll((-1, 8), (1, 3)), x.roll(5)",
    "x.tril(), x.triu(1), x.tril(-1)",
    "x.diagonal(), x.diagonal(1, 2, 3), x.diagonal(-1, 3, 1)",
    "x[0, 0].diag(), x[0, 0, 0].diag(), x[0, 0, 0].diag(-1), torch.diag_embed(x[0], 1)",
    "y = x[0, 0].clone(); y.diagonal().mul_(2); y",
    "x[0, 0].clone().fill_diagonal_(5)",
    "torch.meshgrid(x[0, 0, 0], x[0, 0, :, 0], indexing='ij')",
    "torch.meshgrid([x[0, 0, 0], x[0, 0, :, 0]], indexing='xy')",
    "torch.atleast_1d(x[0, 0, 0, 0]), torch.atleast_2d(x[0, 0, 0])",
    "F.pixel_unshuffle(x, 2), F.pixel_shuffle(x.transpose(1, 2), 2), F.channel_shuffle(x.transpose(1, 3), 2)",
    "y = x.clone(); y.unsqueeze_(0); y.transpose_(1, 2); y.squeeze_(0); y",
    x=X,
)
case(
    "torch.cat([x, y], 1)",
    CHANNELS_LAST + "torch.cat((x, y, x), dim=-3)",
    "torch.cat([x[:1], x[:0], x])",
    "torch.cat([x, y.double()], 1)",
    "torch.cat([torch.empty(0, device=device), x], 2)",
    "torch.stack([x, x * 2]), torch.stack((y, y), -1)",
    "torch.hstack([x, y]), torch.vstack([x[0, 0, 0], y[0, 0]]), torch.column_stack([x[0, 0, :, 0], y[0, 0]])",
    x=X,
    y=normal(2, 5, 4, 6),
)
case("torch.cat([x, m])", "m.flip(0), m.repeat(2), F.pad(m, (1, 1))", x=integers(3), m=mask(4))
case("x.flatten(), x.flip(0), x.split(2), x.roll(1, 0), torch.cat([x, x])", name="empty", x=normal(0, 3))
case("F.one_hot(x)", "F.one_hot(x, 12)", x=integers(2, 5))

case("F.pad(x, (1, 2))", "F.pad(x, (1, 0, 2, 1, 0, 3), value=1.5)", "F.pad(x, (-1, 2, 1, -2))", x=X)
for mode in ("reflect", "replicate", "circular"):
    case(
        f"F.pad(x, (2, 3, 1, 3), '{mode}')",
        f"F.pad(x[0], (0, 2), '{mode}')",
        f"F.pad(x, (-1, 2, 1, 0), '{mode}')",
        f"F.pad(x, (1, 1, 1, 1, 1, 1), '{mode}')",
        CHANNELS_LAST + f"F.pad(x, (1, 1, 1, 1), '{mode}')",
        x=X,
    )

for options in (
    "scale_factor=2",
    "size=(3, 11)",
    "scale_factor=1.7",
    "size=(7, 4), mode='nearest-exact'",
    "scale_factor=2, mode='bilinear'",
    "scale_factor=(0.6, 1.3), mode='bilinear'",
    "scale_factor=1.3, mode='bilinear', recompute_scale_factor=True",
    "size=(9, 1), mode='bilinear', align_corners=True",
    "size=(3, 4), mode='bilinear', antialias=True",
    "size=(11, 4), mode='bicubic'",
    "size=9, mode='bicubic', align_corners=True",
    "size=(2, 9), mode='bicubic', antialias=True",
    "size=(2, 3), mode='area'",
):
    case(
        f"F.interpolate(x, {options})",
        CHANNELS_LAST + f"F.interpolate(x, {options})",
        x=normal(2, 19, 5, 7),
        tags=("tuned",),
    )
case(
    "F.interpolate(x, (5, 9), mode='bilinear')",
    "F.interpolate(x, (40, 70))",
    CHANNELS_LAST + "F.interpolate(x, (9, 70), mode='bicubic')",
    name="wide",
    x=normal(2, 3, 50, 90),
    tags=("tuned",),
)
case("F.interpolate(x[0], 9, mode='linear')", "F.interpolate(x[None], scale_factor=2, mode='trilinear')", x=X)
case(
    "F.interpolate(x, scale_factor=2)",
    "F.pad(x, (1, 2, 3, 0), 'reflect')",
    name="uint8",
    x=integers(1, 3, 4, 4, high=256).to("uint8"),
)

refusal("torch.cat([x, x[:, :1, :1]])", r"\[2, 1, 1, 6\]", x=X)
refusal("torch.stack([x, x[:1]])", r"\[1, 3, 4, 6\]", x=X)
refusal("x.split([1, 1], 1)", "add up", x=X)
refusal("x.narrow(1, 4, 1)", "narrow", x=X)
refusal("x.repeat(2)", "repeat", x=X)
refusal("x.t()", "2 dimensions", x=X)
refusal("x.transpose(0, 4)", "dimension.*4", x=X)
refusal("F.pad(x, (6, 0, 0, 0), 'reflect')", "reflect", x=X)
refusal("F.interpolate(x)", "size", x=X)
refusal("F.interpolate(x, 3, align_corners=True)", "align_corners", x=X)

case(
    "x.roll(-7, 1), x.roll((1, 400), (0, 2)), x.transpose(1, 2).roll(2100), x[:, ::2].roll(30, 1)", x=normal(2, 60, 50)
)
case(
    "x.tril(), x.triu(), x.tril(2060), x.triu(2047), x.tril(-9), x.triu(-9), x.triu(9999), x.mT.tril(-5), x.mT.triu(1)",
    name="long rows",
    x=normal(2, 3, 2100),
)
case(
    "x.tril(), x.triu(1), (x > 0).triu(), x.half().tril()",
    x=given([[1, float("nan")], [float("inf"), -0.0]]),
    grad=False,
)
case("x.tril(), x.chunk(3, 1), x.split(2, 1), F.one_hot(x.long(), 2)", name="empty", x=normal(2, 0), grad=False)
case("F.one_hot(x.T, 10), F.one_hot(x[0, 0], 11), F.one_hot(x[:1].expand(3, 5))", x=integers(2, 5))
case("torch.zeros_like(x), torch.ones_like(x.T), torch.ones_like(x > 0), torch.ones_like(x.half())", x=integers(2, 5))
refusal("x.tril()", "at least 2 dimensions", x=normal(3))
case(
    "torch.mul(*x.chunk(2, 1))",
    "x[:, :3].sum() + x[:, 2:].exp().sum() + x[1, ::2].square().sum() + x[:, 2:2].sum() + x.sum()",
    "y = x.permute(0, 2, 3, 1) * 2; y[..., 1:] * y[..., :-1] + y[..., :1], y",
    "y = x.double(); y[:, :, 1:] - y[:, :, :-1]",
    name="gradients of several slices",
    x=normal(2, 6, 5, 40),
)
