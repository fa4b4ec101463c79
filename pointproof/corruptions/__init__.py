"""Seeded corruptions, after ModelNet-C (Ren et al., 2022) and ModelNet40-C (Sun et al., 2022).

A generator takes (`CleanCloud`, size, NumPy generator) and returns a table like the clean cloud's.
They use NumPy only, so a process without torch regenerates the very cloud that a worker scored.
"""
