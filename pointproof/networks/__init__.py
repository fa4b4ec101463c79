"""Reference networks, their fused forms, and the import of users' models."""
