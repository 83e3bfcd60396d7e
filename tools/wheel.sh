#!/bin/sh
# wheel.sh SOURCE FOLDER: builds the wheel for Linux from a folder or a URL, as pip takes them.
# auditwheel tags it with the oldest glibc that runs it, and adds each library that was not linked
# in and that a system may lack, but for MPI, which must be that of the user's `mpirun`.
set -eu
cd "$(dirname "$0")/.."
export PATH="$PWD/.venv/bin:$PATH"
draft=$(mktemp -d)
trap 'rm -rf "$draft"' EXIT

python -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir "$draft" "$1"
for part in onnxruntime vapoursynth mpi; do
    python -m zipfile --list "$draft"/*.whl | grep -q "libbrazen_$part.so" ||
        echo "warning: the wheel lacks libbrazen_$part.so; see docs/installing.md" >&2
done
auditwheel repair --exclude 'libmpi*' --wheel-dir "$2" "$draft"/*.whl
