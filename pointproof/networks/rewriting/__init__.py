"""Traces a user's network to a graph of ATen operators, and replaces known patterns with `pointproof.ops`."""
