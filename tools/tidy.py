"""Runs clang-tidy, in parallel, on the project's C and C++ files in a build folder's database.

Usage: tidy.py BUILD [PATH...], where paths narrow the choice to the files under them.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def sources(build: Path, chosen: list[Path]) -> list[Path]:
    entries = json.loads((build / "compile_commands.json").read_text())
    return sorted(
        path
        for path in {Path(entry["file"]) for entry in entries}
        if not path.is_relative_to(build) and any(path.is_relative_to(root) for root in chosen)
    )


def is_tidy(build: Path, source: Path) -> bool:
    # The build has GCC's options and attributes, of which clang does not know all.
    lenience = [
        f"--extra-arg=-Wno-{name}" for name in ("unknown-warning-option", "ignored-attributes")
    ]
    command = ["clang-tidy", "--quiet", f"-p={build}", *lenience]
    result = subprocess.run([*command, source], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, end="", flush=True)
    return result.returncode == 0


def main() -> int:
    build, *chosen = (Path(argument).resolve() for argument in sys.argv[1:])
    files = sources(build, chosen or [Path(__file__).resolve().parents[1]])
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(lambda source: is_tidy(build, source), files))
    print(f"clang-tidy: {sum(verdicts)} of {len(files)} files are clean")
    return 0 if files and all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
