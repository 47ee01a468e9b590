from math import inf, nan

from .table import case, given, integers, mask, normal, refusal, uniform

TUNED = ("tuned",)
X, Y, Z = normal(3, 37), normal(37), normal(3, 1)
POSITIVE = uniform(3, 37, low=0.2, high=3)
INTS, DIVISORS = integers(3, 7, low=-20, high=20), given([-7, -3, -1, 1, 2, 3, 5])
SPECIAL = given([nan, -inf, inf, -1.5, -0.0, 0.0, 0.5, 2.5, 80.0, -100.0])

for name in "neg abs sign square exp exp2 expm1 sin cos atan sinh cosh tanh asinh sigmoid erf erfc relu".split():
    case(f"torch.{name}(x)", x=X, tags=TUNED)
for name in "floor ceil round trunc frac".split():
    case(f"x.{name}()", x=normal(3, 37, std=5), tags=TUNED)
for name in "sqrt rsqrt reciprocal log log2 log10 log1p".split():
    case(f"x.{name}()", x=POSITIVE, tags=TUNED)
case("x.tan()", "x.asin()", "x.acos()", "x.atanh()", "x.logit()", "x.logit(0.2)", "(x + 1).acosh()", x=uniform(3, 37))
case("x.expm1()", "x.log1p()", "x.sinh()", "x.tanh()", "x.asinh()", name="tiny", x=normal(37, std=1e-6))
case("x.erfinv()", x=given([-0.99999, -0.5, 0.0, 1e-9, 0.1, 0.9]))
case("x.erfinv()", name="edges", x=given([-1.0, 1.0, 2.0]), grad=False)
case("x.rad2deg()", "x.deg2rad()", "(x * 100).round(decimals=-1)", "-x", "+x", "abs(x)", x=X)
for name in "abs relu exp log sqrt tanh sigmoid round floor isnan isinf isfinite".split():
    case(f"x.{name}()", name="special", x=SPECIAL, grad=False, tags=TUNED)
case(
    "x.clamp(-1, 1)",
    "torch.maximum(x, x.flip(0))",
    "torch.minimum(x, x.flip(0))",
    "x.nan_to_num(1.0, 2.0, 3.0)",
    "x == x, x != x, x < 0, x >= 0",
    "torch.isclose(x, x), torch.isclose(x, x.flip(0), equal_nan=True)",
    "x ** 0",
    name="special",
    x=SPECIAL,
    grad=False,
)

