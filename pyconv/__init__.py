"""PyTorch's API for training convolutional networks, fused on its own SIMD and CUDA kernels."""

import importlib
from math import e, inf, nan, pi
from typing import TYPE_CHECKING, Any

from _pyconv import OutOfMemoryError, get_num_threads

from pyconv import autograd, fusion, linalg, random
from pyconv._defaults import get_default_device, set_default_device, set_default_dtype
from pyconv._switches import compile, use_deterministic_algorithms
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
from pyconv.dtypes import default as get_default_dtype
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
from pyconv.ops.contractions import addmm, baddbmm, cdist, corrcoef, cov, einsum, outer, tensordot
from pyconv.ops.conv import conv2d, conv_transpose2d
from pyconv.ops.convert import as_tensor, from_dlpack, from_numpy, layout, memory_format, tensor
from pyconv.ops.counting import bincount, bucketize, histc, isin, searchsorted, unique
from pyconv.ops.creation import (
    arange,
    empty,
    empty_like,
    eye,
    frombuffer,
    full,
    full_like,
    linspace,
    logspace,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from pyconv.ops.diagonals import diag, diag_embed, diagonal, trace, tril, tril_indices, triu, triu_indices
from pyconv.ops.foreach import for_each as _for_each
from pyconv.ops.indexing import index_put, nonzero, unravel_index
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
from pyconv.ops.printing import set_printoptions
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
    renorm,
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
from pyconv.ops.sorting import argsort, cummax, cummin, kthvalue, median, mode, quantile, sort, topk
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
    erfinv,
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
strided = layout.strided
subtract, multiply, divide, negative, absolute, clip = sub, mul, div, neg, abs, clamp
greater, greater_equal, less, less_equal, not_equal = gt, ge, lt, le, ne
arcsin, arccos, arctan = asin, acos, atan
ravel, swapaxes, moveaxis, concat, concatenate, argwhere = flatten, transpose, movedim, cat, cat, nonzero
numel, is_floating_point, relu_, sigmoid_ = Tensor.numel, Tensor.is_floating_point, Tensor.relu_, Tensor.sigmoid_

__all__ = [
    "BoolTensor", "ByteTensor", "DoubleTensor", "FloatTensor", "Generator", "HalfTensor", "IntTensor", "LongTensor",
    "OutOfMemoryError", "Size", "Tensor", "abs", "absolute", "acos", "acosh", "add", "addcdiv", "addcmul", "addmm",
    "all", "allclose", "amax", "amin", "aminmax", "any", "arange", "arccos", "arcsin", "arctan", "argmax", "argmin",
    "argsort", "argwhere", "as_tensor", "asin", "asinh", "atan", "atan2", "atanh", "atleast_1d", "atleast_2d",
    "autocast", "autograd", "baddbmm", "bernoulli", "bfloat16", "bincount", "bitwise_and", "bitwise_left_shift",
    "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "bmm", "bool", "broadcast_shapes",
    "broadcast_tensors", "broadcast_to", "bucketize", "cat", "cdist", "ceil", "channels_last", "chunk", "clamp",
    "clamp_max", "clamp_min", "clip", "clone", "column_stack", "compile", "concat", "concatenate", "contiguous_format",
    "conv2d", "conv_transpose2d", "copysign", "corrcoef", "cos", "cosh", "count_nonzero", "cov", "cummax", "cummin",
    "cumprod", "cumsum", "default_generator", "deg2rad", "det", "detach", "device", "diag", "diag_embed", "diagonal",
    "diff", "dist", "div", "divide", "dot", "double", "dtype", "e", "einsum", "empty", "empty_like", "enable_grad",
    "eq", "equal", "erf", "erfc", "erfinv", "exp", "exp2", "explain", "expm1", "eye", "finfo", "flatten", "flip",
    "fliplr", "flipud", "float", "float16", "float32", "float64", "floor", "floor_divide", "fmod", "frac",
    "from_dlpack", "from_numpy", "frombuffer", "full", "full_like", "fusion", "gather", "ge", "get_default_device",
    "get_default_dtype", "get_float32_matmul_precision", "get_num_threads", "get_rng_state", "greater", "greater_equal",
    "gt", "half", "histc", "hstack", "hypot", "iinfo", "index_add", "index_copy", "index_fill", "index_put",
    "index_select", "inf", "inference_mode", "initial_seed", "int", "int16", "int32", "int64", "int8", "inverse",
    "is_autocast_enabled", "is_floating_point", "is_grad_enabled", "is_tensor", "isclose", "isfinite", "isin", "isinf",
    "isnan", "kthvalue", "layout", "le", "lerp", "less", "less_equal", "linalg", "linspace", "log", "log10", "log1p",
    "log2", "log_softmax", "logaddexp", "logdet", "logical_and", "logical_not", "logical_or", "logical_xor", "logit",
    "logspace", "logsumexp", "long", "lt", "manual_seed", "masked_fill", "masked_scatter", "masked_select", "matmul",
    "max", "maximum", "mean", "median", "memory_format", "meshgrid", "min", "minimum", "mm", "mode", "moveaxis",
    "movedim", "mul", "multinomial", "multiply", "mv", "nan", "nan_to_num", "nanmean", "nansum", "narrow", "ne", "neg",
    "negative", "no_grad", "nonzero", "norm", "normal", "not_equal", "numel", "ones", "ones_like", "outer", "permute",
    "pi", "pinverse", "pow", "preserve_format", "prod", "promote_types", "quantile", "rad2deg", "rand", "rand_like",
    "randint", "randint_like", "randn", "randn_like", "random", "randperm", "ravel", "reciprocal", "relu", "relu_",
    "remainder", "renorm", "repeat_interleave", "reshape", "result_type", "roll", "rot90", "round", "rsqrt", "rsub",
    "scatter", "scatter_add", "searchsorted", "seed", "select", "set_default_device", "set_default_dtype",
    "set_float32_matmul_precision", "set_grad_enabled", "set_num_threads", "set_printoptions", "set_rng_state", "short",
    "sigmoid", "sigmoid_", "sign", "sin", "sinh", "softmax", "sort", "split", "sqrt", "square", "squeeze", "stack",
    "std", "std_mean", "strided", "sub", "subtract", "sum", "swapaxes", "t", "take", "take_along_dim", "tan", "tanh",
    "tensor", "tensor_split", "tensordot", "tile", "topk", "trace", "transpose", "tril", "tril_indices", "triu",
    "triu_indices", "true_divide", "trunc", "uint8", "unbind", "unflatten", "unique", "unravel_index", "unsqueeze",
    "use_deterministic_algorithms", "var", "var_mean", "vstack", "where", "xlogy", "zeros", "zeros_like",
]  # fmt: skip

# Imported on first use, which keeps `import pyconv` quick.
_SUBMODULES = {"accelerator", "amp", "backends", "cuda", "distributed", "hub", "keras", "metrics"}
_SUBMODULES |= {"multiprocessing", "nn", "onnx", "optim", "serialization", "utils", "vision"}


def _load_on_first_use(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"pyconv.{name}")
    if name in ("load", "save"):
        return getattr(importlib.import_module("pyconv.serialization"), name)
    if name in ("cosine_similarity", "pairwise_distance"):
        return getattr(importlib.import_module("pyconv.nn.functional"), name)
    if name.startswith("_foreach_") and hasattr(Tensor, name.removeprefix("_foreach_")):
        return _for_each(getattr(Tensor, name.removeprefix("_foreach_")))
    raise AttributeError(f"module 'pyconv' has no attribute {name!r}")


if TYPE_CHECKING:
    from pyconv import accelerator as accelerator
    from pyconv import amp as amp
    from pyconv import backends as backends
    from pyconv import cuda as cuda
    from pyconv import distributed as distributed
    from pyconv import engine as engine
    from pyconv import hub as hub
    from pyconv import keras as keras
    from pyconv import metrics as metrics
    from pyconv import multiprocessing as multiprocessing
    from pyconv import nn as nn
    from pyconv import onnx as onnx
    from pyconv import optim as optim
    from pyconv import serialization as serialization
    from pyconv import utils as utils
    from pyconv import vision as vision
    from pyconv.nn.functional import cosine_similarity as cosine_similarity
    from pyconv.nn.functional import pairwise_distance as pairwise_distance
    from pyconv.serialization import load as load
    from pyconv.serialization import save as save
else:
    __getattr__ = _load_on_first_use  # hidden from type checkers, which would then accept any name
