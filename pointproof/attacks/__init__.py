"""Attacks, one module each, around one loop. They propose perturbations; the evaluator decides success."""