case("x + y", "x - y", "x * y", "x / y", "x * y + z", "(x - z) / (y * y + 1)", x=X, y=Y, z=Z, tags=TUNED)
case("x + 2", "2 + x", "x - 0.5", "1 - x", "x * 3", "0.1 * x", "x / 7", "7 / x", "x * x", "x + True", x=X)
case("torch.add(x, y, alpha=2)", "x.sub(y, alpha=0.5)", "x.add(3, alpha=2)", "torch.rsub(x, y)", x=X, y=Y)
case("x ** 2", "x ** 3", "x ** 1", "x ** -1", "x ** -2", "x ** 5", "2 ** x", "x.pow(4.0)", x=X)
case("x ** 0.5", "x ** -0.5", "x ** 1.7", "x ** y", "torch.pow(1.5, x)", "torch.xlogy(y, x)", x=POSITIVE, y=Y)
case("x ** y", "x ** 2", "x ** 0", "x.abs()", "x.relu()", name="at zero", x=given([0.0, 0.0]), y=given([0.0, 2.0]))
case("torch.atan2(x, y)", "torch.hypot(x, y)", "torch.logaddexp(x, y)", "torch.copysign(x, y)", x=X, y=Y)
case("x % y", "x.fmod(y)", "x % -0.75", "x.div(y, rounding_mode='trunc')", x=normal(3, 7, std=4), y=uniform(7, low=0.5))
case("x // y", "5 // y", "x.div(y, rounding_mode='floor')", x=normal(3, 7, std=4), y=uniform(7, low=0.5), grad=False)
case("torch.maximum(x, y)", "torch.minimum(x, y)", "torch.max(x, y)", "x.min(y)", x=X, y=Y)
case(
    "torch.maximum(x, y)",
    "x.clamp(1, 2)",
    "x.clamp(y)",
    "F.hardtanh(x, 1, 2)",
    "F.softshrink(x, 1)",
    name="ties",
    x=given([1.0, 2.0, 3.0]),
    y=given([1.0, 3.0, 3.0]),
)
case("x.clamp(-0.5, 0.5)", "x.clamp(min=0)", "x.clip(max=0.2)", "x.clamp(1, -1)", "x.clamp_min(0.1)", x=X)
case("x.clamp(y, z)", "x.clamp(min=y)", "x.clamp_max(z)", x=X, y=Y, z=Z)
case("torch.lerp(x, y, 0.3)", "x.lerp(y, z)", "x.addcmul(y, z, value=2)", "x.addcdiv(y, z, value=-1)", x=X, y=Y, z=Z)
case(
    "torch.where(m, x, y)",
    "torch.where(m, x, 0)",
    "torch.where(m, 1.0, 2.0)",
    "torch.where(m, 1, 0)",
    "x.where(m, y)",
    "x.masked_fill(m, -1e4)",
    "x.masked_fill(m, y[0])",
    "x.masked_fill(m, -float('inf')).exp()",
    "x * m",
    "x * (y > 0).float()",
    x=X,
    y=Y,
    m=mask(3, 37),
)
case("x > y, x >= y, x < y, x <= y, x == y, x != y", "x.eq(1), x.gt(0.5), 2 > x", x=integers(3, 7), y=integers(7))
case("x.nan_to_num()", x=SPECIAL, grad=False, tags=("own precision",))
case("x == 0.1", "x > 0.1", "x <= 0.1", x=given([0.1, 0.2]), grad=False, tags=("own precision",))
case("a & b", "a | b", "a ^ b", "~a", "a + b", "a * b", "a == b", "a & True", "a + 1", "a / 2", a=mask(9), b=mask(2, 9))
case("a.logical_and(x), a.logical_or(x), a.logical_xor(x), x.logical_not()", a=mask(9), x=integers(9, high=3))
case(
    "x + y, x - y, x * y, -x, x.abs(), x.sign()",
    "x // y, x % y, x.fmod(y), x.div(y, rounding_mode='trunc')",
    "x / y, x / 2, x * 0.5, x.abs().sqrt(), x.sigmoid()",
    "x ** 2, x ** 3, 2 ** y.abs(), x.abs() ** 0.5",
    "x & y, x | y, x ^ y, ~x, x << 2, x >> 1",
    "x.clamp(0, 5), x.clamp(0.5, 5), x.relu(), torch.maximum(x, y)",
    "x.floor(), x.round(), x.isnan(), x.isfinite()",
    name="integers",
    x=INTS,
    y=DIVISORS,
)
case(
    "x + 1", "x * 3 // 2", "x == 2**60 + 1", "x - (2**60 + 1)", name="large", x=given([2**60, 2**60 + 1, -(2**55) - 1])
)
case("x + x", "x * 2", "x - 200", "~x", "x / 255", "(x + x) > 100", name="uint8", x=integers(9, high=256).to("uint8"))
case("torch.sqrt(x * x + 1).log() / 3", "x.tanh() * 0.1", name="float64", x=X.to("float64"), tags=TUNED)
for dtype in ("float16", "bfloat16"):
    case("x * 0.1 + y", "x.sigmoid()", "x * y.float()", name=dtype, x=X.to(dtype), y=Y.to(dtype))
for first in ("bool", "uint8", "int8", "int32", "float16", "float32"):
    for second in ("uint8", "int64", "bfloat16", "float64"):
        x, y = integers(4, high=2).to(first), integers(4, low=1, high=3).to(second)
        case("x + y, x * y[0], x[0] / y[0], x * 2, x + 0.5", name=f"{first} with {second}", x=x, y=y)
case("x + 1", "x.exp()", "x * y", name="empty", x=normal(0, 3), y=normal(3))
case("x * y + 1", "x.exp()", name="scalars", x=normal(), y=normal())

