"""Attacks and audits in this process, through the same evaluator as the service."""
