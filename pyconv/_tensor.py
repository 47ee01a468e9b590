"""`Tensor`: the functions of `pyconv.ops` as methods."""

from __future__ import annotations

from pyconv import linalg, random
from pyconv._tensor_core import TensorCore
from pyconv.ops import (
    arithmetic,
    contractions,
    counting,
    creation,
    diagonals,
    indexing,
    joining,
    reductions,
    selection,
    shapes,
    sorting,
    unary,
    views,
)
from pyconv.ops import matmul as products
from pyconv.ops import softmax as softmaxes
from pyconv.ops.arithmetic import equality, operator, reflected
from pyconv.ops.base import TensorBase
from pyconv.ops.forms import in_place, in_place_view


class Tensor(TensorCore):
    """An array of numbers on a device, with PyTorch's methods. `Tensor(data)` makes one of float32."""

    __slots__ = ()
    __hash__ = TensorCore.__hash__

    reshape = views.reshape
    permute = views.permute
    narrow = views.narrow
    select = views.select
    broadcast_to = expand = views.expand
    view = views.view
    unfold = views.unfold

    flatten = ravel = shapes.flatten
    unflatten = shapes.unflatten
    squeeze = shapes.squeeze
    unsqueeze = shapes.unsqueeze
    transpose = swapaxes = shapes.transpose
    t = shapes.t
    movedim = moveaxis = shapes.movedim
    split = shapes.split
    chunk = shapes.chunk
    tensor_split = shapes.tensor_split
    unbind = shapes.unbind
    view_as = shapes.view_as
    reshape_as = shapes.reshape_as
    expand_as = shapes.expand_as
    squeeze_ = in_place_view(shapes.squeeze)
    unsqueeze_ = in_place_view(shapes.unsqueeze)
    transpose_ = in_place_view(shapes.transpose)
    t_ = in_place_view(shapes.t)
    T = property(shapes.reversed_dims)
    mT = property(shapes.matrix_transpose)

    tile = joining.tile
    repeat_interleave = joining.repeat_interleave
    flip = joining.flip
    fliplr = joining.fliplr
    flipud = __reversed__ = joining.flipud
    rot90 = joining.rot90
    roll = joining.roll
    repeat = joining.repeat

    diagonal = diagonals.diagonal
    diag = diagonals.diag
    diag_embed = diagonals.diag_embed
    trace = diagonals.trace
    tril = diagonals.tril
    triu = diagonals.triu
    fill_diagonal_ = diagonals.fill_diagonal_
    tril_ = in_place(diagonals.tril)
    triu_ = in_place(diagonals.triu)

    new_zeros = creation.new_zeros
    new_ones = creation.new_ones
    new_empty = creation.new_empty
    new_full = creation.new_full
    new_tensor = creation.new_tensor
    fill_ = creation.fill_
    zero_ = creation.zero_

    bernoulli = random.bernoulli
    multinomial = random.multinomial
    uniform_ = random.uniform_
    normal_ = random.normal_
    exponential_ = random.exponential_
    bernoulli_ = random.bernoulli_
    random_ = random.random_

    add = arithmetic.add
    sub = subtract = arithmetic.sub
    mul = multiply = arithmetic.mul
    div = divide = arithmetic.div
    true_divide = arithmetic.true_divide
    floor_divide = arithmetic.floor_divide
    remainder = arithmetic.remainder
    fmod = arithmetic.fmod
    pow = arithmetic.pow
    addcmul = arithmetic.addcmul
    addcdiv = arithmetic.addcdiv
    lerp = arithmetic.lerp
    maximum = arithmetic.maximum
    minimum = arithmetic.minimum
    clamp = clip = arithmetic.clamp
    clamp_min = arithmetic.clamp_min
    clamp_max = arithmetic.clamp_max
    masked_fill = arithmetic.masked_fill
    atan2 = arithmetic.atan2
    hypot = arithmetic.hypot
    logaddexp = arithmetic.logaddexp
    xlogy = arithmetic.xlogy
    copysign = arithmetic.copysign
    isclose = arithmetic.isclose
    eq = arithmetic.eq
    ne = not_equal = arithmetic.ne
    lt = less = arithmetic.lt
    le = less_equal = arithmetic.le
    gt = greater = arithmetic.gt
    ge = greater_equal = arithmetic.ge
    logical_and = arithmetic.logical_and
    logical_or = arithmetic.logical_or
    logical_xor = arithmetic.logical_xor
    bitwise_and = arithmetic.bitwise_and
    bitwise_or = arithmetic.bitwise_or
    bitwise_xor = arithmetic.bitwise_xor
    bitwise_left_shift = arithmetic.bitwise_left_shift
    bitwise_right_shift = arithmetic.bitwise_right_shift
    where = arithmetic.where_method
    add_ = __iadd__ = in_place(arithmetic.add)
    sub_ = __isub__ = in_place(arithmetic.sub)
    mul_ = __imul__ = in_place(arithmetic.mul)
    div_ = __itruediv__ = in_place(arithmetic.div)
    true_divide_ = in_place(arithmetic.true_divide)
    floor_divide_ = __ifloordiv__ = in_place(arithmetic.floor_divide)
    remainder_ = __imod__ = in_place(arithmetic.remainder)
    fmod_ = in_place(arithmetic.fmod)
    pow_ = __ipow__ = in_place(arithmetic.pow)
    addcmul_ = in_place(arithmetic.addcmul)
    addcdiv_ = in_place(arithmetic.addcdiv)
    lerp_ = in_place(arithmetic.lerp)
    clamp_ = clip_ = in_place(arithmetic.clamp)
    clamp_min_ = in_place(arithmetic.clamp_min)
    clamp_max_ = in_place(arithmetic.clamp_max)
    masked_fill_ = in_place(arithmetic.masked_fill)
    eq_ = in_place(arithmetic.eq)
    ne_ = in_place(arithmetic.ne)
    lt_ = in_place(arithmetic.lt)
    le_ = in_place(arithmetic.le)
    gt_ = in_place(arithmetic.gt)
    ge_ = in_place(arithmetic.ge)
    logical_and_ = in_place(arithmetic.logical_and)
    logical_or_ = in_place(arithmetic.logical_or)
    logical_xor_ = in_place(arithmetic.logical_xor)
    bitwise_and_ = __iand__ = in_place(arithmetic.bitwise_and)
    bitwise_or_ = __ior__ = in_place(arithmetic.bitwise_or)
    bitwise_xor_ = __ixor__ = in_place(arithmetic.bitwise_xor)
    bitwise_left_shift_ = __ilshift__ = in_place(arithmetic.bitwise_left_shift)
    bitwise_right_shift_ = __irshift__ = in_place(arithmetic.bitwise_right_shift)

    neg = negative = unary.neg
    abs = absolute = unary.abs
    sign = unary.sign
    square = unary.square
    sqrt = unary.sqrt
    rsqrt = unary.rsqrt
    reciprocal = unary.reciprocal
    exp = unary.exp
    exp2 = unary.exp2
    expm1 = unary.expm1
    log = unary.log
    log2 = unary.log2
    log10 = unary.log10
    log1p = unary.log1p
    sin = unary.sin
    cos = unary.cos
    tan = unary.tan
    asin = arcsin = unary.asin
    acos = arccos = unary.acos
    atan = arctan = unary.atan
    sinh = unary.sinh
    cosh = unary.cosh
    tanh = unary.tanh
    asinh = unary.asinh
    acosh = unary.acosh
    atanh = unary.atanh
    erf = unary.erf
    erfc = unary.erfc
    erfinv = unary.erfinv
    sigmoid = unary.sigmoid
    logit = unary.logit
    relu = unary.relu
    floor = unary.floor
    ceil = unary.ceil
    round = unary.round
    trunc = unary.trunc
    frac = unary.frac
    rad2deg = unary.rad2deg
    deg2rad = unary.deg2rad
    isnan = unary.isnan
    isinf = unary.isinf
    isfinite = unary.isfinite
    nan_to_num = unary.nan_to_num
    logical_not = unary.logical_not
    bitwise_not = unary.bitwise_not
    neg_ = in_place(unary.neg)
    abs_ = in_place(unary.abs)
    sign_ = in_place(unary.sign)
    square_ = in_place(unary.square)
    sqrt_ = in_place(unary.sqrt)
    rsqrt_ = in_place(unary.rsqrt)
    reciprocal_ = in_place(unary.reciprocal)
    exp_ = in_place(unary.exp)
    expm1_ = in_place(unary.expm1)
    log_ = in_place(unary.log)
    log2_ = in_place(unary.log2)
    log10_ = in_place(unary.log10)
    log1p_ = in_place(unary.log1p)
    sin_ = in_place(unary.sin)
    cos_ = in_place(unary.cos)
    tan_ = in_place(unary.tan)
    tanh_ = in_place(unary.tanh)
    erf_ = in_place(unary.erf)
    erfinv_ = in_place(unary.erfinv)
    sigmoid_ = in_place(unary.sigmoid)
    relu_ = in_place(unary.relu)
    floor_ = in_place(unary.floor)
    ceil_ = in_place(unary.ceil)
    round_ = in_place(unary.round)
    trunc_ = in_place(unary.trunc)
    nan_to_num_ = in_place(unary.nan_to_num)
    logical_not_ = in_place(unary.logical_not)
    bitwise_not_ = in_place(unary.bitwise_not)

    sum = reductions.sum
    mean = reductions.mean
    prod = reductions.prod
    nansum = reductions.nansum
    nanmean = reductions.nanmean
    max = reductions.max
    min = reductions.min
    amax = reductions.amax
    amin = reductions.amin
    aminmax = reductions.aminmax
    argmax = reductions.argmax
    argmin = reductions.argmin
    any = reductions.any
    all = reductions.all
    count_nonzero = reductions.count_nonzero
    equal = reductions.equal
    allclose = reductions.allclose
    var = reductions.var
    std = reductions.std
    norm = reductions.norm
    dist = reductions.dist
    logsumexp = reductions.logsumexp
    cumsum = reductions.cumsum
    cumprod = reductions.cumprod
    diff = reductions.diff
    renorm = reductions.renorm
    renorm_ = in_place(reductions.renorm)
    cumsum_ = in_place(reductions.cumsum)

    softmax = softmaxes.softmax
    log_softmax = softmaxes.log_softmax

    sort = sorting.sort
    argsort = sorting.argsort
    topk = sorting.topk
    kthvalue = sorting.kthvalue
    median = sorting.median
    mode = sorting.mode
    cummax = sorting.cummax
    cummin = sorting.cummin
    quantile = sorting.quantile

    unique = counting.unique
    bincount = counting.bincount
    histc = counting.histc

    nonzero = argwhere = indexing.nonzero
    index_put = indexing.index_put
    index_put_ = indexing.index_put_

    gather = selection.gather
    take = selection.take
    take_along_dim = selection.take_along_dim
    scatter = selection.scatter
    scatter_add = selection.scatter_add
    index_select = selection.index_select
    index_add = selection.index_add
    index_copy = selection.index_copy
    index_fill = selection.index_fill
    masked_select = selection.masked_select
    masked_scatter = selection.masked_scatter
    scatter_ = in_place(selection.scatter)
    scatter_add_ = in_place(selection.scatter_add)
    index_add_ = in_place(selection.index_add)
    index_copy_ = in_place(selection.index_copy)
    index_fill_ = in_place(selection.index_fill)
    masked_scatter_ = in_place(selection.masked_scatter)

    matmul = __matmul__ = products.matmul
    mm = products.mm
    bmm = products.bmm
    mv = products.mv
    dot = products.dot

    addmm = contractions.addmm
    baddbmm = contractions.baddbmm
    outer = contractions.outer
    corrcoef = contractions.corrcoef
    cov = contractions.cov
    addmm_ = in_place(contractions.addmm)

    inverse = linalg.inv
    pinverse = linalg.pinv
    det = linalg.det
    logdet = linalg.logdet

    __add__ = operator("add")
    __radd__ = reflected("add")
    __sub__ = operator("sub")
    __rsub__ = reflected("sub")
    __mul__ = operator("mul")
    __rmul__ = reflected("mul")
    __truediv__ = operator("div")
    __rtruediv__ = reflected("div")
    __floordiv__ = operator("floor_div")
    __rfloordiv__ = reflected("floor_div")
    __mod__ = operator("remainder")
    __rmod__ = reflected("remainder")
    __and__ = operator("bitwise_and")
    __rand__ = reflected("bitwise_and")
    __or__ = operator("bitwise_or")
    __ror__ = reflected("bitwise_or")
    __xor__ = operator("bitwise_xor")
    __rxor__ = reflected("bitwise_xor")
    __lshift__ = operator("shift_left")
    __rlshift__ = reflected("shift_left")
    __rshift__ = operator("shift_right")
    __rrshift__ = reflected("shift_right")
    __pow__ = arithmetic.pow
    __rpow__ = reflected("pow")
    __lt__ = operator("lt")
    __le__ = operator("le")
    __gt__ = operator("gt")
    __ge__ = operator("ge")
    __eq__ = equality("eq")
    __ne__ = equality("ne")
    __neg__ = unary.neg
    __pos__ = unary.positive
    __abs__ = unary.abs
    __invert__ = unary.bitwise_not
    __getitem__ = indexing.getitem
    __setitem__ = indexing.setitem
    __contains__ = indexing.contains


TensorBase._concrete = Tensor
