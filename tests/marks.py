"""Reasons to skip that several files share."""

import os

import pytest

from environment import GPU

_WANTS_EXPORTS = bool(os.environ.get("BRAZEN_EXPORTS"))

needs_stand_in = pytest.mark.skipif(GPU != "stand-in", reason="it needs the stand-in")
needs_transformers = pytest.mark.skipif(
    not _WANTS_EXPORTS, reason="it needs torch and transformers; run `make test-exports`"
)
exports_slowly = pytest.mark.skipif(
    GPU != "real" and not _WANTS_EXPORTS,
    reason="exporting is slow; run `make test-gpu`, or set BRAZEN_EXPORTS",
)
