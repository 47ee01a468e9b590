from math import inf, nan

from .table import case, given, integers, mask, normal, refusal

X = normal(5, 4, 3, 6)
INDICES = {"i": given([3, 0, -1, 3]), "j": given([[0], [2]]), "m": mask(5), "n": mask(5, 4), "u": given([2, 0, -1])}

for key in (
    "1",
    "-1, 2",
    "1:4",
    "::2, 1:, :-1",
    "3:1",
    "2:100",
    "..., 0",
    "None, 1, ..., None",
    "()",
    "True",
    "m",
    "n",
    "n, 1",
    "m, :, 1:",
    "x > 0",
    "u",
    "[0, 2]",
    "u[0]",
    ":, u",
    "..., u",
    "u, u",
    "u, :, u",
    ":, u, u",
    "j, u",
    "1, :, u",
    "u, None, 2",
    ":, j, :, u",
    "range(3), [1, 0, 2]",
    "u.cpu().numpy()",
    "u.abs().cpu().numpy().astype('uint32')",
    "u[:0]",
    "m & False",
):
    case(f"x[{key}]", f"y = x.clone(); y[{key}] = 2; y", f"y = x.clone(); y[{key}] *= v; y", x=X, v=normal(), **INDICES)
case(
    "x[i]",
    "x[i, i]",
    "x[:, i.int()]",
    "x.permute(0, 3, 1, 2)[i]",
    "x[m.cpu()], x[i.cpu()]",
    "y = x.clone(); y[u] = x[0]; y",
    "y = x.clone(); y[m] = x[0, :, :1]; y",
    "y = x.clone(); y[0] = x[None, 1]; y",
    "y = x.clone(); y[n] = x[n] * 2; y",
    "y = x.clone(); y[1:][u, 1] = x[0, 0]; y",
    "x.clone().index_put_((i, i), x[0, 0], accumulate=True)",
    "x.index_select(1, i.abs()), x.take(i), x.masked_select(x > 0)",
    "x.index_add(1, i.abs(), x, alpha=2)",
    "x.index_fill(1, j[:, 0], 7), x.index_copy(0, j[:, 0], x[3:])",
    "x.masked_scatter(x > 0, x * 2)",
    "x.nonzero().shape, n.nonzero(), n.nonzero(as_tuple=True), torch.where(m), torch.argwhere(n)",
    x=X,
    **INDICES,
)
case("x[i]", name="long rows", x=normal(7, 5000), i=integers(9, high=7))
case("x[i]", "x[i].sum(0)", name="many", x=normal(7), i=integers(5000, high=7))
case("x[i], m[i], x[m]", name="uint8", x=integers(9, 3, high=256).to("uint8"), i=integers(4, high=9), m=mask(9))

case(
    "x.gather(1, i)",
    "x.gather(0, i[:, :2])",
    "x.take_along_dim(i[:, :1], 1), x.take_along_dim(i[:1], 1)",
    "x.scatter_add(1, i, x[:, 1:]), x.scatter_add(1, i, x.detach())",
    "x.clone().scatter_add_(0, i[:2], x[2:, 1:])",
    "x.scatter(1, i[:, :1], x[:, 3:4])",
    "torch.zeros_like(x).scatter_(1, i, 1)",
    x=normal(4, 7),
    i=integers(4, 6, high=4),
)

case(
    "x.sort()",
    "torch.sort(x, 0, descending=True)",
    "x.argsort(1)",
    "x.topk(5)",
    "x.topk(2, 1, largest=False)",
    "x.topk(40)",
    "x.topk(0)",
    "x.kthvalue(3)",
    x=normal(3, 4, 75),
)
case("x.sort()", "x.topk(7)", "x.topk(2000)", name="long", x=normal(3001))
case("x.sort(stable=True)", "x.sort(stable=True, descending=True)", name="ties", x=integers(2, 300, low=-3, high=3))
case(
    "x.sort(stable=True)",
    "x.sort(stable=True, descending=True)",
    name="special",
    x=given([nan, 0.0, -inf, -0.0, inf, -nan, -1.0]),
    grad=False,
)
case("x.sort(stable=True)", name="float16", x=normal(50).to("float16"))
case(
    "x.unique()",
    "x.unique(return_inverse=True, return_counts=True)",
    "torch.unique(x % 2, dim=0, return_inverse=True)",
    "x[:, 0].bincount(), x[:, 0].bincount(w, minlength=12)",
    "torch.isin(x, x[0])",
    "torch.searchsorted(w.sort().values, x), torch.bucketize(x, x[0].sort().values, right=True)",
    "w.histc(4), w.histc(5, -1, 1)",
    x=integers(20, 3),
    w=normal(20).constant(),
)

refusal("x[5]", "5", x=X)
refusal("x[0, 0, 0, 0, 0]", "too many", x=X)
refusal("x[i]", "5", x=X, i=given([0, 5]))
refusal("x[0, i]", "-5", x=X, i=given([-5]))
refusal("y = x.detach(); y[i] = 1; y", "7", x=X, i=given([7]))
refusal("x[:, m]", "mask", x=X, m=mask(5))
refusal("x[i, u]", "broadcast", x=X, **INDICES)
refusal("x[x]", "float32", x=X)
refusal("x[::-1]", "step", x=X)
refusal("x[1.0]", "float", x=X)
refusal("y = x.detach(); y[u] = x; y", "shape", x=X, **INDICES)
refusal("x.gather(0, i)", "dimensions", x=X, **INDICES)
refusal("x.topk(7)", "topk", x=X)
case(
    "x.unique(), x.char().unique(return_counts=True), x.byte().T.unique(return_inverse=True, return_counts=True)",
    "(x + 2**62).unique(return_inverse=True), (x * 2**56).unique(return_counts=True), x.abs().int().unique()",
    "y = x.flatten().abs(); y.bincount(), (y * 50).bincount(), y.byte()[::3].bincount(minlength=2000)",
    "y = x.flatten() * 0; y.bincount(), (y + 1023).bincount(), (y + 1024).bincount(), y[:0].bincount(minlength=2)",
    "x[0, :0].bincount()",
    name="counted",
    x=integers(30, 40, low=-128, high=128),
)
refusal("x.bincount()", "not negative", x=given([3, -1, 5000]))
refusal("x.bincount(minlength=-1)", "minlength", x=given([3]))
