"""PyTorch's API for training convolutional networks, fused on its own SIMD and CUDA kernels."""

import importlib
from math import e, inf, nan, pi
from typing import Any

from _pyconv import OutOfMemoryError, get_num_threads

from pyconv import autograd, fusion, linalg, random
from pyconv._tensor import Tensor
from pyconv._typed_tensors import (
    BoolTensor,
    ByteTensor,
    DoubleTensor,
    FloatTensor,
    HalfTensor,
    IntTensor,
    LongTensor,
    is_tensor,
)
from pyconv.backends.cuda import get_float32_matmul_precision, set_float32_matmul_precision
from pyconv.devices import device
from pyconv.dtypes import (
    bfloat16,
    bool,
    dtype,
    finfo,
    float16,
    float32,
    float64,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    promote_types,
    uint8,
)
from pyconv.engine import explain, set_num_threads
from pyconv.engine.op import Size
from pyconv.linalg import det, logdet
from pyconv.linalg import inv as inverse
from pyconv.linalg import pinv as pinverse
from pyconv.ops.arithmetic import (
    add,
    addcdiv,
    addcmul,
    atan2,
    bitwise_and,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    clamp,
    clamp_max,
    clamp_min,
    copysign,
    div,
    eq,
    floor_divide,
    fmod,
    ge,
    gt,
    hypot,
    isclose,
    le,
    lerp,
    logaddexp,
    logical_and,
    logical_or,
    logical_xor,
    lt,
    masked_fill,
    maximum,
    minimum,
    mul,
    ne,
    pow,
    remainder,
    result_type,
    rsub,
    sub,
    true_divide,
    where,
    xlogy,
)
from pyconv.ops.contractions import addmm, baddbmm, cdist, cov, einsum, outer, tensordot
from pyconv.ops.conv import conv2d, conv_transpose2d
from pyconv.ops.convert import as_tensor, from_dlpack, from_numpy, memory_format, tensor
from pyconv.ops.counting import bincount, bucketize, histc, isin, searchsorted, unique
from pyconv.ops.creation import (
    arange,
    empty,
    empty_like,
    eye,
    full,
    full_like,
    linspace,
    logspace,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from pyconv.ops.diagonals import diag, diag_embed, diagonal, trace, tril, triu
from pyconv.ops.indexing import index_put, nonzero
from pyconv.ops.joining import (
    cat,
    column_stack,
    flip,
    fliplr,
    flipud,
    hstack,
    repeat_interleave,
    roll,
    rot90,
    stack,
    tile,
    vstack,
)
from pyconv.ops.matmul import bmm, dot, matmul, mm, mv
from pyconv.ops.modes import (
    autocast,
    enable_grad,
    inference_mode,
    is_autocast_enabled,
    is_grad_enabled,
    no_grad,
    set_grad_enabled,
)
from pyconv.ops.reductions import (
    all,
    allclose,
    amax,
    amin,
    aminmax,
    any,
    argmax,
    argmin,
    count_nonzero,
    cumprod,
    cumsum,
    diff,
    dist,
    equal,
    logsumexp,
    max,
    mean,
    min,
    nanmean,
    nansum,
    norm,
    prod,
    std,
    std_mean,
    sum,
    var,
    var_mean,
)
from pyconv.ops.selection import (
    gather,
    index_add,
    index_copy,
    index_fill,
    index_select,
    masked_scatter,
    masked_select,
    scatter,
    scatter_add,
    take,
    take_along_dim,
)
from pyconv.ops.shapes import (
    atleast_1d,
    atleast_2d,
    broadcast_shapes,
    broadcast_tensors,
    chunk,
    flatten,
    meshgrid,
    movedim,
    split,
    squeeze,
    t,
    tensor_split,
    transpose,
    unbind,
    unflatten,
    unsqueeze,
)
from pyconv.ops.softmax import log_softmax, softmax
from pyconv.ops.sorting import argsort, kthvalue, median, quantile, sort, topk
from pyconv.ops.unary import (
    abs,
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atanh,
    bitwise_not,
    ceil,
    cos,
    cosh,
    deg2rad,
    erf,
    erfc,
    exp,
    exp2,
    expm1,
    floor,
    frac,
    isfinite,
    isinf,
    isnan,
    log,
    log1p,
    log2,
    log10,
    logical_not,
    logit,
    nan_to_num,
    neg,
    rad2deg,
    reciprocal,
    relu,
    round,
    rsqrt,
    sigmoid,
    sign,
    sin,
    sinh,
    sqrt,
    square,
    tan,
    tanh,
    trunc,
)
from pyconv.ops.views import detach, narrow, permute, reshape, select
from pyconv.ops.views import expand as broadcast_to
from pyconv.ops.writes import clone
from pyconv.random import (
    Generator,
    bernoulli,
    default_generator,
    get_rng_state,
    initial_seed,
    manual_seed,
    multinomial,
    normal,
    rand,
    rand_like,
    randint,
    randint_like,
    randn,
    randn_like,
    randperm,
    seed,
    set_rng_state,
)

__version__ = "0.1.0"

half, float, double, short, int, long = float16, float32, float64, int16, int32, int64
contiguous_format, channels_last, preserve_format = memory_format
subtract, multiply, divide, negative, absolute, clip = sub, mul, div, neg, abs, clamp
greater, greater_equal, less, less_equal, not_equal = gt, ge, lt, le, ne
arcsin, arccos, arctan = asin, acos, atan
ravel, swapaxes, moveaxis, concat, concatenate, argwhere = flatten, transpose, movedim, cat, cat, nonzero
numel, is_floating_point = Tensor.numel, Tensor.is_floating_point

# Imported on first use, which keeps `import pyconv` quick.
_SUBMODULES = {"accelerator", "amp", "backends", "cuda", "distributed", "hub", "keras", "metrics"}
_SUBMODULES |= {"multiprocessing", "nn", "onnx", "optim", "serialization", "utils", "vision"}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"pyconv.{name}")
    if name in ("load", "save"):
        return getattr(importlib.import_module("pyconv.serialization"), name)
    raise AttributeError(f"module 'pyconv' has no attribute {name!r}")
