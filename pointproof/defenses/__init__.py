"""Defenses: each maps a cloud to a cloud, in a way that gradients can pass through."""
