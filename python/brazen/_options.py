"""ONNX Runtime's option objects. Fields that steer only its own executor have no effect."""

import dataclasses
import enum
from collections.abc import Sequence
from typing import Any

import numpy as np

from brazen._engine import EngineOptions
from brazen._library import InvalidArgumentError
from brazen._tensor import Array

_DATA_FOLDER_ENTRY = "session.model_external_initializers_file_folder_path"


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclasses.dataclass
class RunOptions:
    """Accepted by `run` for ONNX Runtime's sake."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    def add_run_config_entry(self, key: str, value: str) -> None:
        """These entries steer ONNX Runtime's arenas and streams, so none has an effect."""


@dataclasses.dataclass
class SessionOptions:
    """`intra_op_num_threads`, `log_severity_level` and the sources of external data take effect."""

    intra_op_num_threads: int = 0
    log_severity_level: int = -1

    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    log_verbosity_level: int = 0
    logid: str = ""

    _entries: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)
    _lent_files: dict[str, Array] = dataclasses.field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise InvalidArgumentError(f"there is no config entry '{key}'; add it first")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, dim_name: str, dim_value: int) -> None:
        """Has no effect: every run is planned for its own extents."""

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """Lend buffers in place of external-data files.

        They are not copied: sessions keep them alive, and they must not change meanwhile.
        """
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            data = np.frombuffer(buffer, np.uint8)
            if not 0 <= length <= data.size:
                raise InvalidArgumentError(
                    f"the buffer for '{name}' has {data.size} bytes, not {length}; give its length"
                )
            self._lent_files[name] = data[:length]


def engine_options(options: SessionOptions, provider_settings: dict[str, str]) -> EngineOptions:
    settings = {"threads": str(max(options.intra_op_num_threads, 0))}
    if folder := options._entries.get(_DATA_FOLDER_ENTRY):
        settings["data_dir"] = folder
    return EngineOptions(
        settings | provider_settings, options._lent_files, options.log_severity_level
    )
