import subprocess
import sys

SCRIPT = """
import numpy as np, torch
from pointproof.evaluation.distances import compute_distances
from pointproof.ops.spectrum import compute_spectral_basis
from pointproof.runtime import configure_process

configure_process()
points = np.zeros((40, 3))
points[:5, 0] = 1
assert compute_spectral_basis(torch.from_numpy(points), 4).isfinite().all()
print(compute_distances(points, points + [0, 0.5, 0], None).chamfer)
"""


def test_many_coordinates_of_zero_do_not_crash_a_process_that_flushes_denormals():
    assert float(subprocess.check_output([sys.executable, "-c", SCRIPT])) == 0.5
