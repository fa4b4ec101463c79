"""How fast Pointproof is, as ratios from one run."""
