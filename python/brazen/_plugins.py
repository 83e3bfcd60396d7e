"""Finds the plugins, which lie beside the library if its build had their headers."""

from brazen._library import LIBRARY_FILE, LIBRARY_PATH, FileError


def _plugin_path(name: str, remedy: str) -> str:
    path = LIBRARY_PATH.resolve().with_name(LIBRARY_FILE.format(name))
    if not path.exists():
        raise FileError(f"{path} is missing, as brazen was built without its headers; {remedy}")
    return str(path)


def onnxruntime_plugin_path() -> str:
    """The provider's library, for ONNX Runtime's `register_execution_provider_library`."""
    return _plugin_path(
        "brazen_onnxruntime",
        "build or install brazen again with micromamba or conda on the PATH, or with the variable "
        "ONNXRUNTIME_INCLUDE_DIR naming the include folder of ONNX Runtime 1.24 or later",
    )


def vapoursynth_plugin_path() -> str:
    """The plugin's library, for VapourSynth's `core.std.LoadPlugin`."""
    return _plugin_path(
        "brazen_vapoursynth",
        "run `make vapoursynth` in brazen's source, which gets them, and install brazen again",
    )
