"""Measurements of Pointproof: `benchmarks.speed` and `benchmarks.papers`."""
