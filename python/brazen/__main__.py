"""Starts the `brazen` command that is inside the package."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from brazen._library import PROGRAM_FILE, WINDOWS


def main(*first_words: str) -> None:
    words = [*first_words, *sys.argv[1:]]
    command = Path(__file__).with_name(PROGRAM_FILE.format("brazen"))
    if WINDOWS:  # where `execv` neither waits nor quotes; Ctrl-C is left to the command
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call([command, *words]))
    os.execv(command, [command.name, *words])


def trtexec() -> None:
    main("trtexec")


if __name__ == "__main__":
    main()
