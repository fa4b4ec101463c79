"""Implementations of the operators. `pointproof.ops.dispatch` selects one for each call."""
