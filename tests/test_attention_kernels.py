"""Each tactic for attention of many queries, against numpy.

Operands are exact in 16 bits and results stay float32, so the only error is that of rounding the
weights, which is half a unit in their last place.
"""

import pytest

import environment
from attention_cases import Packed
from kv_caches import Step
from support import relative_error, run

TACTICS = [f"attention_mma_{tile}" for tile in ("64x64", "128x64")]
TACTICS += [
    f"attention_wgmma_{tile}" for tile in ("64x64", "64x112", "64x128", "128x64", "128x128")
]
HALF_UNITS = {"fp16": 2**-11, "bf16": 2**-8, "model": 2**-11}


CASES = {
    "ragged": Packed(197, 64, batch=1),
    "windows": Packed(64, 30, biased=True),
    "causal": Packed(150, 40, batch=1, biased=True, causal=True),
    "cache": Step((0, 83), new=70, capacity=160, heads=4, window=50, softcap=8.0, kind="fp16"),
    "even": Packed(128, 64, heads=3, biased=True),
    "long": Packed(1111, 128, batch=1),
    "long-causal": Packed(1024, 96, batch=1, causal=True),
    "long-cache": Step((5, 300), new=700, capacity=1024, size=128, rotary=96, kind="fp16"),
    "small-heads": Packed(300, 16),
    "large-heads": Packed(300, 256, batch=1, heads=1, causal=True),
}
ON_STAND_IN = [
    ("attention_mma_64x64", "ragged"),
    ("attention_mma_64x64", "windows"),
    ("attention_mma_64x64", "causal"),
    ("attention_mma_128x64", "cache"),
]


def check(case, device, precision="fp16", **options):
    feeds = case.feeds()
    actual = run(case.model(), feeds, device, precision=precision, **options)[0]
    # A cache's model also rounds its rotated queries and keys, and its result.
    roundings = 2 if isinstance(case, Step) else 1
    assert relative_error(actual, case.expected(feeds)[0]) < roundings * HALF_UNITS[precision]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("tactic", TACTICS)
def test_tactic(gpu, monkeypatch, tactic, case):
    if environment.GPU == "stand-in" and (tactic, case) not in ON_STAND_IN:
        pytest.skip("the stand-in runs a sample")
    monkeypatch.setenv("BRAZEN_TACTIC", tactic)
    check(CASES[case], gpu)


@pytest.mark.parametrize("case", ["ragged", "windows", "long-causal", "large-heads"])
@pytest.mark.parametrize(
    ("kernels", "precision"), [("best", "bf16"), ("rtx", "bf16"), ("rtx20", "fp16")]
)
def test_family(gpu, kernels, precision, case):
    if environment.GPU == "stand-in" and (kernels, case) != ("rtx", "windows"):
        pytest.skip("the stand-in runs a sample")
    check(CASES[case], gpu, precision, kernels=kernels)


@pytest.mark.parametrize("case", [name for name in CASES if isinstance(CASES[name], Packed)])
@pytest.mark.parametrize("tile", ["64x64", "128x64"])
def test_tf32(gpu, monkeypatch, tile, case):
    if environment.GPU == "stand-in" and (tile, case) != ("64x64", "causal"):
        pytest.skip("the stand-in runs a sample")
    monkeypatch.setenv("BRAZEN_TACTIC", f"attention_mma_{tile}")
    check(CASES[case], gpu, "model", kernels="rtx")
