"""Rewrites of a step's graph. Each keeps the values, and gives kernels more to do for each pass over memory."""

from pyconv.engine import planner
from pyconv.fusion.batch_norm import fuse_batch_norm
from pyconv.fusion.copies import merge_copies
from pyconv.fusion.epilogue import fold_batch_norm, fuse_epilogues
from pyconv.fusion.expansion import merge_expansions
from pyconv.fusion.loss import fuse_loss
from pyconv.fusion.pointwise import fuse_pointwise, fuse_squares
from pyconv.fusion.slices import fuse_slice_gradients
from pyconv.fusion.sums import merge_sums

planner.passes[:] = [fold_batch_norm, fuse_batch_norm, fuse_epilogues, fuse_loss, fuse_squares]
planner.passes.extend([fuse_slice_gradients, fuse_pointwise])
planner.step_passes.setdefault("cpu", []).extend([merge_sums, merge_expansions, merge_copies])
