"""Rendering a sample's clean and adversarial shapes side by side."""

from pointproof.planning.preprocessing import UnitSphereTransform
from pointproof.report.meshes import decimate_deformed
from pointproof.shapes.deformed import is_deformed
from pointproof.shapes.preview import render_preview
from pointproof.specs.records import EvaluatedSample
from pointproof.specs.results import Sample

_MAX_TRIANGLES = 80_000


def render_sample_preview(evaluated: EvaluatedSample) -> bytes:
    """Return a PNG, captioned with the attacked model's prediction for each shape."""
    sample, clean, adversarial = evaluated.sample, evaluated.clean, evaluated.adversarial
    assert clean is not None
    assert adversarial is not None
    assert sample.input is not None
    transform, captions = UnitSphereTransform.fit(clean.vertices, sample.input.up), _build_captions(sample)
    if is_deformed(adversarial):
        before, after, faces = decimate_deformed(adversarial, transform, _MAX_TRIANGLES)
        return render_preview(before, after, captions, faces)
    before, after = (transform.to_unit_sphere(cloud.vertices) for cloud in (clean, adversarial))
    return render_preview(before, after, captions, is_resampled=sample.is_resampled)


def _build_captions(sample: Sample) -> tuple[str, str]:
    title = "Adversarial" if sample.distances else "Corrupted"  # a corrupted cloud is not measured
    if not sample.evaluations:
        return "Clean", title
    before, after = sample.source_evaluation.clean, sample.source_evaluation.adversarial
    if after and (rate := sample.source_evaluation.resampled):
        title = f"Adversarial: {after.label} ({rate.count} of {rate.of} samples fooled)"
    elif after:
        title = f"{title}: {after.label} ({after.confidence:.0%})"
    return f"Clean: {before.label} ({before.confidence:.0%})", title
