"""Runs the cases of fault_cases.py: each on one session, and all with one cache folder."""

import pytest

from fault_cases import CASES, make_model, same_graph_weights_a, same_graph_weights_b, stored
from support import assert_same, open_session


def check_case(case, device, tolerances=(1e-4, 1e-5), **options):
    session = open_session(make_model(case), device, **options)
    for inputs, expected in case.runs:
        outputs = session.run(list(expected), stored(inputs))
        assert_same(outputs, list(stored(expected).values()), *tolerances)


@pytest.mark.parametrize("make", CASES)
def test_fp32(make, device):
    check_case(make(), device)


@pytest.mark.parametrize("make", CASES)
def test_unfused(make):
    check_case(make(), "cpu", fusion="off")


@pytest.mark.parametrize("make", [make for make in CASES if make.__name__.endswith("_fp16")])
def test_fp16(make, device):
    check_case(make(), device, (1e-2, 1e-2), precision="fp16")


def test_twins_share_a_cache(device, tmp_path):
    for make in (same_graph_weights_a, same_graph_weights_b):
        check_case(make(), device, cache_dir=tmp_path)
