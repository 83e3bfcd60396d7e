"""Packs a build for Windows as a wheel and as a zip.

Usage: package.py BUILD LICENSES OUTPUT, all folders; LICENSES has those of the linked libraries.
"""

import base64
import hashlib
import re
import sys
import zipfile
from pathlib import Path
from typing import Any

import tomllib

ROOT = Path(__file__).resolve().parents[2]
TAG = "py3-none-win_amd64"
BINARIES = (
    "brazen.exe",
    "brazen.dll",
    "libpcre2-8.dll",
    "brazen_onnxruntime.dll",
    "brazen_vapoursynth.dll",
    "brazen_vapoursynth_trt.dll",
    "brazen_vapoursynth_trt_rtx.dll",
)

Files = dict[str, bytes]


def read_files(folder: Path, pattern: str, prefix: str) -> Files:
    return {
        prefix + path.relative_to(folder).as_posix(): path.read_bytes()
        for path in sorted(folder.glob(pattern))
    }


def write_archive(path: Path, files: Files) -> None:
    draft = path.with_suffix(".partial")
    with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in files.items():
            archive.writestr(name, contents)
    draft.replace(path)
    print(path)


def metadata(project: dict[str, Any], version: str) -> list[str]:
    lines = [
        "Metadata-Version: 2.1",
        f"Name: {project['name']}",
        f"Version: {version}",
        f"Summary: {project['description']}",
        f"Requires-Python: {project['requires-python']}",
        *(f"Requires-Dist: {need}" for need in project["dependencies"]),
    ]
    for extra, needs in project["optional-dependencies"].items():
        lines.append(f"Provides-Extra: {extra}")
        lines.extend(f'Requires-Dist: {need}; extra == "{extra}"' for need in needs)
    return lines


def record_line(name: str, contents: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(contents).digest()).rstrip(b"=")
    return f"{name},sha256={digest.decode()},{len(contents)}"


def as_text(*lines: str) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def wheel_files(build: Path, licenses: Path, version: str) -> Files:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    info = f"brazen-{version}.dist-info"
    scripts = (f"{name} = {function}" for name, function in project["scripts"].items())
    files = {
        **read_files(ROOT / "python", "brazen/**/*.py", ""),
        **read_files(ROOT / "python", "brazen/py.typed", ""),
        **{f"brazen/{name}": (build / name).read_bytes() for name in BINARIES},
        **read_files(licenses, "*", f"{info}/licenses/"),
        f"{info}/METADATA": as_text(*metadata(project, version)),
        f"{info}/WHEEL": as_text("Wheel-Version: 1.0", "Root-Is-Purelib: false", f"Tag: {TAG}"),
        f"{info}/entry_points.txt": as_text("[console_scripts]", *scripts),
    }
    record = (record_line(*file) for file in files.items())
    return files | {f"{info}/RECORD": as_text(*record, f"{info}/RECORD,,")}


def zip_files(build: Path, licenses: Path) -> Files:
    return {
        **{name: (build / name).read_bytes() for name in (*BINARIES, "trtexec.exe")},
        **read_files(build, "brazen.lib", "lib/"),
        **read_files(ROOT, "include/*.h", ""),
        **read_files(licenses, "*", "licenses/"),
        "README.md": (ROOT / "docs/windows.md").read_bytes(),
    }


def main() -> int:
    build, licenses, output = map(Path, sys.argv[1:])
    if missing := [name for name in BINARIES if not (build / name).exists()]:
        print(f"{build} lacks {', '.join(missing)}; see docs/windows.md", file=sys.stderr)
        return 1
    (version,) = re.findall(r"brazen VERSION ([0-9.]+)", (ROOT / "CMakeLists.txt").read_text())
    output.mkdir(parents=True, exist_ok=True)
    write_archive(output / f"brazen-{version}-{TAG}.whl", wheel_files(build, licenses, version))
    write_archive(output / f"brazen-{version}-windows-x64.zip", zip_files(build, licenses))
    return 0


if __name__ == "__main__":
    sys.exit(main())
