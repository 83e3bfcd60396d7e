"""Starts the `brazen` command that is inside the package."""

import os
import sys
from pathlib import Path


def main() -> None:
    command = Path(__file__).with_name("brazen")
    os.execv(command, [command.name, *sys.argv[1:]])


if __name__ == "__main__":
    main()
