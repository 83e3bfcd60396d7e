"""The limit of docs/security.md that takes gigabytes to reach."""

from limits import chain, loop, outcome, stated


def test_unrolled_loops_stop_at_the_stated_operations(tmp_path):
    limit = stated("Operations")
    endless = loop(2**63 - 1, chain("Sin", 1000))
    assert f"over {limit} operations" in outcome(endless, tmp_path, cap=4 << 30)
