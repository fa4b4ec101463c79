"""A certificate in words."""

from decimal import ROUND_DOWN, Context

from pointproof.specs.results import Certificate


def describe_certificate(certificate: Certificate) -> str:
    if certificate.abstained:
        return "none: no class has enough votes, so the model abstains"
    if certificate.kind == "changed-points":
        count = int(certificate.radius)
        return f"the label holds with up to {count:,} points added or dropped, or {count // 2:,} moved"
    radius = _format_radius(certificate.radius)
    if certificate.input_radius is None:
        change = f"rotations about the up axis of less than {radius} degrees"
    else:
        change = (
            f"perturbations with an L2 norm below {radius} of the shape's radius, or "
            f"{_format_radius(certificate.input_radius)} in the file's units"
        )
    return f"the label holds for {change} (wrong with probability at most {certificate.alpha:g})"


def _format_radius(radius: float) -> str:
    """Round down, so that the text claims no more than the certificate."""
    return f"{Context(prec=3, rounding=ROUND_DOWN).create_decimal(repr(radius)):f}"
