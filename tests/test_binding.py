"""I/O binding, OrtValue and DLPack."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import brazen
import environment
from brazen import OrtValue
from support import assert_same, make_model, node, noise, open_session, run_bound

X = noise(5, 5)
FLIP = make_model(
    [node("Transpose", "x", "t"), node("Add", "t x", "sum"), node("Sub", "sum x", "y")], {"x": X}
)


@pytest.mark.parametrize("offset", [0, 1])
def test_raw_pointers_aligned_or_not(device, offset):
    padding = np.full(offset, 9, np.float32)
    x = OrtValue.ortvalue_from_numpy(np.concatenate([padding, X.ravel()]), device)
    y = OrtValue.ortvalue_from_numpy(np.full(offset + X.size + 1, 9, np.float32), device)
    session = open_session(FLIP, device)
    binding = session.io_binding()
    binding.bind_input("x", device, 0, np.float32, X.shape, x.data_ptr() + 4 * offset)
    binding.bind_output("y", device, 0, np.float32, X.shape, y.data_ptr() + 4 * offset)
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    assert_same(y.numpy(), np.concatenate([padding, X.T.ravel(), [9]], dtype=np.float32))


def test_each_run_reads_the_addresses_bound_for_it(device):
    session = open_session(FLIP, device)
    places = ["cpu", device, device, device, "cpu"]
    pairs = [
        [OrtValue.ortvalue_from_numpy(array, place) for array in (X + index, X * 0)]
        for index, place in enumerate(places)
    ]
    for x, y in pairs:
        run_bound(session, {"x": x}, {"y": y})
    assert_same([y.numpy() for _, y in pairs], [X.T + index for index in range(len(places))])


def test_an_output_may_overwrite_its_input(device):
    value = OrtValue.ortvalue_from_numpy(X.copy(), device)
    run_bound(open_session(FLIP, device), {"x": value}, {"y": value})
    assert_same(value.numpy(), X.T)
    value.update_inplace(X * 3)
    assert_same(value.numpy(), X * 3)


def test_allocated_outputs_can_be_kept_and_fed_back(device):
    session = open_session(make_model([node("Concat", "x x", "y", axis=0)], {"x": X}), device)
    binding, values = session.io_binding(), [OrtValue.ortvalue_from_numpy(X, device)]
    binding.bind_output("y", device)
    for _ in range(3):
        binding.bind_ortvalue_input("x", values[-1])
        session.run_with_iobinding(binding)
        values += binding.get_outputs()
    assert_same(binding.copy_outputs_to_cpu(), [np.tile(X, (8, 1))])
    del session, binding
    gc.collect()
    assert {value.device_name() for value in values} == {device}
    assert_same([value.numpy() for value in values], [np.tile(X, (n, 1)) for n in (1, 2, 4, 8)])


def test_a_binding_does_not_reach_later_runs(device):
    session, y = open_session(FLIP, device), np.zeros_like(X)
    run_bound(session, {"x": X}, {"y": y})
    assert_same(session.run(None, {"x": 2 * X}), [2 * X.T])
    assert_same(y, X.T)


def test_an_empty_input_may_have_a_dummy_pointer(device):
    session = open_session(make_model([node("Neg", "x", "y")], {"x": X}), device)
    binding = session.io_binding()
    binding.bind_input("x", device, 0, np.float32, (0, 3), 1)
    binding.bind_output("y", device)
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), [np.zeros((0, 3), np.float32)])


def test_a_bound_output_must_match():
    with pytest.raises(
        brazen.InvalidArgumentError, match="float32 5x5, but is bound to float32 4x5"
    ):
        run_bound(open_session(FLIP, "cpu"), {"x": X}, {"y": X[1:].copy()})


def test_a_cpu_session_refuses_gpu_memory(gpu):
    with pytest.raises(brazen.InvalidArgumentError, match="cannot reach GPU memory"):
        open_session(FLIP, "cpu").run(None, {"x": OrtValue.ortvalue_from_numpy(X, gpu)})


def test_dlpack_shares_host_memory_both_ways():
    x = X.copy()
    value = OrtValue.from_dlpack(x)
    back = np.from_dlpack(value)
    assert value.data_ptr() == back.ctypes.data == x.ctypes.data
    del x, value
    gc.collect()
    assert_same(back, X)
    with pytest.raises(brazen.InvalidArgumentError, match="strided"):
        OrtValue.from_dlpack(X.T)


class Producer:
    """A DLPack producer from before version 1.0, which notes the streams that it is given."""

    def __init__(self, value):
        self.value, self.streams = value, []
        self.__dlpack_device__ = value.__dlpack_device__

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        return self.value.__dlpack__()


@pytest.mark.parametrize("options", [{}, {"user_compute_stream": 1}])
def test_dlpack_producers_are_told_the_stream(gpu, options):
    producer = Producer(OrtValue.ortvalue_from_numpy(X, gpu))
    (y,) = open_session(FLIP, gpu, **options).run_with_ort_values(None, {"x": producer})
    assert producer.streams == [1]
    assert y.__dlpack_device__() == (2, 0)
    assert OrtValue.from_dlpack(y).data_ptr() == y.data_ptr()
    assert_same(y.numpy(), X.T)


@pytest.mark.parametrize("kind", ["float32", "bfloat16", "int64"])
def test_torch_tensors(device, stand_in, kind):
    if stand_in:
        pytest.skip("torch cannot use the GPU stand-in")
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    x = torch.arange(6, device=device).reshape(2, 3).to(getattr(torch, kind))
    session = open_session(make_model([node("Transpose", "x", "y")], {"x": None}), device)
    (value,) = session.run_with_ort_values(None, {"x": x})
    y = torch.from_dlpack(value)
    assert y.data_ptr() == value.data_ptr()
    assert y.dtype == x.dtype
    assert torch.equal(y, x.T)
    run_bound(session, {"x": x + 1}, {"y": y})
    assert torch.equal(y, x.T + 1)


@pytest.fixture
def real_gpu(gpu):
    if environment.GPU != "real":
        pytest.skip("other libraries cannot use the GPU stand-in")
    return gpu


def test_cupy_arrays(real_gpu):
    cupy = pytest.importorskip("cupy")
    x, session = cupy.asarray(X), open_session(FLIP, real_gpu)
    assert OrtValue.from_dlpack(x).data_ptr() == x.data.ptr
    (value,) = session.run_with_ort_values(None, {"x": x})
    y = cupy.from_dlpack(value)
    assert y.data.ptr == value.data_ptr()
    del value
    gc.collect()
    assert_same(session.run(None, {"x": 2 * x}), [2 * X.T])
    assert_same(y.get(), X.T)
    run_bound(session, {"x": x + 1}, {"y": y})
    assert_same(y.get(), X.T + 1)


@pytest.mark.parametrize("stream_is", ["the default", "the producer's alone", "the session's too"])
def test_a_run_waits_for_what_torch_has_queued(real_gpu, stream_is):
    torch = pytest.importorskip("torch")
    stream = torch.cuda.default_stream() if stream_is == "the default" else torch.cuda.Stream()
    options = {"user_compute_stream": stream.cuda_stream} if "session" in stream_is else {}
    session = open_session(FLIP, real_gpu, **options)
    x, source = torch.zeros(X.shape, device="cuda"), torch.from_numpy(X).cuda()
    torch.cuda.synchronize()
    # The first run compiles, the second builds a graph, and the others replay it.
    for factor in range(1, 5):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(50_000_000)
            torch.mul(source, factor, out=x)
            (y,) = session.run(None, {"x": x})
        assert_same(y, factor * X.T)


def test_threads_with_bindings_of_their_own(device):
    session = open_session(FLIP, device)

    def work(seed):
        x = noise(5, 5, seed=seed)
        values = [OrtValue.ortvalue_from_numpy(array, device) for array in (x, x * 0)]
        for _ in range(3):
            run_bound(session, {"x": values[0]}, {"y": values[1]})
        assert_same(values[1].numpy(), x.T)

    with ThreadPoolExecutor(6) as pool:
        assert len(list(pool.map(work, range(48)))) == 48
