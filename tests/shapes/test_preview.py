import io

import numpy as np
import pytest
from PIL import Image

from pointproof.shapes.preview import render_preview


def render_panels(clean, adversarial):
    image = Image.open(io.BytesIO(render_preview(clean, adversarial, ("chair", "a long name " * 20))))
    assert image.format == "PNG"
    return [panel[60:470, 20:-20] for panel in np.split(np.asarray(image).astype(int), 2, axis=1)]


@pytest.mark.parametrize("count", [1, 40, 12_000])
def test_points_that_did_not_move_look_the_same(count):
    points = np.random.default_rng(0).uniform(-0.5, 0.5, (count, 3))
    before, after = render_panels(points, points)
    np.testing.assert_array_equal(before, after)
    assert (before[..., 2] > before[..., 0] + 30).any()


def test_a_point_that_moved_up_is_warm_and_at_the_top():
    clean = np.array([[0, 0, 0.5], [0, 0, -1]])
    before, after = (
        p[..., 0] > p[..., 2] + 30 for p in render_panels(clean, clean + np.diag([0, 0, 0.5])[[2, 0]])
    )
    assert not before.any()
    assert np.nonzero(after)[0].max() < 30


def test_dropped_points_are_left_out():
    points = np.random.default_rng(0).uniform(-0.5, 0.5, (100, 3))
    before, after = ((panel[..., 0] < 240).sum() for panel in render_panels(points, points[:50]))
    assert after / before == pytest.approx(0.5, abs=0.1)
