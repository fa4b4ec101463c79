"""From a request to a plan: model versions, shape selection, runs and tasks. Nothing here imports torch."""
