"""Real data and known answers, which live outside the repository."""

import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("POINTPROOF_TEST_DATA", Path(__file__).parents[2] / "shared"))

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason=f"no reference data in {SHARED}")