for update in (
    "add_(y, alpha=2)",
    "sub_(1)",
    "mul_(y)",
    "div_(2)",
    "pow_(2)",
    "neg_().abs_().sqrt_()",
    "clamp_(0, 1)",
    "lerp_(y, 0.2)",
    "addcmul_(y, y, value=0.1)",
    "addcdiv_(y, y * y + 1)",
    "masked_fill_(y > 0, 3)",
    "relu_()",
    "sigmoid_()",
    "fill_(2)",
    "fill_(y[0])",
    "zero_()",
):
    case(f"w = x.clone(); w.{update}; w", x=X, y=Y, grad="sqrt" not in update)
case("w = x.clone(); w += y; w *= 2; w -= 1; w /= 3; w **= 2; w", "w = x.clone(); w[1:].mul_(y); w", x=X, y=Y)
case("w = x.clone(); torch.max(w, y, out=w); w", "torch.add(x, y, out=x.new_empty(0))", x=X, y=Y, grad=False)
case(
    "w = [x.clone(), y.clone()]; torch._foreach_addcmul_(w, [y, y], [x, y], [2, 3]); torch._foreach_mul_(w, 0.5); w",
    "torch._foreach_add([x, y], [y, y], alpha=2), torch._foreach_norm([x, y])",
    x=X,
    y=Y,
    grad=False,
)
case("x.clone().add_(y.double())", x=X, y=Y)
case("w = x.clone(); w //= 2; w %= 3; w |= 4; w", x=INTS)

for activation in (
    "relu(x)",
    "relu(x * 1, inplace=True)",
    "relu6(x)",
    "leaky_relu(x)",
    "leaky_relu(x, -0.2)",
    "hardtanh(x, -2, 1)",
    "elu(x, 0.5)",
    "celu(x, 2.0)",
    "selu(x)",
    "silu(x)",
    "gelu(x)",
    "gelu(x, approximate='tanh')",
    "softplus(x)",
    "softplus(x, beta=2, threshold=3)",
    "hardswish(x)",
    "hardsigmoid(x)",
    "mish(x)",
    "logsigmoid(x)",
    "softsign(x)",
    "tanhshrink(x)",
    "hardshrink(x)",
    "softshrink(x)",
    "threshold(x, 0.5, -1)",
    "glu(x, 0)",
):
    case(f"F.{activation}", x=normal(4, 37, std=4), tags=TUNED)
for activation in ("elu", "softplus", "mish", "logsigmoid", "silu", "gelu", "sigmoid", "tanh"):
    case(f"F.{activation}(x)", name="far", x=given([-200.0, -1.0, 0.0, 1.0, 200.0]))
case("F.prelu(x, w)", "F.prelu(x, w[:1])", x=normal(2, 3, 4, 5), w=normal(3))

refusal("x + y", r"\[3, 37\].*\[4\]", x=X, y=normal(4))
refusal("y.detach().add_(x)", "shape", x=X, y=Y)
refusal("x.mul_(0.5)", "float32.*int64", x=INTS)
refusal("x ** -1", "negative", x=INTS)
refusal("a - a", "bool", a=mask(3))
refusal("x & x", "float32", x=X)
refusal("x + 'a'", "str", x=X)
refusal("x.clamp()", "min", x=X)
refusal("x.div(2, rounding_mode='up')", "rounding_mode", x=X)
refusal("torch.where(x, x, x)", "bool", x=X)
refusal("F.gelu(x, approximate='fast')", "approximate", x=X)
case(
    "x, y = x.detach(), y.detach(); x.addcmul(y, x), x.addcdiv(x, y, value=-0.5), x.addcmul(y, x[0], value=3)",
    "F.hardsigmoid(x), F.hardsigmoid(y) == 1, F.hardsigmoid(y.double()) == 1",
    name="special",
    x=given([nan, inf, -inf, 0.0, -3.0, 1.5]),
    y=given([1.0, 0.0, 3.0, 0.0, 1e30, -2.0]),
    grad=False,
)
