import pytest

import pyconv


def test_two_ranks_match_one_process_and_overlap_their_sums(on_ranks):
    on_ranks("training_programs.ten_steps")


def test_ranks_may_flush_at_different_moments_and_hold_other_layouts(on_ranks):
    on_ranks("training_programs.ranks_that_plan_differently")


def test_no_sync_unused_parameters_buffers_and_two_models(on_ranks):
    on_ranks("training_programs.features")


def test_a_data_set_that_does_not_divide_evenly(on_ranks):
    on_ranks("training_programs.uneven_data", ranks=3)


@pytest.mark.parametrize("shared", [False, True], ids=["own", "shared"])
def test_cuda(on_ranks, shared):
    if pyconv.cuda.device_count() < (1 if shared else 2):
        pytest.skip("needs GPUs, or the emulation and PYCONV_EMULATE_CUDA=1")
    on_ranks("training_programs.on_gpus", shared, NCCL_SOCKET_IFNAME="lo")
