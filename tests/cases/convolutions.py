from .table import case, given, normal, refusal

CONV = ("conv",)


def convolution(batch, channels, size, filters, kernel, options="", groups=1, then=""):
    taps = channels // groups * kernel[0] * kernel[1]
    arguments = "".join(f", {text}" for text in (options, f"groups={groups}" if groups > 1 else "") if text)
    case(
        f"y = F.conv2d(x, w, b{arguments}); {then or 'y'}",
        name=f"{batch}x{channels}x{size[0]}x{size[1]} {filters}x{kernel[0]}x{kernel[1]}",
        x=normal(batch, channels, *size),
        w=normal(filters, channels // groups, *kernel, std=taps**-0.5),
        b=normal(filters),
        tags=CONV,
    )


convolution(2, 1, (12, 12), 32, (3, 3))
convolution(2, 1, (11, 9), 6, (5, 5), "padding=2")
convolution(2, 3, (15, 14), 16, (7, 7), "stride=2, padding=3")
convolution(2, 32, (8, 8), 32, (3, 3), "padding=1")
convolution(3, 19, (7, 10), 21, (3, 3), "padding=1")
convolution(1, 16, (9, 9), 16, (5, 5))
convolution(2, 16, (5, 6), 24, (2, 2), "padding='same'")
convolution(2, 16, (7, 8), 32, (3, 3), "stride=2, padding=1")
convolution(2, 24, (5, 5), 40, (1, 1))
convolution(2, 16, (6, 7), 8, (1, 1), "stride=2")
convolution(1, 5, (9, 11), 7, (1, 4), "stride=(3, 2), padding=(2, 1)")
convolution(2, 8, (9, 9), 8, (3, 3), "padding=2, dilation=2")
convolution(1, 4, (8, 8), 5, (3, 2), "padding='same', dilation=(2, 3)")
convolution(2, 4, (3, 3), 5, (3, 3), "padding='valid'")
convolution(2, 16, (1, 1), 16, (3, 3), "padding=1")
convolution(1, 4, (2, 3), 4, (3, 3), "padding=4")
convolution(2, 12, (6, 6), 18, (3, 3), "padding=1", groups=3)
convolution(2, 20, (7, 7), 20, (3, 3), "padding=1", groups=20)
convolution(2, 16, (8, 9), 16, (5, 5), "stride=2, padding=2", groups=16)
convolution(2, 4, (6, 6), 8, (3, 3), groups=4)
convolution(0, 3, (6, 6), 8, (3, 3))
convolution(2, 3, (9, 8), 16, (3, 3), then="F.avg_pool2d(y.tanh(), 2)")
convolution(2, 16, (6, 6), 16, (3, 3), "padding=1", then="F.silu(y + x)")

X, W = normal(2, 4, 7, 8), normal(6, 4, 3, 3)
case(
    "F.conv2d(x, w)",
    "F.conv2d(x[0], w)",
    "F.conv2d(x[1:, 1:, ::2], w[2:, 1:].transpose(2, 3))",
    "F.conv2d(x * 1e-15, w)",
    "F.conv2d(x * 1e15, w)",
    "F.conv1d(x[:, :, 0], w[:, :, 0], stride=2, padding=1)",
    "F.conv_transpose2d(x, w.transpose(0, 1))",
    "F.conv_transpose2d(x, w.transpose(0, 1), w[:, 0, 0, 0], stride=2, padding=1, output_padding=1)",
    "F.conv_transpose2d(x, w.transpose(0, 1), stride=(3, 1), dilation=2, groups=2)",
    x=X,
    w=W,
    tags=CONV,
)
case("F.conv2d(x, w, padding=1)", name="float64", x=X.to("float64"), w=W.to("float64"), tags=CONV)
case("F.conv2d(x, w, padding=1)", name="bfloat16", x=X.to("bfloat16"), w=W.to("bfloat16"), tags=CONV)
case("F.conv2d(x, w)", name="frozen weights", x=X, w=W.constant(), tags=CONV)
case("F.conv2d(x, w)", name="first layer", x=X.constant(), w=W, tags=CONV)
case(
    "F.conv2d(x.view(1, 1, 3, 3), w.T[None, None])",
    "F.conv2d(x.view(1, 1, 3, 3)[..., 1:, 1:], w.T[None, None, 1:])",
    x=given([1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0]),
    w=given([[1.0, 2.0], [3.0, 4.0]]),
    tags=CONV,
)

refusal("F.conv2d(x[:, :3], w)", "channels", x=X, w=W)
refusal("F.conv2d(x[:, :, :2], w)", "conv2d", x=X, w=W)
refusal("F.conv2d(x, w.double())", "float64", x=X, w=W)
