"""The conversions between element types, against ml_dtypes, numpy and exact arithmetic."""

import ctypes
import itertools
import math

import ml_dtypes
import numpy as np
import onnx
import pytest

from environment import BUILD

SMALL_FLOATS = [
    "float16",
    "bfloat16",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float4_e2m1fn",
]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (2, 4, 8, 16, 32, 64)]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(scope="module")
def library():
    return ctypes.CDLL(str(BUILD / "tests" / "libnumbers.so"))


def type_number(name):
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name))


def storage(name):
    """The engine gives an integer of under 8 bits a byte, which holds its value."""
    return np.dtype(name[:-1] + "8" if name.endswith(("int2", "int4")) else name)


@pytest.fixture
def convert(library):
    def run(values, target, source=None):
        # Both arrays start at odd addresses.
        given = np.frombuffer(b"\0" + values.tobytes(), np.uint8)[1:]
        result = np.zeros(values.size * storage(target).itemsize + 1, np.uint8)[1:]
        library.number_convert(
            type_number(target),
            result.ctypes,
            type_number(source or values.dtype),
            given.ctypes,
            ctypes.c_size_t(values.size),
        )
        return result.copy().view(storage(target))

    return run


def every_value(name):
    codes = np.arange(2 ** ml_dtypes.finfo(name).bits, dtype=f"u{np.dtype(name).itemsize}")
    return codes.view(name)


def ladder(name):
    values = every_value(name).astype(np.float64)
    return np.unique(values[np.isfinite(values)])


def assert_same(actual, expected):
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("name", SMALL_FLOATS)
@pytest.mark.parametrize("wide", ["float32", "float64"])
def test_every_code_decodes(convert, name, wide):
    values = every_value(name)
    assert_same(convert(values, wide), values.astype(wide))


@pytest.mark.parametrize("name", SMALL_FLOATS)
def test_floats_round_as_in_ml_dtypes(convert, name):
    steps = ladder(name)
    steps = np.append(steps, 2 * steps[-1] - steps[-2])
    ties = ((steps[1:] + steps[:-1]) / 2).astype(np.float32)
    anything = np.random.default_rng(0).integers(0, 2**32, 100_001, np.uint32).view(np.float32)
    special = np.float32([0, -0.0, np.inf, -np.inf, np.nan])
    near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    values = np.concatenate([special, ties, *near, steps.astype(np.float32), anything])
    if name == "float8_e8m0fnu":
        # Some releases of ml_dtypes round these up, though the lowest value is the nearest.
        disputed = (values > 2.0**-127) & (values < 1.5 * 2.0**-127)
        assert (convert(values[disputed], name).astype(np.float64) == 2.0**-127).all()
        values = values[~disputed]
    assert_same(convert(values, name), values.astype(name))


def test_short_runs_of_halves_convert_as_long_ones_do(convert):
    values = np.random.default_rng(0).standard_normal(2100) * np.logspace(-9, 6, 2100)
    for run in values.astype(np.float32).reshape(-1, 7):
        halves = run.astype(np.float16)
        assert_same(convert(run, "float16"), halves)
        assert_same(convert(halves, "float32"), halves)


@pytest.mark.parametrize("name", SMALL_FLOATS)
def test_doubles_round_once(convert, name):
    steps = ladder(name)
    ties = (steps[1:] + steps[:-1]) / 2
    np.testing.assert_array_equal(
        convert(np.nextafter(ties, np.inf), name).astype(float), steps[1:]
    )
    np.testing.assert_array_equal(
        convert(np.nextafter(ties, -np.inf), name).astype(float), steps[:-1]
    )


@pytest.mark.parametrize(("name", "power"), [("int32", 30), ("int64", 62), ("uint64", 63)])
def test_large_integers_round_once(convert, name, power):
    low, step = 2**power, 2 ** (power - 7)
    values = np.array([low + step // 2 + side for side in (-1, 0, 1)], name)
    assert convert(values, "bfloat16").astype(float).tolist() == [low, low, low + step]


def wrap(value, name):
    info = ml_dtypes.iinfo(name)
    return (value - int(info.min)) % 2**info.bits + int(info.min)


def test_integers_wrap(convert):
    samples = [0, 1, -1, 2, 7, -8, 200, -129, 2**15, 2**31, 2**32 + 5, 2**63 - 1, -(2**63)]
    for source, target in itertools.product(INTEGERS, repeat=2):
        values = np.array([wrap(value, source) for value in samples], storage(source))
        expected = [wrap(value, target) for value in values.tolist()]
        assert convert(values, target, source).tolist() == expected, (source, target)
        for other in ("bool", "float32", "float64"):
            assert convert(values, other, source).tolist() == values.astype(other).tolist()


@pytest.mark.parametrize("source", ["float32", "float64"])
def test_floats_truncate_and_saturate(convert, source):
    values = np.array([0, 0.9, -1.9, 300.5, 2.0**63, 1e30, -1e30, np.inf, np.nan], source)
    for target in INTEGERS:
        highest = 2**64 - 1 if target == "uint64" else 2**63 - 1
        whole = [
            0 if math.isnan(x) else int(min(max(x, -(2**63)), highest)) for x in values.tolist()
        ]
        assert convert(values, target).tolist() == [wrap(x, target) for x in whole], target
    assert convert(values, "bool").tolist() == values.astype(bool).tolist()


@pytest.mark.parametrize("name", [*SMALL_FLOATS, "float32", "float64", *INTEGERS])
def test_ranges(library, name):
    info = ml_dtypes.iinfo(name) if name in INTEGERS else ml_dtypes.finfo(name)
    library.number_lowest.restype = library.number_highest.restype = ctypes.c_double
    assert library.number_lowest(type_number(name)) == float(info.min)
    assert library.number_highest(type_number(name)) == float(info.max)
