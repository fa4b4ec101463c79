import numpy as np

from pointproof.shapes.datasets import read_dataset_path
from tests.sequences.factories import stack_frames
from tests.shared import SHARED, needs_shared
from tests.test_faces_example import faces


@needs_shared
def test_synthesized_sequences_move_steadily_to_their_peak(tmp_path):
    faces["synthesize_sequences"](SHARED / "data" / "ict_face_model.npz", tmp_path, 1, 4, triangles=500)
    entries = list(read_dataset_path(tmp_path))
    assert [entry.label for entry in entries] == sorted(faces["EXPRESSIONS"].keys() - {"neutral"})
    for entry in entries:
        vertices = stack_frames(entry.shape)
        distances = np.linalg.norm(vertices - vertices[0], axis=(1, 2))
        np.testing.assert_allclose(distances / distances[-1], [0, 19 / 27, 26 / 27, 1])
        assert entry.shape.has_shared_topology
