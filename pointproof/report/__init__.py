"""Rendering results as pictures, an HTML report and export files. Nothing here imports torch."""
