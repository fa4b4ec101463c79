"""The Triton back end: in the interpreter, compiled ahead of time, and on CUDA if there is a GPU."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch

from pointproof import ops
from pointproof.ops import dispatch, verification
from tests.ops import triton_workers

triton_backend = pytest.importorskip("pointproof.ops.backends.triton")

# No size is a multiple of a block size. The first has several tiles along every axis.
SIZES = {
    "tiled": {"point_count": 150, "depth": 37, "width": 133, "k": 4},
    "minimal": {"point_count": 2, "depth": 1, "width": 1, "k": 1},
    "deep": {"point_count": 20, "depth": 259, "width": 5, "k": 20},
}
# The limit of sm_86 and sm_89, the smallest among the supported GPUs.
MAX_SHARED_MEMORY_BYTES = 99 * 1024


def start_subprocess():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


@pytest.fixture(scope="module", params=["interpreter", pytest.param("cuda", marks=pytest.mark.cuda)])
def run_on_device(request):
    """A function that calls `function(*arguments, device)` where Triton kernels can run."""
    if request.param == "cuda":
        yield lambda function, *arguments: function(*arguments, "cuda")
        return
    with pytest.MonkeyPatch.context() as patch, start_subprocess() as executor:
        patch.setenv("TRITON_INTERPRET", "1")
        executor.submit(int).result()  # Starts the process while the variable is set.
        patch.undo()
        yield lambda function, *arguments: executor.submit(function, *arguments, "cpu").result()


@pytest.mark.parametrize(
    ("size", "is_reduced"), [("tiled", True), ("minimal", True), ("deep", False)], ids=list(SIZES)
)
@pytest.mark.parametrize("operator", triton_backend.__all__)
def test_operator_matches_torch(run_on_device, operator, size, is_reduced):
    run_on_device(triton_workers.check_operator, operator, SIZES[size], is_reduced)


@pytest.mark.parametrize("is_reduced", [False, True])
def test_knn_is_exact_if_all_neighbors_fall_in_one_lane(run_on_device, is_reduced):
    points = torch.full((1, 64 * 11, 3), 9.0)
    points[0, ::64] = torch.arange(11.0)[:, None] / 8
    indices = run_on_device(triton_workers.call_operator, "find_knn", (points[:, :1], points, 10), is_reduced)
    assert indices.flatten().tolist() == list(range(0, 640, 64))


def test_farthest_point_sampling_of_a_cloud_that_exceeds_the_registers(run_on_device):
    points = torch.randint(-30, 30, (2, 9000, 3), generator=torch.Generator().manual_seed(0)).float()
    arguments = points, 12, torch.tensor([0, 8999])
    indices = run_on_device(triton_workers.call_operator, "sample_farthest_points", arguments, False)
    with ops.use_backend("torch"):
        assert torch.equal(indices, ops.sample_farthest_points(*arguments))


@pytest.mark.parametrize("value", [torch.nan, torch.inf, 1e30])
def test_non_finite_distances_give_valid_indices(run_on_device, value):
    points = torch.randn(2, 10, 3)
    points[0], points[1, ::3] = value, value
    for operator, arguments in [
        ("find_knn", (points, points, 5)),
        ("sample_farthest_points", (points, 5, torch.zeros(2, dtype=torch.int64))),
        ("query_ball", (points, points, 2.0, 8)),
    ]:
        indices = run_on_device(triton_workers.call_operator, operator, arguments, True)
        assert 0 <= indices.min() <= indices.max() < 10


def test_fixed_point_scatter_is_accurate_at_any_scale_and_propagates_nan(run_on_device):
    scales = torch.tensor([1e-30, 1, 1e30, 0, torch.nan])[:, None, None]
    grad = scales * torch.rand(5, 3000, 1, generator=torch.Generator().manual_seed(0))
    sums = run_on_device(triton_workers.scatter_to_one_point, grad)
    torch.testing.assert_close(sums, grad.double().sum(1, True).float(), rtol=1e-6, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    "name", ["pointnet-faces", "dgcnn-faces", "pointnet2-modelnet40", "pointconv-modelnet40"]
)
def test_fused_network_matches_reference_without_scattering_or_synchronizing(run_on_device, name):
    actual_results, expected_results, operator_names = run_on_device(triton_workers.run_network, name)
    # The interpreter rounds only some operands. On a GPU, TF32 also changes the argmax of near ties.
    tolerances = (0.05, 0.3) if actual_results[0].is_cuda else (1e-3, 1e-2)
    for actual, expected, tolerance in zip(actual_results, expected_results, tolerances, strict=True):
        assert (actual - expected).norm() < tolerance * expected.norm()
    forbidden = re.compile(r"scatter|index_add|index_put|embedding|sort|nonzero|_local_scalar")
    assert "aten::addmm" in operator_names
    assert not list(filter(forbidden.search, operator_names))


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles(capability):
    with start_subprocess() as executor:
        shared_memory, kernel_names = executor.submit(triton_workers.compile_kernels, capability).result()
    assert shared_memory.keys() == kernel_names
    assert max(shared_memory.values()) <= MAX_SHARED_MEMORY_BYTES


def test_operator_that_fails_its_check_is_logged_and_replaced_by_torch(monkeypatch, caplog):
    def gather_min(values, indices):
        return ops.backends.torch.gather_points(values, indices).amin(2)

    monkeypatch.setattr(dispatch, "_triton_implementations", {})
    monkeypatch.setattr(dispatch, "_import_implementation", lambda backend, operator: gather_min)
    values, indices = torch.tensor([[[1.0], [2.0]]]), torch.tensor([[[0, 1]]])
    with ops.use_backend("triton"), torch.inference_mode():
        assert [ops.gather_max(values, indices).item() for _ in range(2)] == [2, 2]
    (record,) = caplog.records
    assert "gather_max failed its check" in record.getMessage()
    assert "L2 error of the output" in record.getMessage()


@pytest.mark.cuda
@pytest.mark.parametrize("is_reduced", [False, True])
@pytest.mark.parametrize("operator", triton_backend.__all__)
def test_operator_passes_its_check_and_is_deterministic(operator, is_reduced):
    with ops.use_reduced_precision(is_reduced):
        assert dispatch.find_implementation(operator, torch.ones(1, device="cuda"))
        for function, inputs in verification.build_probes(1000, 64, 128, 20, seed=2)[operator]:
            inputs = verification.convert_inputs(inputs, torch.device("cuda"))
            first, second = (verification.compute_output_and_gradients(function, inputs) for _ in range(2))
            assert all(map(torch.equal, first, second))
