import _pyconv
import numpy as np
import pytest
import torch
from kernels.layouts import random_layout
from kernels.raw_plan import run_kernel

UNARY = "neg abs sign floor ceil round trunc isnan isinf relu logical_not".split()
FLOAT_UNARY = "sqrt rsqrt reciprocal exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh sigmoid erf".split()
BINARY = "add sub mul remainder fmod pow maximum minimum eq ne lt le gt ge logical_and logical_or logical_xor".split()
SPELLED_OUT = {
    "floor_div": torch.floor_divide,
    "trunc_div": lambda a, b: torch.div(a, b, rounding_mode="trunc"),
    "gate": lambda a, b: torch.where(b <= 0, 0, a),
    "shift_left": torch.bitwise_left_shift,
    "shift_right": torch.bitwise_right_shift,
    "where": lambda a, b, c: torch.where(a != 0, b, c),
    "silu": torch.nn.functional.silu,
    "hardswish": torch.nn.functional.hardswish,
    "gelu": lambda a: a * (1 + torch.erf(a / 2**0.5)) / 2,
}
BINARY += ["floor_div", "trunc_div", "gate"]
SPECIAL = [0.0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, 2, -3, 0.125, 7, 88, -88, -100, 200, 1e-40, np.inf, -np.inf, np.nan]


def run_map(target, program, inputs, outputs, compute="float32", scalars=(), results=None):
    """`program` lists (operation, operands...); the last instructions give the outputs."""
    code = [word for op, *args in program for word in [_pyconv.map_ops.index(op), *args, 0, 0, 0][:4]]
    results = results or range(len(program) - len(outputs), len(program))
    run_kernel(
        target,
        "map",
        {f"in{i}": array for i, array in enumerate(inputs)},
        {f"out{i}": array for i, array in enumerate(outputs)},
        {"compute": compute, "code": code, "results": list(results)},
        {f"s{i}": value for i, value in enumerate(scalars)},
    )
    return outputs[0]


def apply(target, op, *inputs):
    program = [("load", i) for i in range(len(inputs))] + [(op, *range(len(inputs)))]
    return run_map(target, program, inputs, [np.empty(inputs[0].shape, inputs[0].dtype)], inputs[0].dtype.name)


def oracle(op, *inputs):
    return (SPELLED_OUT.get(op) or getattr(torch, op))(*map(torch.tensor, inputs)).numpy()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_of_floats_are_right_to_a_few_last_places(target, dtype):
    rng = np.random.default_rng(0)
    x = np.concatenate([SPECIAL, rng.normal(size=400) * 3, rng.normal(size=400) * 10 ** rng.uniform(-30, 30, 400)])
    x, info = x.astype(dtype), np.finfo(dtype)
    for op in UNARY + FLOAT_UNARY + ["silu", "gelu", "hardswish"]:
        with np.errstate(over="ignore"):
            expected = oracle(op, x.astype("float64")).astype(dtype)
        # gelu's 1 + erf cancels, and the exponential in the other two overflows, where the results are tiny.
        floor = {"gelu": 3 * info.eps, "silu": 100 * info.tiny, "sigmoid": info.tiny}.get(op, info.smallest_subnormal)
        np.testing.assert_allclose(apply(target, op, x), expected, rtol=4 * info.eps, atol=floor, err_msg=op)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_pairs_of_floats(target, dtype):
    a, b = np.meshgrid(*[np.array([value for value in SPECIAL if value != 1e-40] + [0.1], dtype)] * 2)
    info = np.finfo(dtype)
    for op in BINARY + ["div", "atan2"]:
        expected = oracle(op, a, b).astype(dtype)
        np.testing.assert_allclose(apply(target, op, a, b), expected, 4 * info.eps, info.tiny, err_msg=op)


@pytest.mark.parametrize("exponent", [2, 3, 0.5, -0.5, -1, 1, 0, 2.2])
def test_power_of_a_scalar(target, exponent):
    x = np.linspace(-3, 40, 87, dtype="float32")
    y = run_map(target, [("load", 0), ("scalar", 0), ("pow", 0, 1)], [x], [np.empty_like(x)], scalars=[exponent])
    np.testing.assert_allclose(y, torch.tensor(x) ** exponent, rtol=3e-7)


