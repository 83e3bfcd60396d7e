# make                     build build/brazen, and the libraries beside it
# make demo                upscale a picture
# make vapoursynth         build the VapourSynth plugin too
# make test                run the tests: on the CPU, and on a GPU or its stand-in
# make test-sanitizer      the same under AddressSanitizer and UndefinedBehaviorSanitizer
# make test-faults         fail each allocation, driver call and write in turn, under those
# make test-threads        concurrent use, under ThreadSanitizer
# make test-large          tensors of over 2^31 elements; takes 7 GB of memory
# make test-gpu            the tests on a real GPU, failing without one
# make test-gpu-sanitizer  each tactic under compute-sanitizer's memcheck and racecheck
# make test-arm            the CPU backend, cross-compiled for 64- and 32-bit ARM, under qemu
# make test-x86            its kernels at every level of x86, with the intrinsics in plain C
# make test-fuzz           a short and repeatable run of libFuzzer on each parser
# make fuzz                a long one, of FUZZ_SECONDS for each of FUZZ_TARGETS
# make wheel               build a wheel for other Linux machines, in build/dist
# make test-package        test that, `pip install` from git, and `cmake --install`
# make windows             cross-compile for Windows, and pack a wheel and a zip
# make test-windows        test those under Wine
# make test-exports        trained models from Hugging Face, against ONNX Runtime; downloads 1 GB
# make test-docs           run the examples of the README and of docs/; downloads 600 MB
# make lint, make format   check the code, or tidy its layout
#
# All but plain `make` first install what they lack; see tools/install.sh.
#
# BUILD=DIR          where to build
# CMAKE_FLAGS=...    such as -DBRAZEN_WERROR=ON
# PYTEST_FLAGS=...   such as "tests/test_model.py -k sparse"
# PYTHON=PROGRAM     a Python that has the tests' packages, in place of .venv
# SANITIZER_TOOLS=... those of compute-sanitizer to run
# PREBUILT=1         test the files in BUILD as they are, say on a machine that cannot build them

BUILD ?= build
JOBS ?= $(shell nproc)
VENV_PYTHON := .venv/bin/python
PYTHON ?= $(VENV_PYTHON)

MAKEFLAGS += --no-print-directory
export PATH := $(PATH):$(CURDIR)/.venv/bin
export CMAKE_PREFIX_PATH := $(CURDIR)/.deps/usr$(CMAKE_PREFIX_PATH:%=:%)

INSTALL := tools/install.sh
INSTALL_PYTHON = $(if $(filter $(VENV_PYTHON),$(PYTHON)),$(INSTALL) python)
PYTEST = BRAZEN_BUILD="$(abspath $(BUILD))" $(RUN_UNDER) $(PYTHON) -m pytest -q -n $(WORKERS) \
         --dist worksteal $(PYTEST_FLAGS)
WORKERS ?= $(shell nproc | awk '{ print $$1 < 8 ? $$1 : 8 }')

