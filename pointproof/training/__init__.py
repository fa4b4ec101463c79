"""Trains the zoo's architectures on a labeled data set."""
