"""The operators across ranks, in real processes, against numpy on the whole tensors."""

import functools
import json
import shutil
import subprocess

import numpy as np
import onnx
import pytest

import brazen
from block_weights import MICROSOFT
from environment import BUILD, GPU
from ranks import launch, mpirun, needs_mpi, perform
from shardings import (
    Case,
    Spec,
    collective,
    collective_cases,
    expert_cases,
    listed_cases,
    random_cases,
    sharded,
    variant_cases,
)
from support import assert_same, ints, make_model, node, noise, run

pytestmark = needs_mpi
needs_gpus = pytest.mark.skipif(GPU != "stand-in", reason="only the stand-in has several GPUs")
PAIR = np.arange(2)
SUM = make_model([node("AllReduce", "x", "y", **MICROSOFT)], {"x": noise(1)})


def check(folder, cases, variables=None, **options):
    tasks = {name: case.tasks(**options) for name, case in cases.items()}
    for name, results in perform(folder, tasks, **variables or {}).items():
        for rank, (result, expected) in enumerate(zip(results, cases[name].expected, strict=True)):
            assert not isinstance(result, str), f"{name}: {result}"
            try:
                assert_same(result, [expected])
            except AssertionError as error:
                raise AssertionError(f"{name}, rank {rank}: {error}") from None


