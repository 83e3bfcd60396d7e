"""The builder as a pass of Olive. Run as a module, it prints the list of passes that names it."""

import json
from enum import Enum
from pathlib import Path
from typing import Any

from olive.model import HfModelHandler, ONNXModelHandler
from olive.model.utils import resolve_onnx_path
from olive.package_config import OlivePackageConfig
from olive.passes.onnx.model_builder import ModelBuilder

from brazen._library import InvalidArgumentError
from brazen.genai.models.builder import create_model

__all__ = ["BrazenModelBuilder", "package_config"]


def package_config() -> dict[str, Any]:
    """Return Olive's own passes with ours, for its `package_config`."""
    config: dict[str, Any] = json.loads(
        Path(OlivePackageConfig.get_default_config_path()).read_bytes()
    )
    ours = {"module_path": "brazen.genai.olive.BrazenModelBuilder"}
    config["passes"]["BrazenModelBuilder"] = config["passes"]["ModelBuilder"] | ours
    return config


def _set_search_options(folder: Path, options: dict[str, Any]) -> None:
    path = folder / "genai_config.json"
    config = json.loads(path.read_bytes())
    config["search"] |= options
    draft = path.with_suffix(".new")
    try:
        draft.write_text(json.dumps(config, indent=4))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class BrazenModelBuilder(ModelBuilder):
    """Takes the settings of Olive's `ModelBuilder`, and converts with brazen."""

    def _run_for_config(self, model: Any, config: Any, output_model_path: str) -> Any:
        given = config.model_dump().items()
        options = {key: value.value if isinstance(value, Enum) else value for key, value in given}
        precision, search, extra = map(options.pop, ("precision", "search", "extra_options"))
        attributes = dict(model.model_attributes or {})
        is_annotated = attributes.get("split_assignments") or attributes.get("layer_annotations")
        if options.pop("metadata_only") or is_annotated or not isinstance(model, HfModelHandler):
            raise InvalidArgumentError(
                "BrazenModelBuilder converts a whole HfModel; "
                "use ModelBuilder for metadata_only, splits or layer annotations"
            )
        path = Path(resolve_onnx_path(output_model_path))
        options |= {"filename": path.name, "adapter_path": model.adapter_path} | (extra or {})
        provider = self.EP_MAP.get(self.accelerator_spec.execution_provider, "cpu")
        folder, name = path.parent, options["filename"]
        create_model(model.model_name_or_path, "", folder, precision, provider, **options)
        if search:
            _set_search_options(folder, search)

        model.save_metadata(folder)
        others = {str(file) for file in folder.iterdir() if file.name not in (name, f"{name}.data")}
        attributes["additional_files"] = sorted(
            others.union(attributes.get("additional_files") or [])
        )
        return ONNXModelHandler(folder, onnx_file_name=name, model_attributes=attributes)


if __name__ == "__main__":
    print(json.dumps(package_config(), indent=4))
