"""Replacements for the compiled CUDA extensions that research networks import, built on `pointproof.ops`."""
