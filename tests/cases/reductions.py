from math import inf, nan

from .table import case, given, integers, mask, normal, refusal, uniform

X = normal(3, 5, 19)

for name in ("sum", "mean", "amax", "amin", "var", "std"):
    case(
        f"x.{name}()",
        f"x.{name}(1)",
        f"torch.{name}(x, dim=(0, -1), keepdim=True)",
        f"x.permute(2, 0, 1)[::2].{name}(-1)",
        x=X,
        tags=("tuned",),
    )
for name in ("max", "min", "argmax", "argmin", "median"):
    case(f"x.{name}()", f"x.{name}(1)", f"torch.{name}(x, dim=-1, keepdim=True)", x=X)
for name in ("max", "min", "amax", "argmax", "argmin"):
    case(f"x.{name}(), x.{name}(1)", name="ties", x=given([[1.0, 3.0, 3.0], [1.0, 1.0, 3.0]]))
    case(f"x.{name}(), x.{name}(1)", name="NaN", x=given([[1.0, nan, 3.0], [-inf, 1.0, inf]]), grad=False)
case("r = x.max(1); r.values, r.indices", "x.aminmax(dim=1)", "x.argmax(keepdim=True)", "x.sum(axis=1)", x=X)
case("x.sum()", "x.mean(0)", "x.var()", name="long", x=normal(100_000, 2, mean=3), tags=("tuned",))
case("x.var(0)", "x.std()", name="large mean", x=given([9999.0, 10001.0, 9999.0, 10001.0]))
case(
    "x.var(1, unbiased=False)", "x.std(False)", "x.var(correction=2)", "torch.var_mean(x, 1)", "torch.std_mean(x)", x=X
)
case("x.std()", "x.norm()", name="constant", x=given([0.0, 0.0, 0.0]))
case("x.sum(dtype=torch.float64)", "x.mean(1, dtype=torch.float64)", "x.nansum(1)", "x.nanmean()", x=X)
case("x.prod()", "x.prod(1)", "x.cumprod(1)", x=uniform(3, 4, low=0.5, high=2))
case("x.prod(1)", "x.cumprod(1)", name="zeros", x=given([[2.0, 0.0, 3.0], [0.0, 0.0, 3.0], [1.0, 2.0, 3.0]]))
case("x.cumsum(0)", "x.cumsum(1)", "torch.cumsum(x, -1)", "x.diff()", "x.diff(n=2, dim=1)", "x[0].trace()", x=X)
case("x.logsumexp(1)", "(x * 100).logsumexp((0, 2), keepdim=True)", x=X)
case("x.logsumexp(1)", name="infinite", x=given([[-inf, -inf], [inf, 0.0], [-inf, 0.0]]), grad=False)
case("x.quantile(0.3)", "x.quantile(torch.tensor([0.0, 0.5, 1.0], device=device).to(x.dtype), dim=1)", x=X)
case("x.median(1)", "x.median()", name="even", x=normal(3, 4))
case("x.median(1).values", "x.median()", name="NaN", x=given([[1.0, nan, 3.0], [1.0, 2.0, 3.0]]), grad=False)
case(
    "x.norm()",
    "x.norm(1)",
    "x.norm(dim=1, keepdim=True)",
    "x.norm(3, dim=(0, 2))",
    "x.norm(float('inf'), dim=1)",
    "x.norm('fro', dim=(1, 2))",
    "torch.dist(x, x.flip(1))",
    "torch.linalg.norm(x)",
    "torch.linalg.norm(x, 1, dim=(1, 2))",
    "torch.linalg.vector_norm(x, -float('inf'), dim=-1)",
    "torch.linalg.matrix_norm(x)",
    x=X,
)
case("x.renorm(2, 1, 7.5)", "x.cummax(2), x.cummin(0)", "x[0].corrcoef()", x=X)
case("x.mode().values, x.mode(0, True).values", "x.cummax(1), x.cummin(1)", name="ties", x=integers(5, 9, high=3))
case("x.norm(0)", x=given([0.0, 1.0, -2.0]), grad=False)
case(
    "x.sum(), x.sum(0), x.cumsum(1), x.prod(0)",
    "x.max(), x.min(1), x.argmax(0), x.median()",
    "x.any(), x.all(0), x.count_nonzero()",
    name="uint8",
    x=integers(4, 6, high=256).to("uint8"),
)
case("m.sum(), m.sum(1), m.cumsum(0)", "m.any(), m.all(), m.any(1), m.all(0, keepdim=True)", "m.max()", m=mask(9, 2))
case("x.sum()", "x.mean(0)", "x.var(1)", "x.norm()", name="float16", x=normal(3000, 2, mean=10).to("float16"))
case("x.sum(), x.sum(0), x.sum(1), x.mean(), x.prod(0)", "x.max(1)", "x.any(), x.all()", name="empty", x=normal(0, 3))
case("x.sum(), x.sum(0), x.mean(-1), x.max(), x.max(0), x.argmax(), x.cumsum(0)", name="scalar", x=normal())
case(
    "torch.equal(x, x), x.equal(x + 1), torch.equal(x, x[0])",
    "torch.allclose(x, x + 1e-9), x.allclose(x + 0.1), x.allclose(x + 0.1, atol=0.2)",
    x=X,
)

refusal("x.sum(3)", "dimension.*3", x=X)
refusal("x.sum((1, -2))", "twice", x=X)
refusal("x.mean()", "int64", x=integers(3))
refusal("x.max()", "empty", x=normal(0))
refusal("x.argmax(0)", "empty", x=normal(0, 3))

case("(x / 9 + 1).prod(0), (x / 9 + 1).prod(1), (x / 9 + 1).prod(2), (x / 99 + 1).prod()", x=normal(5, 37, 21))
