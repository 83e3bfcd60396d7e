"""GroupQueryAttention over a cache that is filled in part, and appended to in place."""

import numpy as np
import pytest

import brazen
from brazen import OrtValue
from cpu_levels import WIDTHS, fixture_over
from kv_caches import Step
from marks import needs_stand_in
from support import assert_same, compare, open_session, run

level = fixture_over(WIDTHS)

TOLERANCES = {"fp32": 2e-5, "fp16": 4e-3, "bf16": 4e-2}


def assert_close(step, outputs, feeds):
    for actual, expected in zip(outputs, step.expected(feeds), strict=True):
        np.testing.assert_allclose(actual.astype(np.float64), expected, atol=TOLERANCES[step.kind])


class Decoder:
    """A session whose caches are bound as both the past and the present."""

    def __init__(self, step, device, **options):
        feeds = step.feeds()
        self.session = open_session(step.model(), device, **{"precision": step.kind} | options)
        self.caches = [OrtValue.ortvalue_from_numpy(feeds[name], device) for name in "KV"]

    def advance(self, feeds):
        binding = self.session.io_binding()
        binding.bind_output("y")
        for name in ("qkv", "last"):
            binding.bind_cpu_input(name, feeds[name])
        for past, present, cache in zip("KV", ["keys", "values"], self.caches, strict=True):
            binding.bind_ortvalue_input(past, cache)
            binding.bind_ortvalue_output(present, cache)
        self.session.run_with_iobinding(binding)
        return binding

    def run(self, feeds):
        return self.advance(feeds).copy_outputs_to_cpu()


def check_in_place(step, device, **options):
    assert_close(step, Decoder(step, device, **options).run(step.feeds()), step.feeds())


STEPS = {
    "split": Step((300,), capacity=400, heads=3, kv_heads=1, kind="fp16"),
    "unequal": Step((0, 37, 63), softcap=1.5),
    "window": Step((90, 5), new=3, capacity=99, size=40, window=21, kind="bf16"),
    "normalized": Step((20, 3), norms_heads=True),
    "prefill": Step((0, 70), new=45, capacity=200, window=50, kind="fp16"),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_step_in_place_reads_nothing_beyond_the_fill(device, name):
    check_in_place(STEPS[name], device)


REAL_STEPS = [
    Step((512,), capacity=1024, heads=24, kv_heads=8, size=128, rotary=96, kind="fp16"),
    Step((4000, 17), capacity=4096, heads=8, size=64, rotary=64, kind="bf16"),
    Step((700,), new=2, capacity=777, heads=4, size=256, window=512, softcap=5.0, kind="fp16"),
    Step((100, 255) * 4, capacity=256, heads=28, kv_heads=4, size=64, kind="fp16"),
    Step((3000,), new=8, capacity=4096, heads=4, kv_heads=1, size=96),
    Step((33, 0), new=70, capacity=128, size=18, rotary=6),
]


@pytest.mark.heavy
@pytest.mark.parametrize("kernels", ["best", "rtx20", "general"])
@pytest.mark.parametrize("step", REAL_STEPS)
def test_heads_of_real_sizes_on_the_gpu(gpu, kernels, step):
    check_in_place(step, gpu, kernels=kernels)


@pytest.mark.parametrize("step", REAL_STEPS)
def test_heads_of_real_sizes_on_the_cpu(level, step):
    check_in_place(step, "cpu")


@pytest.mark.parametrize("step", REAL_STEPS[-2:])
def test_threads_change_no_value(step):
    one, three = (Decoder(step, "cpu", threads=count).run(step.feeds()) for count in "13")
    assert_same(three, one, rtol=0, atol=0)


@needs_stand_in
def test_a_token_is_one_kernel(gpu, events):
    step = STEPS["split"]
    decoder = Decoder(step, gpu)
    events()
    decoder.advance(step.feeds())
    assert events()["launch"] == 1


def test_sinks_read_nothing_beyond_the_fill():
    step = STEPS["unequal"]
    model = step.model(smooth_softmax=1)
    expected = compare(model, step.feeds(unused=0), "cpu")[0]
    assert_same(run(model, step.feeds(), "cpu")[0], expected)


def test_one_plan_decodes_token_after_token(device):
    steps = [Step((fill, fill + 30), softcap=1.5) for fill in range(14, 19)]
    decoder, caches = Decoder(steps[0], device), steps[0].feeds()
    for step in steps:
        feeds = step.feeds() | {name: caches[name] for name in "KV"}
        outputs = decoder.run(feeds)
        assert_close(step, outputs, feeds)
        caches = {"K": outputs[1], "V": outputs[2]}


def test_a_separate_present_is_the_same_as_one_in_place(device):
    step = STEPS["unequal"]
    apart = compare(step.model(), step.feeds(unused=0), device)
    shared = Decoder(step, device).run(step.feeds())
    assert_same([np.nan_to_num(output) for output in shared], apart, rtol=0, atol=0)


def test_a_fill_beyond_the_capacity_is_refused(device):
    step = STEPS["unequal"]
    feeds = step.feeds() | {"last": np.array([0, 64, 2**31 - 1], np.int32)}
    with pytest.raises(brazen.Error, match="seqlens_k reaches past the total length"):
        Decoder(step, device).run(feeds)
