"""The zoo: a directory for each model, with its card, weights and recipe."""
