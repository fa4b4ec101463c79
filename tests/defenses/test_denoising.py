"""Only DUP-Net is tested: the zoo's occupancy networks do not denoise, as docs/training.md shows."""

from benchmarks.denoising import make_mesh_surface, measure_distances
from pointproof.specs.defenses import DUPNet
from tests.factories import make_table_mesh


def test_dup_net_moves_noisy_points_closer_to_their_mesh(chair):
    surfaces = [make_mesh_surface(chair), make_mesh_surface(make_table_mesh())]
    pairs = zip(measure_distances(surfaces, DUPNet()), measure_distances(surfaces, None), strict=True)
    assert all(defended < 0.9 * noisy for defended, noisy in pairs)