def constant_case(count):
    """On rank 0 the two operands are equal constants, and the sums decide a shape."""
    nodes = [
        node("AllReduce", "a", "rows", **MICROSOFT),
        node("AllReduce", "b", "columns", **MICROSOFT),
        node("Concat", "rows columns", "shape", axis=0),
        node("Expand", "x shape", "y"),
    ]
    feeds = {"x": noise(1)}
    models = [
        make_model(nodes, feeds, weights={"a": ints(1), "b": ints(1 + rank)})
        for rank in range(count)
    ]
    expected = np.full((count, count * (count + 1) // 2), feeds["x"])
    return Case(models, [feeds] * count, [expected] * count)


@pytest.mark.parametrize("count", [2, 4])
def test_every_operator_matches_numpy(count, tmp_path):
    cases = [*listed_cases(count), *random_cases(count, 120)]
    cases += [*collective_cases(count), *expert_cases(count), *variant_cases(count)]
    cases += [("constants", constant_case(count))]
    check(tmp_path, dict(cases), runs=2)


@pytest.mark.parametrize(
    "variables",
    [
        pytest.param({"CUDA_VISIBLE_DEVICES": "0"}, id="shared"),
        pytest.param({"BRAZEN_STANDIN_GPUS": "2"}, id="one each", marks=needs_gpus),
    ],
)
def test_two_ranks_run_on_gpus(variables, gpu, tmp_path):
    listed = [case for case in listed_cases(2) if case[0].startswith(("MatMul (2, 4)", "Slice"))]
    cases = [*collective_cases(2, [np.float32, np.float16]), *listed, next(expert_cases(2))]
    check(tmp_path, dict(cases), variables, device=gpu, runs=3)


def test_nccl_runs_inside_a_graph(gpu, tmp_path, events):
    nodes = [
        node("Relu", "x", "a"),
        node("AllReduce", "a", "b", **MICROSOFT),
        node("AllGather", "b", "c", axis=0, **MICROSOFT),
        node("AllToAll", "c", "d", **MICROSOFT),
        node("Neg", "d", "y"),
    ]
    feeds = [{"x": noise(4, 1000, seed=seed)} for seed in range(5)]
    model = make_model(nodes, feeds[0]).SerializeToString()
    task = ("run", {"model": model, "feeds": feeds, "device": gpu})
    variables = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "COLL"}
    job, ((results,),) = launch(tmp_path, [[task]], **variables)
    if "no NCCL was found" in str(results):
        pytest.skip("NCCL is not installed")
    assert_same(results, [[-np.maximum(each["x"], 0)] for each in feeds])
    # NCCL is called by the first run and by the capture, and the other three only replay.
    if counts := events():
        assert (counts["nccl"], counts["instantiate"], counts["replay"]) == (6, 1, 4)
    else:
        assert job.stdout.count("AllReduce: opCount") == 2, job.stdout + job.stderr


def test_an_overflow_on_one_rank_has_all_repeat_the_run(gpu, tmp_path):
    nodes = [
        node("Exp", "x", "large"),
        node("MatMul", "large w", "part"),
        node("AllReduce", "part", "y", **MICROSOFT),
    ]
    w = np.eye(32, dtype=np.float32)
    feeds = [{"x": np.full((32, 32), power, np.float32)} for power in (0, 12)]
    model = make_model(nodes, feeds[0], weights={"w": w})
    case = Case([model] * 2, feeds, [sum(np.exp(each["x"]) for each in feeds)] * 2)
    check(tmp_path, {"overflow": case}, {"CUDA_VISIBLE_DEVICES": "0"}, device=gpu, precision="fp16")


# --- Failures ---


def respecified(**attributes):
    x, spec = noise(4, 6), Spec("SR", PAIR)
    return sharded(2, "Reshape", [(x, spec)], x, spec, x.shape, **attributes).tasks()


def sum_of(*feeds):
    return ("run", {"model": SUM.SerializeToString(), "feeds": list(feeds)})


def test_a_fault_on_any_rank_reaches_all_and_they_go_on(tmp_path):
    gather = functools.partial(collective, "AllGather", expected=None)
    parts, elsewhere = [noise(3, 3)] * 2, respecified(output_shard_specs=["RS[0]"])
    cases = {
        "write R or S[d]": respecified(input_shard_specs=["SR", "R"]),
        "d is an axis of the mesh": respecified(output_shard_specs=["S[1]R"]),
        "the tensor has 2 axes": respecified(output_shard_specs=["S[0]"]),
        "splits several axes": respecified(output_shard_specs=["S[0]S[0]"]),
        "write a list such as": respecified(output_device_mesh_elements=["[0,"]),
        "do not fill its shape": respecified(output_device_mesh_shapes=["[3]"]),
        "names rank 2": respecified(output_device_mesh_elements=["[0,2]"]),
        "unevenly": respecified(output_device_mesh_elements=["[0,0]"]),
        "axis 1 of 4x6 does not divide into 4": respecified(
            output_shard_specs=["RS[0]"],
            output_device_mesh_shapes=["[4]"],
            output_device_mesh_elements=["[0,1,0,1]"],
        ),
        "do not divide among 2": collective("AllToAll", parts, None, group_size=2).tasks(),
        "group_size is 3": gather(parts, group_size=3).tasks(),
        "axis 5 is outside": [gather(parts, group_size=2, axis=axis).tasks()[0] for axis in (0, 5)],
        "local_experts_start_index is 0, not 4": next(expert_cases(2))[1].tasks()[:1] * 2,
        "other distributed operators, or other specs": [respecified()[0], elsewhere[1]],
    }
    x = {"x": noise(4)}
    runs = [sum_of(x, x, x), sum_of({"x": noise(5)}, {}, x)]
    results = perform(tmp_path, cases | {"runs": runs})
    for complaint in cases:
        assert all(complaint in str(result) for result in results[complaint]), results[complaint]
    for unequal, missing, right in results["runs"]:
        assert "inputs of the same shapes" in unequal
        assert "'x' is missing" in missing
        assert_same(right, [2 * x["x"]])


def test_a_rank_that_ends_is_named(tmp_path):
    x = {"x": noise(4)}
    _, (results, _) = launch(tmp_path, [[sum_of(x, x, x)], [sum_of(x)]])
    assert all("rank 1 has ended" in message for message in results[0][1:])


def test_a_rank_that_is_killed_ends_all(tmp_path):
    first = sum_of({"x": noise(4)})
    job, results = launch(tmp_path, [[first, first], [first, ("halt", {"how": "SIGKILL"})]])
    assert job.returncode != 0
    assert "rank 1" in job.stderr
    assert len(results[0]) == 1


def test_a_rank_that_is_stuck_is_given_up(tmp_path):
    first = sum_of({"x": noise(4)})
    tasks = [[first, first, first], [first, ("halt", {"how": "SIGSTOP"})]]
    job, (results, _) = launch(tmp_path, tasks, BRAZEN_RANK_TIMEOUT="5")
    assert job.returncode != 0
    assert "has not answered for 5 s;" in results[1]
    assert results[2] == results[1]


@needs_gpus
@pytest.mark.parametrize("meeting", ["1", "2"], ids=["connecting", "summing"])
def test_a_rank_that_is_stuck_inside_nccl_is_given_up(meeting, tmp_path):
    task = ("run", {"model": SUM.SerializeToString(), "feeds": {"x": noise(4)}, "device": "cuda"})
    variables = {"BRAZEN_STANDIN_GPUS": "2", "BRAZEN_STANDIN_FREEZE": meeting}
    job, ((result,), _) = launch(tmp_path, [[task]] * 2, BRAZEN_RANK_TIMEOUT="5", **variables)
    assert job.returncode != 0
    assert "has not answered for 5 s;" in result


@pytest.mark.parametrize("hears", [False, True], ids=["busy", "told"])
def test_a_rank_that_fails_ends_one_that_has_other_work(hears, tmp_path):
    first = sum_of({"x": noise(4)})
    tasks = [[first] * (1 + hears) + [("rest", {"seconds": 600})], [first, ("leave", {"code": 7})]]
    job, _ = launch(tmp_path, tasks, BRAZEN_RANK_TIMEOUT="5")
    assert job.returncode == 7, job.stderr


# --- The command ---


@pytest.fixture
def bench(tmp_path):
    onnx.save(SUM, tmp_path / "sum.onnx")
    return ["bench", tmp_path / "sum.onnx", "--shapes", "x:64", "--seconds", "0.05", "--json"]


def test_a_rank_that_never_joins_is_given_up(command, bench):
    job = mpirun([command, *bench], ["sleep", 600], variables={"BRAZEN_RANK_TIMEOUT": "1"})
    assert job.returncode != 0
    assert "has not answered for 1 s;" in job.stderr


def test_ranks_time_the_same_runs_and_one_reports(command, bench):
    job = mpirun(*[[command, *bench]] * 2)
    assert job.returncode == 0, job.stderr
    assert json.loads(job.stdout)["runs"] > 0


@needs_gpus
@pytest.mark.parametrize(("count", "transport"), [(2, "NCCL"), (3, "MPI")])
def test_ranks_take_the_gpus_in_turn(count, transport, command, bench):
    words = [command, *bench, "--device", "cuda", "--verbose"]
    job = mpirun(*[words] * count, variables={"BRAZEN_STANDIN_GPUS": "2"})
    assert job.returncode == 0, job.stderr
    for rank in range(count):
        line = f"{rank} of {count} runs on cuda:{rank % 2}, and exchanges through {transport}\n"
        assert line in job.stderr


def test_building_an_engine_runs_no_collective(command, tmp_path):
    case = constant_case(2)
    for rank, model in enumerate(case.models):
        onnx.save(model, tmp_path / f"{rank}.onnx")
    np.save(tmp_path / "x.npy", case.feeds[0]["x"])
    files = [(tmp_path / f"{rank}.onnx", tmp_path / f"{rank}.engine") for rank in range(2)]
    job = mpirun(
        *([command, "build", model, "-o", engine, "--opt-shapes", "x:1"] for model, engine in files)
    )
    assert job.returncode == 0, job.stderr
    assert "take no part in a build" in job.stderr
    feeding = ["--input", f"x={tmp_path / 'x.npy'}", "--output-dir"]
    job = mpirun(
        *([command, "run", engine, *feeding, engine.with_suffix("")] for _, engine in files)
    )
    assert job.returncode == 0, job.stderr
    assert_same(np.load(tmp_path / "1" / "output_0.npy"), case.expected[1])


def test_a_build_without_the_module_says_what_to_install(command, bench, tmp_path):
    assert "libmpi" not in subprocess.check_output(
        ["ldd", command, BUILD / "libbrazen.so"], text=True
    )
    job = mpirun([shutil.copy(command, tmp_path), *bench])
    assert job.returncode == 1
    assert "libopenmpi-dev" in job.stderr


def test_without_a_launcher_there_is_one_rank():
    assert_same(run(SUM, {"x": noise(4)}, "cpu"), [noise(4)])
    (_, task), _ = respecified()
    with pytest.raises(brazen.Error, match=r"names rank 1.*mpirun -n"):
        run(task["model"], task["feeds"], "cpu")
