"""Frozen Pydantic specs: they drive validation, OpenAPI, the docs and provenance. No torch."""