def test_integers_are_exact(target):
    values = np.array([1, -1, 2, -2, 3, 7, -7, 63, 64, 2**53 + 1, -(2**62) - 3])
    a, b = np.meshgrid(np.append(values, 0), values)
    for op in UNARY + ["bitwise_not"]:
        np.testing.assert_array_equal(apply(target, op, a), oracle(op, a), op)
    for op in BINARY + "bitwise_and bitwise_or bitwise_xor shift_left shift_right".split():
        np.testing.assert_array_equal(apply(target, op, a, b), oracle(op, a, b), op)


@pytest.mark.parametrize("op", ["floor_div", "trunc_div", "remainder", "fmod"])
def test_integer_division_never_traps(target, op):
    assert apply(target, op, np.array([-(2**63)]), np.array([-1])) == (-(2**63) if "div" in op else 0)
    with pytest.raises(_pyconv.Fault, match="division by zero"):
        apply(target, op, np.array([4, 5]), np.array([2, 0]))


@pytest.mark.parametrize("shape", [(1,), (37,), (5, 1100), (700, 3), (3, 9, 11, 20), (2, 70, 130)])
def test_any_layouts_and_dtypes(target, shape):
    rng = np.random.default_rng(len(shape))
    program = [("load", 0), ("load", 1), ("scalar", 0), ("mul", 0, 2), ("load", 2), ("where", 4, 3, 1), ("add", 5, 0)]
    for compute in ["float32"] * 4 + ["float64", "int64"]:
        dtypes = [compute] * 4 + ["uint8", "float16", "int32"]
        a, b, mask = (random_layout(rng, shape, dtype, True) for dtype in [*rng.choice(dtypes, 2), "bool"])
        outputs = [random_layout(rng, shape, dtype, False) for dtype in rng.choice(dtypes, 2)]
        run_map(target, program, [a, b, mask], outputs, compute, [3])
        np.testing.assert_array_equal(outputs[0], np.where(mask, a * 3, b))
        np.testing.assert_array_equal(outputs[1], np.where(mask, a * 3, b) + a)


@pytest.mark.parametrize("shape, spread", [((3, 900, 7), (3, 1, 7)), ((2, 3, 5000), (3, 1)), ((5, 40, 9), (5, 1, 1))])
def test_broadcasts_that_change_along_the_way(target, shape, spread):
    rng = np.random.default_rng(0)
    x, factor = rng.random(shape, "float32"), np.broadcast_to(rng.random(spread, "float32"), shape)
    np.testing.assert_array_equal(apply(target, "mul", x, factor), x * factor)


def test_random_programs_equal_their_instructions_one_by_one(target):
    rng = np.random.default_rng(0)
    counts = dict.fromkeys("add sub mul div maximum minimum gate lt".split(), 2)
    counts |= {"relu": 1, "neg": 1, "abs": 1, "floor": 1, "where": 3}
    for _ in range(60):
        shape = 3, 41, int(rng.choice([3, 16, 200]))
        spreads = shape, shape, (1, *shape[1:]), (3, 1, shape[2]), (3, 1, 1)
        values = [rng.normal(size=each).astype("float32") for each in (shape, spreads[rng.integers(5)])]
        values[1] = np.broadcast_to(values[1], shape)
        program = [("load", 0), ("load", 1)]
        for last in range(2, 9):
            op = rng.choice(list(counts))
            operands = rng.permutation([last - 1, *rng.integers(last, size=2)])[: counts[op]].tolist()
            program.append((op, *operands))
            values.append(oracle(op, *(values[each] for each in operands)).astype("float32"))
        inputs, results = [values[0].copy(), values[1]], [8, int(rng.integers(8))][: rng.integers(1, 3)]
        outputs = [inputs[0], np.empty_like(values[0])][: len(results)]
        run_map(target, program, inputs, outputs, results=results)
        np.testing.assert_array_equal(outputs, [values[each] for each in results], str(program))


