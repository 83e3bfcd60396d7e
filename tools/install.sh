#!/bin/sh
# Installs what is missing for a task, and touches no network when nothing is.
#
#   install.sh [build] [test] [lint] [package]   system packages
#   install.sh fuzz                    clang, with libFuzzer
#   install.sh arm                     Debian's cross compilers for ARM, and qemu
#   install.sh mpi                     Debian's Open MPI
#   install.sh windows                 mingw-w64, and libraries for it in $BRAZEN_WINDOWS_DEPS
#   install.sh wine PYTHON             Wine, and a Python for Windows in that folder
#   install.sh python                  .venv, with tests/requirements.txt
#   install.sh nvrtc DIR               NVIDIA's NVRTC wheel, linked into DIR
#   install.sh nvrtc-for-gpu DIR       the same, but only where there is a driver
#   install.sh vapoursynth             VapourSynth's wheel, in an environment of its own
#   install.sh vapoursynth-headers PYTHON   only that wheel's files, by that Python's pip
#   install.sh auditwheel              into .venv, with its patchelf
#   install.sh exports                 tests/requirements-exports.txt, into that .venv
#   install.sh onnxruntime-headers     from conda-forge, if there is micromamba, mamba or conda
#   install.sh torch                   the same way, PyTorch with tests/requirements-examples.txt
#   install.sh choose-python           prints python3 if that can run the tests, else .venv's
#
# What needs no root goes into .venv and .deps, at the top of the checkout.
set -eu
cd "$(dirname "$0")/.."

# Task, how to tell that it is there, and the package on Debian, Fedora and Arch.
packages='
build  program:cc                  gcc              gcc                  gcc
build  header:stdio.h              libc6-dev        glibc-devel          glibc
build  program:make                make             make                 make
build  program:cmake               cmake            cmake                cmake
build  header:xxhash.h             libxxhash-dev    xxhash-devel         xxhash
build  header:zlib.h               zlib1g-dev       zlib-devel           zlib
build  header:png.h                libpng-dev       libpng-devel         libpng
build  header:jpeglib.h            libjpeg-dev      libjpeg-turbo-devel  libjpeg-turbo
build  header:json-c/json.h        libjson-c-dev    json-c-devel         json-c
build  header:utf8proc.h           libutf8proc-dev  utf8proc-devel       libutf8proc
test   program:c++                 g++              gcc-c++              gcc
test   program:ffmpeg              ffmpeg           ffmpeg-free          ffmpeg
lint   program:clang-format        clang-format     clang-tools-extra    clang
lint   program:clang-tidy          clang-tidy       clang-tools-extra    clang
package  program:git               git              git                  git
package  program:pkg-config        pkgconf          pkgconf              pkgconf
fuzz   program:clang               clang            clang                clang
fuzz   sanitizer:fuzzer            libclang-rt-dev  compiler-rt          compiler-rt
venv   module:ensurepip            python3-venv     python3              python
mpi    program:mpirun              openmpi-bin
mpi    program:mpicc               libopenmpi-dev
arm    program:aarch64-linux-gnu-gcc    gcc-aarch64-linux-gnu
arm    libc:aarch64-linux-gnu           libc6-dev-arm64-cross
arm    program:arm-linux-gnueabihf-gcc  gcc-arm-linux-gnueabihf
arm    libc:arm-linux-gnueabihf         libc6-dev-armhf-cross
arm    program:qemu-aarch64             qemu-user
windows  program:x86_64-w64-mingw32-gcc-win32          gcc-mingw-w64-x86-64-win32
windows  program:dpkg-source                           dpkg-dev
windows  program:nasm                                  nasm
windows  program:ninja                                 ninja-build
wine     program:wine                                  wine
wine     file:/usr/lib/wine/wine64                     wine64
'

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

has_program() { command -v "$1" >/dev/null || [ -x ".venv/bin/$1" ]; }
has_file() { [ -e "$1" ]; }
has_module() { python3 -c "import $1" 2>/dev/null; }
has_libc() { "$1-gcc" -print-file-name=libc.a 2>/dev/null | grep -q /; }
has_sanitizer() {
    echo 'int LLVMFuzzerTestOneInput(void) { return 0; }' |
        clang -fsanitize="$1" -x c - -o /dev/null 2>/dev/null
}
has_header() { echo "#include <$1>" | cc -E -isystem .deps/usr/include - >/dev/null 2>&1; }

# Prints the missing packages of the tasks that follow $1, which names the distribution.
missing() {
    distribution=$1
    shift
    echo "$packages" | while read -r task probe debian fedora arch; do
        case " $* " in *" $task "*) "has_${probe%%:*}" "${probe#*:}" && continue ;; *) continue ;; esac
        case $distribution in debian) echo "$debian" ;; fedora) echo "$fedora" ;; *) echo "$arch" ;; esac
    done | sort -u | xargs
}

