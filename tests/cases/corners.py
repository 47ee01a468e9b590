"""Where tensors share memory, narrow types meet numbers, and sizes are zero."""

from .table import case, given, normal, refusal

OWN = ("own precision",)
BYTES, X = given([0, 200, 255]).to("uint8"), normal(2, 3).constant()

case("x > -1, x == -1, x != 256, x < 300", "x // -2, x % -3", "x == torch.tensor(-1)", x=BYTES)
for narrow in ("float16", "bfloat16"):
    case(
        "x == 0.1, x >= 0.1, 0.1 > x, x == torch.tensor(0.1)",
        name=narrow,
        x=given([0.1, 1000.0, -3.0]).to(narrow),
        grad=False,
        tags=OWN,
    )
refusal("x // 0", "division by zero", x=given([1, 2]))
refusal("x % (x - 1)", "division by zero", x=given([1, 2]))
refusal("torch.tensor([300], dtype=torch.uint8)", "overflow")
case("torch.tensor([2**53 + 1, 1.0], dtype=torch.long), torch.tensor([1], dtype=float), torch.as_tensor(1, dtype=bool)")
case(
    "x.shape[1:].numel(), type(x.shape[:1]).__name__",
    "torch.zeros_like(x, layout=x.layout), torch.ones(2, out=None)",
    x=X,
)

case("F.linear(x[:, :0], x[:, :0], x[:, 0])", "x[:0].logsumexp(0)", x=normal(2, 3))

case(
    "import copy; copy.copy(x).add_(1); x",
    "import copy; whole, row = copy.deepcopy([x, x[0]]); whole += 1; x, row",
    "a = x.cpu().float().numpy(); y = torch.Tensor(a); a[0] = 5; y",
    x=X,
    tags=OWN,
)
case("x.logit()", x=BYTES)
case("F.local_response_norm(x, 9, 0.5)", "F.local_response_norm(x, 8, 0.5)", x=normal(2, 3, 4))
