import torch

from pointproof.runtime import use_reproducible_cuda


def read_settings():
    cudnn = torch.backends.cudnn
    return cudnn.allow_tf32, cudnn.conv.fp32_precision == "tf32", torch.are_deterministic_algorithms_enabled()


def test_cuda_settings_are_applied_and_restored():
    """The flags can be set without a GPU."""
    assert read_settings() == (True, True, False)
    with use_reproducible_cuda(torch.device("cuda")):
        assert read_settings() == (False, False, True)
    assert read_settings() == (True, True, False)