# sudo may ask for a password only if there is a terminal to type it in.
as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif [ -t 0 ]; then
        sudo "$@"
    else
        sudo -n "$@"
    fi
}

# shellcheck disable=SC2046 # each package is an argument
apt_install() {
    as_root apt-get update -qq || true # old lists may still do
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends $(missing debian "$@") >/dev/null
}

# Without root, the libraries' headers and archives are unpacked here, and CMake comes from PyPI.
# shellcheck disable=SC2046,SC2086 # each package is an argument
apt_unpack() {
    libraries=$(missing debian "$@" | xargs -n 1 | grep -e -dev || true)
    if [ -n "$libraries" ] && has_header stdio.h; then
        mkdir -p .deps/apt/lists/partial .deps/usr/include
        (
            cd .deps/apt
            apt() { apt-get -q -o Dir::State::lists="$PWD/lists" -o Dir::Cache="$PWD" "$@"; }
            apt update >/dev/null
            apt download $(apt install -s --no-install-recommends $libraries |
                awk '$1 == "Inst" { print $2 }') >/dev/null
            for package in ./*.deb; do dpkg-deb -x "$package" ..; done
        )
        find .deps/usr/include -path '*-linux-*' -name '*.h' -exec cp {} .deps/usr/include \;
        rm -rf .deps/apt
    fi
    if ! has_program cmake && has_module ensurepip; then pip_install cmake; fi
}

install_packages() {
    [ -n "$(missing debian "$@")" ] || return 0
    if has_program apt-get; then
        echo "Installing $(missing debian "$@")"
        if as_root true 2>/dev/null; then apt_install "$@" || true; else apt_unpack "$@"; fi
    fi
    [ -z "$(missing debian "$@")" ] ||
        fail "Some packages are missing; install them as root, and run make again:" \
            "  Debian, Ubuntu:  apt-get install $(missing debian "$@")" \
            "  Fedora:          dnf install $(missing fedora "$@")" \
            "  Arch:            pacman -S $(missing arch "$@")"
}

install_from_debian() {
    [ -n "$(missing debian "$1")" ] || return 0
    echo "Installing $(missing debian "$1")"
    apt_install "$1" || fail "This needs Debian or Ubuntu; there, run as root:" \
        "  apt-get install $(missing debian "$1")"
}

# The build goes on without it, and its tests skip, so this never fails.
install_mpi() {
    [ -n "$(missing debian mpi)" ] || return 0
    echo "Installing $(missing debian mpi)"
    if has_program apt-get && apt_install mpi; then return; fi
    echo "There is no Open MPI on the PATH, so running on several ranks is left out" >&2
}

create_venv() {
    .venv/bin/python -m pip --version >/dev/null 2>&1 && return
    install_packages venv
    python3 -m venv --clear .venv
}

pip_install() {
    create_venv
    .venv/bin/python -m pip install --quiet --disable-pip-version-check "$@"
}

install_python() {
    cmp -s tests/requirements.txt .venv/requirements.txt && .venv/bin/python -c '' && return
    echo "Installing the tests' Python packages into .venv"
    pip_install --requirement tests/requirements.txt
    cp tests/requirements.txt .venv/requirements.txt
}

choose_python() {
    if [ ! -e .venv/requirements.txt ] && has_module 'pytest, xdist, numpy, onnx, onnxruntime, PIL'; then
        echo python3
    else
        echo .venv/bin/python
    fi
}

# Prints a Python that is new enough for VapourSynth's wheel: one that is here, or conda-forge's.
new_python() {
    for python in python3 python3.14 python3.13 python3.12 "$PWD/.deps/python/bin/python3" \
        "${PYENV_ROOT:-${HOME:-}/.pyenv}"/versions/3.1[2-9]*/bin/python3; do
        "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null &&
            echo "$python" && return
    done
    has_program micromamba && micromamba create --yes --quiet --prefix "$PWD/.deps/python" \
        --override-channels --channel conda-forge python=3.12 >/dev/null &&
        echo "$PWD/.deps/python/bin/python3"
}

vapoursynth_wheel='vapoursynth>=74'

# For the headers, with any Python. `-I` leaves the isolation of a build by pip, which hides pip.
unpack_vapoursynth() {
    "$1" -I -m pip install --quiet --disable-pip-version-check --python-version 3.12 --no-deps \
        --ignore-requires-python --only-binary :all: --upgrade \
        --target .deps/vapoursynth/lib/python3.12/site-packages "$vapoursynth_wheel"
}

# Without such a Python, the wheel still gives its headers. The build goes on without either.
install_vapoursynth() {
    folder=.deps/vapoursynth
    [ ! -e $folder/installed ] || return 0
    echo "Installing VapourSynth into $folder"
    rm -rf $folder
    if python=$(new_python); then
        "$python" -m venv $folder && $folder/bin/python -m pip install --quiet \
            --disable-pip-version-check --only-binary :all: "$vapoursynth_wheel" numpy ml_dtypes
    else
        create_venv && unpack_vapoursynth .venv/bin/python
    fi && touch $folder/installed || echo "There is no VapourSynth, so its plugin is left out" >&2
}

# Whether the loader, or a look in the folders that follow $1, finds that library.
has_library() {
    name=$1
    shift
    PATH=$PATH:/sbin:/usr/sbin ldconfig -p 2>/dev/null | grep -qF "$name " && return
    for folder in "$@" $(echo "${LD_LIBRARY_PATH:-}" | tr : ' '); do
        [ -e "$folder/$name" ] && return
    done
    return 1
}

has_nvrtc() {
    has_library "libnvrtc.so.$1" "$2" "${CUDA_HOME:-/usr/local/cuda}/lib64" \
        "${CUDA_PATH:-/opt/cuda}/lib64"
}

# A driver runs what its own or an older NVRTC compiles, and CUDA 13 came with driver 580.
install_nvrtc() {
    driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null |
        sed -n '1s/^\([0-9][0-9]*\)\..*/\1/p')
    if [ "${driver:-580}" -ge 580 ]; then
        has_nvrtc 13 "$1" && return
        version=13 wheel='nvidia-cuda-nvrtc==13.0.*'
    else
        version=12 wheel='nvidia-cuda-nvrtc-cu12'
    fi
    has_nvrtc 12 "$1" && return
    folder=$PWD/.deps/nvrtc$version
    if [ ! -d "$folder" ]; then
        echo "Installing NVRTC $version, which compiles the GPU kernels"
        pip_install --target "$folder.partial" --upgrade "$wheel"
        mv "$folder.partial" "$folder"
    fi
    find "$folder" \( -name 'libnvrtc.so.*' -o -name 'libnvrtc-builtins.so.*' \) \
        -exec ln -sf {} "$1" \;
}

