"""The functions of `nn.functional` that are written in other operations."""

from cases.table import case, given, integers, normal, refusal, uniform

case(
    "F.conv1d(x, w, b, 2, 1), F.conv1d(x[0], w, padding='same', dilation=2)",
    "F.conv_transpose1d(x, w.transpose(0, 1), b, 2, 1, 1)",
    x=normal(2, 3, 9),
    w=normal(4, 3, 3),
    b=normal(4),
    tags=("tf32",),
)
case(
    "F.max_pool1d(x, 3, 2, 1, ceil_mode=True), F.max_pool1d(x, 2, return_indices=True)",
    "F.avg_pool1d(x, 3, 2, 1, count_include_pad=False)",
    "F.adaptive_avg_pool1d(x, 4), F.adaptive_max_pool1d(x, 3)",
    x=normal(2, 3, 10),
)
case(
    "F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape)",
    "F.unfold(x, (2, 3), (2, 1), 1, (1, 2)), F.unfold(x[0], 2)",
    "F.local_response_norm(x, 3), F.local_response_norm(x, 4, 0.5, 0.6, 2.0)",
    "F.normalize(x), F.normalize(x, 1, -1)",
    "F.dropout2d(x, 0.5, False), F.dropout2d(x, 1.0)",
    x=normal(2, 4, 5, 6),
)
case("F.normalize(x)", x=given([[0.0, 0.0], [3.0, 4.0]]))
case(
    "F.group_norm(x, 3, w, b), F.group_norm(x, 1), F.group_norm(x[:, :, 0, 0], 2, w)",
    "F.instance_norm(x, weight=w, bias=b)",
    "m, v = b.detach().clone(), w.detach().clone(); F.instance_norm(x, m, v, momentum=0.3), m, v",
    "F.instance_norm(x, b.detach(), w.detach(), use_input_stats=False)",
    "F.layer_norm(x.permute(0, 2, 3, 1), (6,), w, b), F.layer_norm(x, x.shape[1:])",
    x=normal(2, 6, 3, 4, mean=3),
    w=uniform(6),
    b=normal(6),
    tags=("tuned",),
)
# Threads share one sample, take uneven numbers of whole ones, and add many rows in parts.
for shape in (1, 10, 47, 53), (9, 10, 15, 17), (3, 10, 700), (1900, 10):
    case(
        "F.group_norm(x, 2, w, b), F.group_norm(x.detach(), 1, None, b)",
        name=str(shape),
        x=normal(*shape, mean=3),
        w=uniform(10),
        b=normal(10),
    )
case("F.layer_norm(x, (3, 1111), w)", x=normal(5, 3, 1111, mean=20), w=normal(3, 1111))
case("x.view(2, 2, 3, 4, 5).transpose(1, 2).reshape(2, 6, 4, 5) * 2", x=normal(2, 6, 4, 5))
case("F.max_pool2d(x, 1).view(2, 2, 3, 4, 5).transpose(1, 2).reshape(2, 6, 4, 5).relu()", x=normal(2, 6, 4, 5))
case("F.embedding(i, w), F.embedding(i, w, -2)", i=integers(3, 6, high=4), w=normal(4, 5))

for reduction in ("mean", "sum", "none"):
    case(
        *(
            f"F.{call}, reduction={reduction!r})"
            for call in (
                "mse_loss(x, p",
                "l1_loss(x, p",
                "smooth_l1_loss(x, p, beta=0.5",
                "huber_loss(x, p, delta=0.7",
                "binary_cross_entropy(x.sigmoid(), p, w",
                "binary_cross_entropy_with_logits(30 * x, p, w, pos_weight=w + 1",
                "kl_div(x, p",
                "triplet_margin_loss(x, p, -x * w, 2.0, swap=True",
            )
        ),
        x=normal(5, 4),
        p=uniform(5, 4),
        w=uniform(4).constant(),
    )
case(
    "F.smooth_l1_loss(x, y, beta=0), F.kl_div(x, y, reduction='batchmean', log_target=True)",
    "F.pairwise_distance(x, y), F.pairwise_distance(x, y, 1, keepdim=True), F.cosine_similarity(x, y[:1])",
    "F.margin_ranking_loss(x[:, 0], y[:, 0], t, 0.5), F.cosine_embedding_loss(x, y, t, -0.5)",
    x=normal(4, 3),
    y=normal(4, 3),
    t=given([1.0, -1.0, -1.0, 1.0]).constant(),
)
saturated = {"p": given([0.0, 0.0, 1.0, 1.0]), "t": given([0.0, 1.0, 0.0, 1.0]).constant()}
case("F.binary_cross_entropy(p, t, reduction='none')", "F.kl_div(p - 2, t, reduction='sum')", **saturated)
case("F.mse_loss(x, y)", "F.layer_norm(x, (8,))", x=normal(4, 8).to("bfloat16"), y=normal(4, 8).to("bfloat16"))

refusal("F.binary_cross_entropy(p, p[:, 0])", "target size", p=uniform(4, 1))
refusal("F.binary_cross_entropy_with_logits(p, p[:, 0])", "target size", p=uniform(4, 1))
refusal("F.mse_loss(x, x, reduction='average')", "reduction", x=normal(4))
refusal("F.group_norm(x, 2)", "groups", x=normal(2, 3, 4))
refusal("F.instance_norm(x)", "more than 1 value", x=normal(2, 3, 1, 1))
refusal("F.layer_norm(x, (3,))", r"\(3,\)", x=normal(3, 4))
refusal("F.embedding(i, w)", "-1", i=given([0, -1]), w=normal(4, 2))

case(
    "F.normalize(x), F.normalize(x, dim=(0, 2)), F.normalize(x, dim=-1, eps=8.4), F.normalize(x * 0 + 1e-3, eps=1)",
    "F.normalize(x[:1].expand(3, -1, -1)), F.normalize(x.double().transpose(1, 2))",
    x=normal(3, 40, 70),
)
case("F.normalize(x), F.normalize(x * 2, eps=100), F.normalize(x.T, dim=0)", name="long rows", x=normal(5, 2100))
