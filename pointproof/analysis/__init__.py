"""From samples to results: rates, intervals, diagnostics and the verdict. Nothing here imports torch."""