# No other packaging has them. The build goes on without them, so this never fails.
install_onnxruntime_headers() {
    installer=$(command -v micromamba || command -v mamba || command -v conda) || return 0
    echo "Getting ONNX Runtime's headers with ${installer##*/}"
    folder=$PWD/.deps/onnxruntime
    mkdir -p .deps
    rm -rf "$folder.partial"
    if "$installer" create --yes --quiet --no-deps --prefix "$folder.partial" --override-channels \
        --channel conda-forge 'onnxruntime-cpp=1.24.*=*cpu' >/dev/null; then
        rm -rf "$folder"
        cp -RL "$folder.partial/include/onnxruntime/core/session" "$folder" || true
    fi
    rm -rf "$folder.partial"
}

# PyPI's PyTorch brings gigabytes of CUDA. The examples that need it skip, so this never fails.
install_torch() {
    folder=$PWD/.deps/torch list=tests/requirements-examples.txt
    if cmp -s $list "$folder/requirements.txt" || ! has_program micromamba; then return; fi
    echo "Installing PyTorch, Optimum and Olive into .deps/torch"
    rm -rf "$folder"
    micromamba create --yes --quiet --no-pyc --prefix "$folder" --override-channels \
        --channel conda-forge python=3.12 pytorch-cpu=2.13 nomkl pip >/dev/null &&
        "$folder/bin/python" -m pip install --quiet --no-compile --root-user-action ignore -r $list &&
        cp $list "$folder/requirements.txt" || rm -rf "$folder"
}

case ${1:?name a task} in
torch) install_torch ;;
onnxruntime-headers) install_onnxruntime_headers ;;
arm) install_from_debian arm ;;
windows) install_from_debian windows && tools/windows/install.sh libraries ;;
wine) install_from_debian wine && tools/windows/install.sh python "$2" ;;
mpi) install_mpi ;;
python) install_python ;;
vapoursynth) install_vapoursynth ;;
vapoursynth-headers) unpack_vapoursynth "$2" ;;
auditwheel) has_file .venv/bin/auditwheel || pip_install 'auditwheel>=6.4' patchelf ;;
exports) pip_install -r tests/requirements.txt -r tests/requirements-exports.txt ;;
choose-python) choose_python ;;
nvrtc) install_nvrtc "$2" ;;
nvrtc-for-gpu) if has_library libcuda.so.1 /usr/lib/wsl/lib; then install_nvrtc "$2"; fi ;;
*) install_packages "$@" ;;
esac
