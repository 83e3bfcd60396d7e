"""brazen runs ONNX models on NVIDIA GPUs and on CPUs.

The names are ONNX Runtime's, so `import brazen as ort` ports a program.
"""

from brazen._binding import IOBinding
from brazen._build import build_engine
from brazen._engine import set_default_logger_severity
from brazen._library import (
    DeviceError,
    Error,
    FileError,
    InvalidArgumentError,
    InvalidModelError,
    OutOfMemoryError,
    UnsupportedError,
    library,
)
from brazen._options import ExecutionMode, GraphOptimizationLevel, RunOptions, SessionOptions
from brazen._plugins import onnxruntime_plugin_path, vapoursynth_plugin_path
from brazen._providers import get_available_providers, get_device, preload_dlls
from brazen._session import InferenceSession, ModelMetadata, NodeArg
from brazen._value import OrtValue

__version__: str = library.brazen_version().decode()

__all__ = [
    "DeviceError",
    "Error",
    "ExecutionMode",
    "FileError",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgumentError",
    "InvalidModelError",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "OutOfMemoryError",
    "RunOptions",
    "SessionOptions",
    "UnsupportedError",
    "build_engine",
    "get_available_providers",
    "get_device",
    "onnxruntime_plugin_path",
    "preload_dlls",
    "set_default_logger_severity",
    "vapoursynth_plugin_path",
]
