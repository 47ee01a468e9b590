"""Runs the case table on each back end, against PyTorch in float64."""

import functools
import re
import warnings
import zlib

import numpy as np
import pytest
import torch
from backends import BACKENDS, CONV_ALGORITHMS, MAIN_BACKENDS, using
from cases.table import CASES, REFUSALS

import pyconv

# Relative L2 error. The first two are the promises of the manual; a 16-bit result and its gradient may round twice.
TOLERANCES = {"float32": 1e-5, "tf32": 1e-3, "float64": 1e-11, "float16": 2 * 2.0**-10, "bfloat16": 2 * 2.0**-7}


def dtype_name(tensor):
    return str(tensor.dtype).rpartition(".")[2]


def to_numpy(tensor):
    tensor = tensor.detach().cpu()
    return np.array((tensor.double() if tensor.is_floating_point() else tensor).numpy())


def leaves(result):
    if isinstance(result, tuple | list):
        return [leaf for part in result for leaf in leaves(part)]
    return [result]


def make_inputs(case, lib, device, exact):
    rng = np.random.default_rng(zlib.crc32(case.code.encode()))
    inputs = {}
    for name, spec in case.inputs.items():
        tensor = lib.tensor(np.asarray(spec.draw(rng))).to(getattr(lib, spec.dtype))
        tensor = tensor.double() if exact and tensor.is_floating_point() else tensor
        inputs[name] = tensor.to(device).requires_grad_(spec.grad and case.grad)
    return inputs


def evaluate(case, lib, device, inputs):
    names = {"torch": lib, "nn": lib.nn, "F": lib.nn.functional, "device": device, **inputs}
    statements, _, expression = case.code.rpartition("; ")
    exec(statements, names)
    return leaves(eval(expression, names))


def run(case, lib, device="cpu", exact=False):
    """The results of a case and the gradients of its inputs, by name."""
    inputs = make_inputs(case, lib, device, exact)
    results = {f"result {i}": result for i, result in enumerate(evaluate(case, lib, device, inputs))}
    rng = np.random.default_rng(0)
    terms = []
    for result in results.values():
        if isinstance(result, lib.Tensor) and result.is_floating_point():
            upstream = np.asarray(rng.integers(-64, 128, tuple(result.shape)) / 64)  # exact in every dtype
            if result.requires_grad:
                terms.append((result * lib.tensor(upstream).to(result.device, result.dtype)).sum())
    if terms:
        sum(terms).backward()
    for name, tensor in inputs.items():
        if tensor.requires_grad:
            results[f"gradient of {name}"] = lib.zeros_like(tensor) if tensor.grad is None else tensor.grad
    return results


@functools.cache
def oracle(case):
    """PyTorch's results in the case's own dtypes, and in float64."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        own = run(case, torch)
        return own, own if "own precision" in case.tags else run(case, torch, exact=True)


def assert_close(name, actual, exact, tolerance):
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(actual[~finite], exact[~finite], name)
    error, size = np.linalg.norm(actual[finite] - exact[finite]), np.linalg.norm(exact[finite])
    assert error <= tolerance * size < np.inf, (
        f"{name} is off by {error:.3g} in {size:.3g}:\n{actual}\nshould be\n{exact}"
    )


def settings_of(case):
    for backend in BACKENDS if {"tuned", "tf32", "conv"} & set(case.tags) else MAIN_BACKENDS:
        for algorithm in CONV_ALGORITHMS[backend] if "conv" in case.tags else ["auto"]:
            label = backend if algorithm == "auto" else f"{backend}-{algorithm}"
            yield pytest.param(case, backend, algorithm, id=f"{label}: {case.name}")


@pytest.mark.parametrize(("case", "backend", "algorithm"), [each for case in CASES for each in settings_of(case)])
def test_matches_pytorch(case, backend, algorithm):
    typed, exact = oracle(case)
    precisions = {spec.dtype for spec in case.inputs.values()}
    if backend == "cuda" and {"tf32", "conv"} & set(case.tags) and "float32" in precisions:
        precisions.add("tf32")
    with using(backend, algorithm) as device:
        results = run(case, pyconv, device)
        assert results.keys() == typed.keys()
        for name, result in results.items():
            if not isinstance(typed[name], torch.Tensor):
                assert result == exact[name], name
                continue
            assert (dtype_name(result), tuple(result.shape)) == (dtype_name(typed[name]), typed[name].shape), name
            if result.is_floating_point():
                tolerance = max(TOLERANCES.get(precision, 0) for precision in {*precisions, dtype_name(result)})
                assert_close(name, to_numpy(result), to_numpy(exact[name]), tolerance)
            else:
                np.testing.assert_array_equal(to_numpy(result), to_numpy(exact[name]), name)


@pytest.mark.parametrize("backend", MAIN_BACKENDS)
@pytest.mark.parametrize("case", REFUSALS, ids=lambda case: case.name)
def test_refuses_as_pytorch_does(case, backend):
    with pytest.raises((RuntimeError, IndexError, TypeError, ValueError)) as theirs:
        evaluate(case, torch, "cpu", make_inputs(case, torch, "cpu", exact=False))
    builtin = next(kind for kind in (RuntimeError, IndexError, TypeError, ValueError) if theirs.errisinstance(kind))
    with using(backend) as device:
        inputs = make_inputs(case, pyconv, device, exact=False)
        with pytest.raises(builtin, match=re.compile(case.message)):
            for result in evaluate(case, pyconv, device, inputs):
                to_numpy(result)  # a bad index shows by the next read
