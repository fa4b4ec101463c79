"""A before-and-after picture of an attack."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from pointproof.shapes.shape import Floats, Indices, Shape
from pointproof.shapes.subdivision import split_faces
from pointproof.shapes.triangles import compute_area_vectors, normalize_rows

_PANEL_WIDTH, _HEIGHT = 480, 540
_CLOUD_SIZE, _CLOUD_TOP = 400, 68
_OVERSAMPLING = 2
_AZIMUTH, _ELEVATION = np.radians(32), np.radians(20)
_BACKGROUND_COLOR, _TEXT_COLOR, _LEGEND_COLOR, _DIVIDER_COLOR = (
    (250, 250, 252),
    (28, 35, 51),
    (105, 114, 132),
    (224, 227, 234),
)
_LIGHT_DIRECTION = np.array([-0.45, 0.7, 0.55])
_MIN_DRAWN_FACES = 10_000
_COLORMAP = np.array([(58, 110, 178), (140, 84, 178), (222, 58, 96), (250, 160, 40)])


def render_preview(
    clean: NDArray[Any],
    adversarial: NDArray[Any],
    captions: tuple[str, str],
    faces: Indices | None = None,
    is_resampled: bool = False,
) -> bytes:
    """A PNG of two z-up (N, 3) clouds on the unit sphere, the second colored by how far each point moved.

    With `faces` (F, 3) they are the vertices of two meshes. Clouds of different sizes, or whose rows do not
    correspond (`is_resampled`), are drawn in one color.
    """
    clouds = [np.nan_to_num(np.asarray(cloud, dtype=np.float64)) for cloud in (clean, adversarial)]
    has_correspondence = clouds[0].shape == clouds[1].shape and not is_resampled
    displacements = (
        np.linalg.norm(clouds[1] - clouds[0], axis=1) if has_correspondence else np.zeros(len(clouds[1]))
    )
    max_displacement = displacements.max(initial=0)
    fractions = (np.zeros(len(clouds[0])), displacements / (max_displacement or 1))

    # One framing for both panels, so that a point that did not move is drawn at the same position.
    views = [cloud @ _build_camera_matrix().T for cloud in clouds]
    all_points = np.concatenate(views)
    center, span = (all_points.min(axis=0) + all_points.max(axis=0)) / 2, np.ptp(all_points, axis=0)
    scale = np.array([span[:2].max(), span[:2].max(), span[2]]).clip(min=1e-9)
    radius = float(np.clip(125 / np.sqrt(len(clouds[0])), 1.5, 6))

    image = Image.new("RGB", (2 * _PANEL_WIDTH, _HEIGHT), _BACKGROUND_COLOR)
    draw = ImageDraw.Draw(image)
    draw.line([(_PANEL_WIDTH, 24), (_PANEL_WIDTH, _HEIGHT - 24)], fill=_DIVIDER_COLOR)
    for panel, (view, fraction, caption) in enumerate(zip(views, fractions, captions, strict=True)):
        center_x = panel * _PANEL_WIDTH + _PANEL_WIDTH // 2
        if faces is None:
            drawing = _draw_points((view - center) / scale, _map_colors(fraction), radius)
        else:
            drawing = _draw_faces((view - center) / scale[0], fraction, faces)
        image.paste(drawing, (center_x - _CLOUD_SIZE // 2, _CLOUD_TOP))
        _draw_caption(draw, caption, center_x)
    if max_displacement > 0:
        _draw_legend(draw, max_displacement)
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=2)
    return file.getvalue()


def _build_camera_matrix() -> Floats:
    """Rows: right, up and towards the viewer, who stands in front (-y), to the right and above."""
    right = np.array([np.cos(_AZIMUTH), np.sin(_AZIMUTH), 0])
    level = np.array([np.sin(_AZIMUTH), -np.cos(_AZIMUTH), 0])
    towards = np.cos(_ELEVATION) * level + [0, 0, np.sin(_ELEVATION)]
    return np.stack([right, np.cross(towards, right), towards])


def _map_colors(fractions: Floats) -> Floats:
    stops = np.linspace(0, 1, len(_COLORMAP))
    return np.stack([np.interp(fractions, stops, channel) for channel in _COLORMAP.T], axis=1)


def _draw_points(view: Floats, colors: Floats, radius: float) -> Image.Image:
    """Shaded spheres at (N, 3) camera coordinates in [-0.5, 0.5], with depth fog."""
    size, radius = _CLOUD_SIZE * _OVERSAMPLING, radius * _OVERSAMPLING
    pixel_radius = int(radius)
    row_offsets, column_offsets = np.mgrid[
        -pixel_radius : pixel_radius + 1, -pixel_radius : pixel_radius + 1
    ].reshape(2, -1)
    inside = np.hypot(row_offsets, column_offsets) <= radius
    row_offsets, column_offsets = row_offsets[inside], column_offsets[inside]
    shading = 1.15 - 0.3 * np.hypot(row_offsets / radius + 0.4, column_offsets / radius + 0.4)

    depth_order = np.argsort(view[:, 2], kind="stable")
    view, colors = view[depth_order], colors[depth_order]
    column, row = np.rint(size / 2 + view[:, :2] * (1, -1) * (size - 2 * pixel_radius - 4)).astype(int).T
    pixels = (row[:, None] + row_offsets) * size + column[:, None] + column_offsets
    nearest = np.full(size * size, -1)
    np.maximum.at(nearest, pixels.ravel(), np.arange(pixels.size))
    covered = np.flatnonzero(nearest >= 0)
    point, pixel_index = np.divmod(nearest[covered], len(shading))
    fog = 0.7 * (0.5 - view[:, 2:]).clip(0, 1) ** 1.4
    canvas = np.tile(np.array(_BACKGROUND_COLOR, dtype=np.uint8), (size * size, 1))
    canvas[covered] = (
        (colors * (1 - fog))[point] * shading[pixel_index, None] + (fog * _BACKGROUND_COLOR)[point]
    ).clip(0, 255)
    return Image.fromarray(canvas.reshape(size, size, 3)).reduce(_OVERSAMPLING)


def _draw_faces(view: Floats, fractions: Floats, faces: Indices) -> Image.Image:
    """Flat-shaded faces, far to near, of a mesh at (V, 3) camera coordinates with x and y in [-0.5, 0.5]."""
    # Sorting by depth is accurate only for small faces.
    mesh = split_faces(Shape(view, faces, {"fraction": fractions}), _MIN_DRAWN_FACES)
    triangles, size = mesh.vertices[mesh.faces], _CLOUD_SIZE * _OVERSAMPLING
    normals = normalize_rows(compute_area_vectors(triangles))
    lighting = 0.75 + 0.4 * (np.sign(normals[:, 2:]) * normals) @ _LIGHT_DIRECTION
    colors = _map_colors(mesh.channels["fraction"][mesh.faces].mean(1)) * lighting[:, None]
    corners = (size / 2 + triangles[..., :2] * (1, -1) * (size - 4)).reshape(-1, 6)
    order = np.argsort(triangles[..., 2].mean(1), kind="stable")
    image = Image.new("RGB", (size, size), _BACKGROUND_COLOR)
    draw = ImageDraw.Draw(image)
    for polygon, color in zip(
        corners[order].tolist(), colors[order].clip(0, 255).astype(int).tolist(), strict=True
    ):
        draw.polygon(polygon, tuple(color))
    return image.reduce(_OVERSAMPLING)


def _draw_caption(draw: ImageDraw.ImageDraw, caption: str, center_x: int) -> None:
    caption, font = " ".join(caption.split())[:120], ImageFont.load_default(21)
    while draw.textlength(caption, font) > _PANEL_WIDTH - 32:
        caption = caption.removesuffix("...")[:-1] + "..."
    draw.text((center_x, 34), caption, _TEXT_COLOR, font, anchor="mm")


def _draw_legend(draw: ImageDraw.ImageDraw, max_displacement: float) -> None:
    width, top, font = 180, _HEIGHT - 48, ImageFont.load_default(13)
    left = _PANEL_WIDTH + (_PANEL_WIDTH - width) // 2
    for step, color in enumerate(_map_colors(np.linspace(0, 1, width)).astype(int).tolist()):
        draw.line([(left + step, top), (left + step, top + 7)], fill=tuple(color))
    draw.text((left - 8, top + 4), "0", _LEGEND_COLOR, font, anchor="rm")
    draw.text((left + width + 8, top + 4), f"{max_displacement:.3g}", _LEGEND_COLOR, font, anchor="lm")
    draw.text(
        (left + width // 2, top + 22), "distance moved, on the unit sphere", _LEGEND_COLOR, font, anchor="mm"
    )
