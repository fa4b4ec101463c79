"""Executes plans: runs attacks, enforces their budgets, scores clouds and decides success."""