@pytest.mark.parametrize("exponent", [2.2, 1 / 2.2, -0.75, 4, 5, -3, 15.9, -16, 40])
def test_powers_by_one_exponent_are_right_everywhere(target, exponent):
    rng = np.random.default_rng(0)
    x = np.concatenate([SPECIAL, rng.uniform(0, 3, 2000), 10 ** rng.uniform(-44, 38, 2000)]).astype("float32")
    y = run_map(target, [("load", 0), ("scalar", 0), ("pow", 0, 1)], [x], [np.empty_like(x)], scalars=[exponent])
    with np.errstate(all="ignore"):
        expected = (x.astype("float64") ** float(np.float32(exponent))).astype("float32")
    np.testing.assert_allclose(y, expected, rtol=3e-7, atol=3e-45)


@pytest.mark.parametrize("divisor", [1, 2, 3, 10, 2**31 + 11, 2**53, -7])
def test_division_of_integers_by_one_number(target, divisor):
    a = np.append(np.random.default_rng(0).integers(2**63, size=500), [0, 1, abs(divisor), abs(divisor) - 1, 2**63 - 1])
    for x in (a, -a):
        for op, expected in zip(("floor_div", "remainder"), np.divmod(x, divisor)):
            y = run_map(target, [("load", 0), ("scalar", 0), (op, 0, 1)], [x], [np.empty_like(x)], "int64", [divisor])
            np.testing.assert_array_equal(y, expected)


def test_results_larger_than_the_caches():
    target, x = _pyconv.get_instruction_set(), np.arange(6500 * 1008, dtype="float32").reshape(6500, 1008)
    y = np.empty_like(x)
    assert np.array_equal(apply(target, "neg", x.ravel()[3:]), -x.ravel()[3:])
    run_kernel(target, "flip", {"x": x}, {"y": y}, {"dims": [1]})
    assert np.array_equal(y, x[:, ::-1])


def test_remainders_and_powers_of_ordinary_floats(target):
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=3000) * 10 ** rng.uniform(-2, 2, (2, 3000))).astype("float32")
    np.testing.assert_array_equal(apply(target, "fmod", a, b), np.fmod(a, b))
    np.testing.assert_array_equal(apply(target, "remainder", a, b), np.remainder(a, b))
    for op, first, second in ("pow", abs(a), b), ("pow", a, b.round()), ("atan2", a, b):
        with np.errstate(over="ignore"):
            expected = oracle(op, first.astype("float64"), second.astype("float64")).astype("float32")
        np.testing.assert_allclose(apply(target, op, first, second), expected, rtol=3e-7, atol=2e-45)


def test_outputs_may_be_the_inputs(target):
    start = np.arange(3000, dtype="float32")
    a, b = start.copy(), 2 * start
    run_map(target, [("load", 0), ("load", 1), ("add", 0, 1), ("sub", 0, 1)], [a, b], [a, b])
    np.testing.assert_array_equal([a, b], [3 * start, -start])
    run_map(target, [("load", 0), ("load", 1)], [a, b], [a, b], results=[1, 0])
    np.testing.assert_array_equal([a, b], [-start, 3 * start])
    run_map(target, [("load", 0), ("neg", 0)], [a], [a, b], results=[1, 0])
    np.testing.assert_array_equal([a, b], [start, -start])


@pytest.mark.parametrize(
    "program, message",
    [
        ([("load", 0), ("add", 0, 1)], "unknown register"),
        ([("load", 1)], "missing tensor 'in1'"),
        ([("scalar", 0)], "missing scalar"),
        ([("load", 0), ("bitwise_not", 0)], "compute type"),
        ([("load", 0)] * 49, "48 instructions"),
    ],
)
def test_bad_programs_are_refused(target, program, message):
    with pytest.raises(ValueError, match=message):
        run_map(target, program, [np.ones(3)], [np.ones(3)])


@pytest.mark.parametrize("shape", [(37,), (5, 1100), (3, 90, 11, 200)])
def test_logic_on_bools(target, shape):
    rng = np.random.default_rng(0)
    for op in "bitwise_and bitwise_or bitwise_xor logical_and logical_or logical_xor mul eq ne".split():
        a, b, y = (random_layout(rng, shape, "bool", broadcast) for broadcast in (True, True, False))
        run_map(target, [("load", 0), ("load", 1), ("logical_not", 1), (op, 0, 2)], [a, b], [y], "int64")
        np.testing.assert_array_equal(y, oracle(op, a, ~b), op)
