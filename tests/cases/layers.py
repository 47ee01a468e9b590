"""Pooling, batch norm, softmax and cross-entropy."""

from math import inf, nan

from cases.table import case, given, integers, normal, refusal, uniform

TUNED = ("tuned",)

case(
    "F.max_pool2d(x, 2)",
    "F.max_pool2d(x, 3, 2, 1)",
    "F.max_pool2d(x, (2, 3), (1, 2), (1, 0), ceil_mode=True)",
    "F.max_pool2d(x, 2, 3, 1, dilation=2, return_indices=True)",
    "F.max_pool2d(x[0], 3, [], return_indices=True)",
    "F.avg_pool2d(x, 2)",
    "F.avg_pool2d(x, 3, 2, 1, ceil_mode=True)",
    "F.avg_pool2d(x, (3, 4), 2, (1, 2), True, count_include_pad=False)",
    "F.avg_pool2d(x[1], 2, 1, divisor_override=3)",
    "F.adaptive_avg_pool2d(x, 1)",
    "F.adaptive_avg_pool2d(x, (3, 5))",
    "F.adaptive_avg_pool2d(x, (11, None))",
    "F.adaptive_max_pool2d(x, 1)",
    "F.adaptive_max_pool2d(x, (4, 3), return_indices=True)",
    "F.max_pool2d(x[:0], 2)",
    x=normal(2, 19, 7, 8),
    tags=TUNED,
)
case("F.adaptive_max_pool2d(x, 1)", "F.avg_pool2d(x, 17)", x=normal(1, 2, 17, 18))
case("F.max_pool2d(x, 2)", "F.avg_pool2d(x, 3, 1, 1)", x=normal(2, 3, 4, 4).to("float64"))
case(
    "F.max_pool2d(x, (1, 2), 2, (0, 1), ceil_mode=True)",
    "F.avg_pool2d(x[..., :4] * 2, (1, 3), 2, (0, 1), True)",
    "F.avg_pool2d(x[..., :4] * 2, (1, 3), 2, (0, 1), True, False)",
    x=given([[[1.0, 2, 3, 4, 5]]]),
    name="overhang",
    tags=TUNED,
)
case(
    "F.max_pool2d(x.view(-1, 1, 2, 2), 2)",
    x=given([[3.0, 3, 3, 3], [-inf] * 4, [nan, 1, 2, 3], [1, nan, 2, 3], [3, 2, nan, 1], [3, 2, 1, nan]]),
    name="ties and NaN",
    tags=TUNED,
)
refusal("F.max_pool2d(x, 5)", "too small", x=normal(1, 1, 4, 4))
refusal("F.max_pool2d(x, 2, padding=2)", "half of kernel_size", x=normal(1, 1, 4, 4))
refusal("F.avg_pool2d(x, 2, 0)", "must be positive", x=normal(1, 1, 4, 4))
refusal("F.max_pool2d(x, 2)", r"\(N,C,H,W\)", x=normal(4, 4))

for shape in (6, 5), (3, 5, 4), (1, 5, 2, 2), (4, 5, 3, 6), (2, 5, 2, 3, 2):
    case(
        "F.batch_norm(x, mean, var, w, b, True, 0.3), mean, var",
        "F.batch_norm(x, mean, var, w, b, eps=0.1), mean, var",
        "F.batch_norm(x, None, None, training=True)",
        x=normal(*shape, mean=2),
        mean=normal(5).constant(),
        var=uniform(5).constant(),
        w=normal(5),
        b=normal(5),
        name=str(shape),
        tags=TUNED if len(shape) == 4 else (),
    )
case("F.batch_norm(x, None, None, w, None, True)", x=normal(3, 2, 4).to("float64"), w=normal(2).to("float64"))
refusal("F.batch_norm(x, None, None, w, training=True)", "should contain 3", x=normal(2, 3), w=normal(4))

case(
    *(f"F.{name}(x, {dim})" for name in ("softmax", "log_softmax") for dim in (0, 1, -1)),
    "x.transpose(0, 2).softmax(2)",
    "x.log_softmax(1, dtype=torch.float64)",
    "torch.softmax(x[0, 0, 0], 0)",
    x=normal(3, 21, 4, std=3),
    tags=TUNED,
)
for columns in (2, 3, 7, 16, 17, 1100):
    case("x.softmax(1), x.log_softmax(1)", name=f"{columns} columns", x=normal(9000 // columns, columns), tags=TUNED)
case("F.softmax(x, 1)", "F.log_softmax(x, 1)", x=given([[1e4, 1e4 + 1, -inf], [nan, 0, 1]]), grad=False, tags=TUNED)

for shape in (9, 5), (2, 5, 3, 4):
    case(
        *(
            f"F.{call}, reduction='{reduction}')"
            for reduction in ("mean", "sum", "none")
            for call in (
                "cross_entropy(x, labels",
                "cross_entropy(x, labels, w, ignore_index=1, label_smoothing=0.1",
                "cross_entropy(x, soft, w, label_smoothing=0.2",
                "nll_loss(x, labels, w, ignore_index=2",
                "nll_loss(F.log_softmax(x, 1), labels, w",
            )
        ),
        x=normal(*shape, std=3),
        labels=integers(shape[0], *shape[2:], high=5),
        soft=uniform(*shape),
        w=uniform(5).constant(),
        name=str(shape),
        tags=TUNED if len(shape) == 2 else (),
    )
case(
    "F.cross_entropy(x[0], labels[0])",
    "F.cross_entropy(x[0], labels[0], reduction='none')",
    "F.cross_entropy(x.double(), labels, label_smoothing=0.5)",
    "F.cross_entropy(x, labels * 0, ignore_index=0)",
    "F.cross_entropy(x[:0], labels[:0])",
    x=normal(4, 3),
    labels=integers(4, high=3),
)
case("F.cross_entropy(x, labels)", x=given([[0.0, -inf, 1], [200, -200, 0]]), labels=given([2, 1]), tags=TUNED)
refusal("F.cross_entropy(x, labels)", "needs a target of shape", x=normal(4, 3), labels=integers(5, high=3))
refusal("F.cross_entropy(x, labels)", "int64", x=normal(4, 3), labels=normal(4))
refusal("F.cross_entropy(x, labels, reduction='avg')", "reduction", x=normal(4, 3), labels=integers(4, high=3))
refusal("F.dropout(x, 1.5)", "between 0 and 1", x=normal(4))

case("x.softmax(1), x.log_softmax(0)", x=given([[1e4, 1e4 + 1, -inf], [nan, 0, 1]]).to("float64"), grad=False)
case("x.softmax(1), x.log_softmax(0), x[0, 0].softmax(0)", name="in float64", x=normal(40, 37).to("float64"))
