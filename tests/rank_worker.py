"""One rank of `ranks.perform`: does its tasks in turn, and saves what each gives or raises."""

import os
import pickle
import signal
import sys
import time
from pathlib import Path

import brazen
from generators import finish, open_model, start


def run(model, feeds, runs=1, **options):
    """`feeds` may be a list, for a run each. Gives the last outputs, or all of those of a list."""
    providers = [("BrazenExecutionProvider", {"precision": "fp32"} | options)]
    session = brazen.InferenceSession(model, providers=providers)
    if isinstance(feeds, list):
        return [attempt(session.run, None, each) for each in feeds]
    return [session.run(None, feeds) for _ in range(runs)][-1]


def generate(folder, prompt, steps, *, device, tensor_parallel="on", search=None, **options):
    """The logits after the prompt and after each of `steps`, the cache, and a few more tokens."""
    model = open_model(folder, device, ends=[], tensor_parallel=tensor_parallel, **options)
    generator = start(model, prompt, max_length=len(prompt) + len(steps) + 5, **search or {})
    logits = [generator.get_logits()[0, 0]]
    for token in steps:
        generator.append_tokens([token])
        logits.append(generator.get_logits()[0, 0])
    keys = generator.get_output("present.1.key")
    return {"logits": logits, "keys": keys, "tokens": finish(generator)[0]}


def wait_for_all(name, least_bytes=0):
    """Until each rank has its file of that name."""
    folder, count = Path(sys.argv[1]), int(os.environ["OMPI_COMM_WORLD_SIZE"])
    paths = [folder / f"{name}{rank}" for rank in range(count)]
    while not all(path.exists() and path.stat().st_size >= least_bytes for path in paths):
        time.sleep(0.01)


def halt(how):
    wait_for_all("results", 1)  # as mpirun answers a death by killing the others at once
    os.kill(os.getpid(), signal.Signals[how])


def rest(seconds):
    time.sleep(seconds)


def leave(code):
    sys.exit(code)


def attempt(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except brazen.Error as error:
        return str(error)


if __name__ == "__main__":
    folder, rank = Path(sys.argv[1]), os.environ["OMPI_COMM_WORLD_RANK"]
    tasks = pickle.loads((folder / f"tasks{rank}").read_bytes())
    (folder / f"ready{rank}").touch()
    wait_for_all("ready")  # lest a slow start of Python count against BRAZEN_RANK_TIMEOUT
    with open(folder / f"results{rank}", "wb", buffering=0) as results:
        for name, options in tasks:
            pickle.dump(attempt(globals()[name], **options), results)