SOURCES = $(shell find bench cli examples include plugins src tests 2>/dev/null \
                  -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh' -o -name '*.[ch]pp' -o -name '*.cc')

.PHONY: all demo vapoursynth test test-sanitizer test-faults test-threads test-large test-gpu test-gpu-sanitizer test-arm test-x86 test-fuzz fuzz wheel test-package windows test-windows test-docs test-exports test-build lint format clean
.NOTPARALLEL:

all:
	@cmake -S . -B $(BUILD) --log-level=WARNING $(CMAKE_FLAGS)
	@cmake --build $(BUILD) --parallel $(JOBS)

demo:
	@$(INSTALL) build
	@$(MAKE) all
	@$(INSTALL) nvrtc-for-gpu $(BUILD)
	$(BUILD)/brazen upscale examples/demo.png $(BUILD)/demo_upscaled.png
	@echo "The upscaled picture is $(abspath $(BUILD))/demo_upscaled.png"

vapoursynth:
	@$(INSTALL) build
	@$(INSTALL) vapoursynth
	@$(MAKE) all
	@$(INSTALL) nvrtc-for-gpu $(BUILD)

test-build:
	@$(INSTALL_PYTHON)
ifndef PREBUILT
	@$(INSTALL) build test
	@$(INSTALL) mpi
	@$(INSTALL) vapoursynth
	@$(MAKE) all CMAKE_FLAGS="-DBRAZEN_TESTS=ON $(CMAKE_FLAGS)"
endif
	@$(INSTALL) nvrtc $(BUILD)

test: test-build
	@$(PYTEST)

test-large: WORKERS = 0
test-large: test-build
	@$(PYTEST) tests/large

test-exports: test-build
	@$(if $(INSTALL_PYTHON),$(INSTALL) exports)
	@BRAZEN_EXPORTS="$${BRAZEN_EXPORTS:-$(abspath $(BUILD))/exports}" \
	    $(MAKE) test WORKERS=0 PYTEST_FLAGS="$(wildcard tests/test_*exports.py) $(PYTEST_FLAGS)"

test-docs:
	@$(INSTALL) torch
	@BRAZEN_EXAMPLES=1 $(MAKE) test PYTEST_FLAGS="tests/test_manual_examples.py -rs $(PYTEST_FLAGS)"

# $(call cross_compile,TRIPLE) and $(call test_emulated,FOLDER,EMULATOR)
cross_compile = $(MAKE) all BUILD=$(BUILD)/$1 CMAKE_FLAGS="-DBRAZEN_EMULATED=ON \
    -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_C_COMPILER=$1-gcc -DCMAKE_EXE_LINKER_FLAGS=-static \
    $(CMAKE_FLAGS)"
test_emulated = BRAZEN_TEST_GPU=none BRAZEN_EMULATOR="$2" BRAZEN_EMULATED_BUILD="$(BUILD)/$1" \
    $(PYTEST)
EMULATED_TESTS := tests/test_unit.py $(wildcard tests/test_cpu*.py) \
                  tests/test_node_cases.py

# A Cortex-A53 has plain NEON, an A76 the dot product, and `max` I8MM and BF16 too. qemu 7 itself
# aborts when a forked child starts threads.
test-arm: PYTEST_FLAGS = $(EMULATED_TESTS) -k "not avx and not cuda and not survives_a_fork"
test-arm: test-build
	@$(INSTALL) arm
	@$(call cross_compile,aarch64-linux-gnu)
	@$(call test_emulated,aarch64-linux-gnu,qemu-aarch64 -cpu cortex-a53)
	@$(call test_emulated,aarch64-linux-gnu,qemu-aarch64 -cpu cortex-a76)
	@$(call test_emulated,aarch64-linux-gnu,qemu-aarch64 -cpu max)
	@$(call cross_compile,arm-linux-gnueabihf)
	@$(call test_emulated,arm-linux-gnueabihf,qemu-arm)

# `make test` runs the same at the levels that the processor has.
test-x86: PYTEST_FLAGS = $(EMULATED_TESTS) -k "avx or microkernels"
test-x86: test-build
	@cmake --build $(BUILD) --parallel $(JOBS) --target plain_x86
	@$(call test_emulated,plain-x86,env)

FUZZ_BUILD = $(BUILD)/fuzz
FUZZ_SECONDS ?= 1800

fuzz: FUZZ_FLAGS = --seconds $(FUZZ_SECONDS)
fuzz test-fuzz: test-build
	@$(INSTALL) fuzz
	@cmake -S tests/fuzz -B $(FUZZ_BUILD) --log-level=WARNING -DCMAKE_C_COMPILER=clang $(CMAKE_FLAGS)
	@cmake --build $(FUZZ_BUILD) --parallel $(JOBS)
	@BRAZEN_BUILD="$(abspath $(BUILD))" BRAZEN_TEST_GPU=none PYTHONPATH=python:tests \
	    $(PYTHON) tests/fuzz/run.py $(FUZZ_FLAGS) $(FUZZ_BUILD) $(FUZZ_TARGETS)

wheel:
	@$(INSTALL) build
	@$(INSTALL) mpi
	@$(INSTALL) auditwheel
	@tools/wheel.sh . $(BUILD)/dist

test-package:
	@$(INSTALL) package
	@$(INSTALL) auditwheel
	@BRAZEN_PACKAGES=1 $(MAKE) test WORKERS=0 \
	    PYTEST_FLAGS="$(wildcard tests/test_package_*.py) -rs $(PYTEST_FLAGS)"

# What Windows needs takes minutes to get, so checkouts share it.
export BRAZEN_WINDOWS_DEPS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/brazen-windows
WINDOWS_BUILD = $(BUILD)/windows
WINDOWS_SOURCES = $(wildcard src/base/os_windows_*.c tests/unit/*_windows.c tests/windows/*.c)

windows:
	@$(INSTALL) build
	@$(INSTALL) windows
	@$(INSTALL) vapoursynth
	@CMAKE_TOOLCHAIN_FILE=$(CURDIR)/cmake/mingw.cmake $(MAKE) all BUILD=$(WINDOWS_BUILD) \
	    CMAKE_FLAGS="-DBRAZEN_TESTS=ON $(CMAKE_FLAGS)"
	@rm -rf $(WINDOWS_BUILD)/dist
	@python3 tools/windows/package.py $(WINDOWS_BUILD) $(BRAZEN_WINDOWS_DEPS)/libraries/licenses \
	    $(WINDOWS_BUILD)/dist

test-windows: windows
	@$(INSTALL_PYTHON)
	@$(INSTALL) wine $(PYTHON)
	@tests/windows/run.sh $(WINDOWS_BUILD) $(PYTEST_FLAGS)

# Python is not instrumented, so the runtime is preloaded, and it never frees all of its memory,
# so leaks are sought only in programs that have an options file.
test-sanitizer:
	@$(MAKE) test BUILD=$(BUILD)/sanitizer CMAKE_FLAGS="-DBRAZEN_SANITIZE=ON $(CMAKE_FLAGS)" \
	    RUN_UNDER='LD_PRELOAD="$(shell $(CC) -print-file-name=libasan.so) libstdc++.so.6" \
	    ASAN_OPTIONS="$(ASAN_FLAGS)" UBSAN_OPTIONS=print_stacktrace=1:abort_on_error=1'

# There each allocation from an arena reaches the allocator, and so can be made to fail.
test-faults: export BRAZEN_FAULTS ?= places
test-faults:
	@$(MAKE) test-sanitizer PYTEST_FLAGS="-m faults $(PYTEST_FLAGS)"

ASAN_FLAGS := abort_on_error=1:allocator_may_return_null=1:protect_shadow_gap=0:detect_leaks=0
ASAN_FLAGS := $(ASAN_FLAGS):include_if_exists=$(CURDIR)/tests/sanitizer/%b.options

# Python and the stand-in stay as they are. ThreadSanitizer may not start where addresses are very
# random, and a container may forbid `setarch` to change that.
test-threads: PYTEST_FLAGS = tests/test_threads.py tests/test_unit.py -k "threads or pool_takes"
test-threads: test-build
	@cmake -S . -B $(BUILD)/threads --log-level=WARNING -DBRAZEN_TESTS=ON -DCMAKE_BUILD_TYPE=None \
	    -DCMAKE_C_FLAGS="-O1 -g1 -fsanitize=thread" -DBRAZEN_GET_HEADERS=OFF $(CMAKE_FLAGS)
	@cmake --build $(BUILD)/threads --parallel $(JOBS) --target concurrent_use unit_tests brazen_command
	@TSAN_OPTIONS=halt_on_error=1 BRAZEN_EMULATED_BUILD="$(BUILD)/threads" \
	    BRAZEN_EMULATOR="$$(setarch -R true 2>/dev/null && echo setarch -R || echo env)" $(PYTEST)

# Machines with a GPU often have the packages and no network, so their own Python will do.
test-gpu test-gpu-sanitizer: export BRAZEN_TEST_GPU := real
test-gpu test-gpu-sanitizer: PYTHON = $(shell $(INSTALL) choose-python)

test-gpu: test-build
	@$(PYTEST)

COMPUTE_SANITIZER ?= $(shell PATH="$(PATH):$${CUDA_HOME:-/usr/local/cuda}/bin" command -v compute-sanitizer)
SANITIZER_TOOLS ?= memcheck racecheck
test-gpu-sanitizer: PYTEST_FLAGS = tests/test_each_tactic.py -k test_launch
test-gpu-sanitizer: RUN_UNDER = $(COMPUTE_SANITIZER) --tool $$tool --target-processes all \
                                --error-exitcode 1 --report-api-errors no --require-cuda-init no
test-gpu-sanitizer: test-build
	$(if $(COMPUTE_SANITIZER),,$(error compute-sanitizer is missing; install the CUDA toolkit))
	@for tool in $(SANITIZER_TOOLS); do $(PYTEST) || failed=1; done; exit $$failed

lint:
	@$(INSTALL) build test lint
	@$(INSTALL) mpi
	@$(INSTALL) vapoursynth
	@$(INSTALL_PYTHON)
	@cmake -S . -B $(BUILD) --log-level=WARNING -DBRAZEN_TESTS=ON $(CMAKE_FLAGS)
	@echo clang-format && clang-format --dry-run --Werror $(SOURCES)
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy
	$(PYTHON) tools/tidy.py $(BUILD)
	$(if $(wildcard $(FUZZ_BUILD)),$(PYTHON) tools/tidy.py $(FUZZ_BUILD) tests/fuzz)
	$(if $(wildcard $(WINDOWS_BUILD)),$(PYTHON) tools/tidy.py $(WINDOWS_BUILD) $(WINDOWS_SOURCES))

format:
	@$(INSTALL) lint
	@$(INSTALL_PYTHON)
	@clang-format -i $(SOURCES)
	@$(PYTHON) -m ruff format

clean:
	@test ! -e $(BUILD)/CMakeCache.txt -o -e $(BUILD)/CMakeLists.txt || rm -rf $(BUILD)
