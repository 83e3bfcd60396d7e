#!/bin/bash
# run.sh BUILD [PYTEST FLAG...]: runs pytest in a Python for Windows, under Wine. Without flags, it
# runs the tests of suite.txt.
set -euo pipefail
build=$(realpath "$1")
shift
cd "$(dirname "$0")/../.."
python=$BRAZEN_WINDOWS_DEPS/python/python.exe

# Wine takes the encoding of file names from the locale. Its WMI crashes Python, which does without.
export WINEPREFIX=$BRAZEN_WINDOWS_DEPS/wine LC_ALL=C.UTF-8 WINEDEBUG=-all
export WINEDLLOVERRIDES='wbemprox,winedbg.exe,winemenubuilder.exe,mscoree,mshtml='
export BRAZEN_BUILD=Z:$build BRAZEN_TEST_GPU=none BRAZEN_VAPOURSYNTH_PYTHON=Z:$python PYTHONUTF8=1
unset DISPLAY PYTHONPATH PYTHONDONTWRITEBYTECODE
if [ ! -e "$WINEPREFIX/ready" ]; then
    wine winecfg -v win10
    touch "$WINEPREFIX/ready"
fi

# Python takes nothing but pipes for its standard streams.
: | wine "$python" -m pytest -q -p no:cacheprovider "${@:-@tests/windows/suite.txt}" 2>&1 | cat
