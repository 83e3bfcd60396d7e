#!/bin/sh
# The part of ../install.sh that fills $BRAZEN_WINDOWS_DEPS, a cache that checkouts share.
#
#   install.sh libraries       those that Debian lacks for mingw-w64, from its source packages
#   install.sh python PYTHON   a Python for Windows with the tests' packages, by that Python's pip
set -eu
root=$(cd "$(dirname "$0")/../.." && pwd)
deps=${BRAZEN_WINDOWS_DEPS:?name a folder for what the build for Windows needs}

# The source package, a package for Linux that comes from it, and CMake's options. PCRE2 is a DLL,
# as it is loaded only when it is needed.
libraries='
zlib           zlib1g-dev
json-c         libjson-c-dev    -DBUILD_TESTING=OFF -DDISABLE_WERROR=ON -DDISABLE_EXTRA_LIBS=ON
libjpeg-turbo  libjpeg-dev      -DENABLE_SHARED=OFF -DWITH_TURBOJPEG=OFF
libpng1.6      libpng-dev       -DPNG_SHARED=OFF -DPNG_EXECUTABLES=OFF -DPNG_TESTS=OFF
pcre2          libpcre2-dev     -DBUILD_SHARED_LIBS=ON -DBUILD_STATIC_LIBS=OFF -DPCRE2_BUILD_PCRE2GREP=OFF -DPCRE2_BUILD_TESTS=OFF
utf8proc       libutf8proc-dev
'

# Runs a program of apt on the sources of this system's packages, with lists of its own.
with_sources() {
    program=$1
    shift
    "$program" -qq -o Dir::Etc::sourcelist=/dev/null -o Dir::Etc::sourceparts="$work/sources" \
        -o Dir::State::lists="$work/lists" -o Dir::Cache="$work" -o APT::Sandbox::User= "$@"
}

list_sources() {
    mkdir -p "$work/sources" "$work/lists/partial"
    for file in /etc/apt/sources.list /etc/apt/sources.list.d/*; do
        [ ! -f "$file" ] ||
            sed 's/^deb /deb-src /; s/^Types:.*/Types: deb-src/' "$file" >"$work/sources/${file##*/}"
    done
    with_sources apt-get update 2>/dev/null || true # some repositories have no sources
}

# A mirror may list a version before it has its files, so this takes the newest that it has.
unpack_source() {
    for version in $(with_sources apt-cache madison "$1" | cut -d '|' -f 2 | sort -ruV); do
        with_sources apt-get source "$1=$version" && return
    done
    return 1
}

# Debian's copy lacks the files that its own build for Windows needs.
build_zlib() {
    x86_64-w64-mingw32-gcc-win32 -O2 -c zlib-*/*.c &&
        x86_64-w64-mingw32-ar rcs "$prefix/lib/libz.a" ./*.o &&
        cp zlib-*/zlib.h zlib-*/zconf.h "$prefix/include"
}

build_with_cmake() {
    cmake -S "$package"-*/ -B build -G Ninja --toolchain "$root/cmake/mingw.cmake" \
        -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_FLAGS_RELEASE='-O2 -DNDEBUG' \
        -DCMAKE_INSTALL_PREFIX="$prefix" -DCMAKE_INSTALL_LIBDIR="$prefix/lib" \
        -DBUILD_SHARED_LIBS=OFF "$@" &&
        cmake --build build --target install/strip
}

# Takes a row of the table. The licence comes last, as the sign of success, and names the version.
build_library() (
    package=$1
    shift 2
    mkdir "$work/$package" && cd "$work/$package" && exec >"../$package.log" 2>&1 &&
        unpack_source "$package" &&
        if [ "$package" = zlib ]; then build_zlib; else build_with_cmake "$@"; fi &&
        printf '%s %s\n\n' "$package" "$version" | cat - "$package"-*/debian/copyright \
            >"$prefix/licenses/$package.txt"
)

# Most of the time goes into configuring, which uses one core, so all are built at once, after zlib.
# shellcheck disable=SC2046 # each option is an argument
build_libraries() {
    echo "Building the libraries for Windows into $prefix"
    rm -rf "$prefix" "$work"
    mkdir -p "$prefix/include" "$prefix/lib" "$prefix/licenses"
    list_sources
    packages=$(echo "$libraries" | cut -d ' ' -f 1)
    for package in $packages; do
        build_library $(echo "$libraries" | grep "^$package") &
        [ "$package" != zlib ] || wait
    done
    wait
    for package in $packages; do
        [ -e "$prefix/licenses/$package.txt" ] && continue
        tail -n 20 "$work/$package.log" >&2
        echo "$package cannot be built for Windows; see $work/$package.log" >&2
        exit 1
    done
    cp /usr/include/xxhash.h "$prefix/include"
    sed '/\*\//q' /usr/include/xxhash.h >"$prefix/licenses/xxhash.txt"
    rm -rf "$work"
    cksum <"$0" >"$prefix/installed"
}

# They read strangers' files, and are shipped, so they should have Debian's latest fixes.
warn_of_outdated() {
    echo "$libraries" | grep . | while read -r package sibling _; do
        built=$(sed -n '1s/.* //p' "$prefix/licenses/$package.txt")
        latest=$(LC_ALL=C apt-cache policy "$sibling" | sed -n 's/+b[0-9]*$//; s/.*Candidate: //p')
        dpkg --compare-versions "$built" ge "$latest" ||
            echo "warning: $package for Windows is $built, but Debian has $latest; before a" \
                "release, remove $prefix and build from a mirror that has its source" >&2
    done
}

install_libraries() {
    prefix=$deps/libraries work=$deps/work
    [ "$(cat "$prefix/installed" 2>/dev/null)" = "$(cksum <"$0")" ] || build_libraries
    warn_of_outdated
}

install_python() {
    folder=$deps/python requirements=$root/tests/windows/requirements.txt
    cmp -s "$requirements" "$folder/requirements.txt" && return
    installer=$(command -v micromamba || command -v mamba || command -v conda) || {
        echo "The tests need conda-forge's Python for Windows; put micromamba on the PATH" >&2
        exit 1
    }
    echo "Installing a Python for Windows into $folder"
    rm -rf "$folder"
    CONDA_SUBDIR=win-64 "$installer" create --yes --quiet --prefix "$folder" --override-channels \
        --channel conda-forge python=3.12 >/dev/null
    "$1" -m pip install --quiet --disable-pip-version-check --no-compile --platform win_amd64 \
        --python-version 3.12 --ignore-requires-python --only-binary :all: --no-deps --upgrade \
        --target "$folder/Lib/site-packages" --requirement "$requirements"
    cp "$requirements" "$folder"
}

mkdir -p "$deps"
exec 9>"$deps/lock"
flock 9 # another checkout may be filling it
task=$1
shift
"install_$task" "$@"
