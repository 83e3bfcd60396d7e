"""Sets brazen up in VapourSynth, also under the names by which vs-mlrt calls TensorRT.

It only makes links, and lists them in a record in the plugin folder, from which it undoes them.
On Windows, where links need a privilege, copies take their place.
"""

import importlib
import json
import os
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from brazen._command import CommandParser
from brazen._library import PROGRAM_FILE, WINDOWS
from brazen._plugins import vapoursynth_plugin_path

__all__: list[str] = []

ALIASES = ("trt", "trt_rtx")
BUILDERS = (PROGRAM_FILE.format("trtexec"), PROGRAM_FILE.format("tensorrt_rtx"))
# vs-mlrt looks for its builders beside the first of its plugins that is loaded; ours follow these.
EARLIER_PLUGINS = ("ov", "ort", "ncnn")
RECORD = "brazen-links.json"
SET_ASIDE = ".before-brazen"


class SetupError(Exception):
    """The message gives the cause and the remedy."""


def import_vapoursynth() -> Any:
    try:
        return importlib.import_module("vapoursynth")
    except ImportError as error:
        raise SetupError(f"{error}; run this with the Python that VapourSynth uses") from None


def default_folder() -> Path:
    find = getattr(import_vapoursynth(), "get_plugin_dir", None)
    if not find:
        raise SetupError("this VapourSynth does not name its plugin folder; give --plugin-dir")
    return Path(find())


def loaded_plugins() -> dict[str, Path]:
    """The files of vs-mlrt's plugins and of ours, as far as VapourSynth loads them by itself."""
    core = import_vapoursynth().core
    return {
        name: Path(os.fsdecode(getattr(core, name).Version()["path"]))
        for name in (*EARLIER_PLUGINS, *ALIASES, "brazen")
        if hasattr(core, name)
    }


def loaded_plugins_apart() -> dict[str, Path]:
    """The same from another process, as Windows cannot replace a library that this one loaded."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(loaded_plugins).result()


def plan_links(folder: Path, with_aliases: bool) -> dict[Path, Path]:
    """Maps each link to its target.

    An alias takes the place of a plugin of its name, so that vs-mlrt still finds its models.
    """
    plugin = Path(vapoursynth_plugin_path())
    loaded = loaded_plugins_apart() if WINDOWS else loaded_plugins()
    links = {loaded.get("brazen", folder / plugin.name): plugin}
    if not with_aliases:
        return links
    homes = [loaded[name].parent for name in EARLIER_PLUGINS if name in loaded][:1]
    for name in ALIASES:
        alias = plugin.with_stem(f"{plugin.stem}_{name}")
        place = loaded.get(name, folder / alias.name)
        links[place] = alias
        homes.append(place.parent)
        if WINDOWS:  # a copy of an alias seeks the plugin beside itself
            links[place.with_name(plugin.name)] = plugin
    command = plugin.with_name(PROGRAM_FILE.format("brazen"))
    for home in homes:
        links |= {home / "vsmlrt-cuda" / name: command for name in BUILDERS}
    return links


def read_record(folder: Path) -> dict[Path, Path]:
    try:
        links = json.loads((folder / RECORD).read_bytes())
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise SetupError(f"{folder / RECORD} is damaged ({error}); remove it") from None
    return {Path(link): Path(target) for link, target in links.items()}


def write_record(folder: Path, links: dict[Path, Path]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f"{RECORD}.new"
    draft.write_text(json.dumps({str(link): str(to) for link, to in links.items()}, indent=1))
    draft.replace(folder / RECORD)


def leads_to(link: Path, *targets: Path | None) -> bool:
    if WINDOWS:  # a copy may be of an earlier release, so it is known by the name in its messages
        return link.is_file() and b"brazen" in link.read_bytes()
    return link.is_symlink() and link.readlink() in targets


def aside(path: Path) -> Path:
    return path.with_name(path.name + SET_ASIDE)


def install(folder: Path, with_aliases: bool, replace: bool) -> None:
    earlier, links = read_record(folder), plan_links(folder, with_aliases)
    foreign = [
        link
        for link, target in links.items()
        if os.path.lexists(link) and not leads_to(link, target, earlier.get(link))
    ]
    if foreign and not replace:
        raise SetupError(
            f"another installation has {', '.join(map(str, foreign))}; add --replace to set that "
            "aside until `uninstall`, or --no-trt to leave it and set up core.brazen alone"
        )
    for path in foreign:
        if os.path.lexists(aside(path)):
            raise SetupError(f"{aside(path)} is from an earlier setup; remove it, or {path}")
    # The record comes first, so that a setup that fails halfway can be undone too.
    write_record(folder, earlier | links)
    for link, target in links.items():
        if link in foreign:
            link.rename(aside(link))
            print(f"set aside {aside(link)}")
        link.parent.mkdir(exist_ok=True)
        link.unlink(missing_ok=True)
        if WINDOWS:
            shutil.copyfile(target, link)
        else:
            link.symlink_to(target)
        print(f"{'copied' if WINDOWS else 'linked'} {link}")


def uninstall(folder: Path) -> None:
    links = read_record(folder)
    if not links:
        print(f"nothing is set up in {folder}")
    for link, target in links.items():
        if leads_to(link, target):
            link.unlink()
            print(f"removed {link}")
        if os.path.lexists(aside(link)) and not os.path.lexists(link):
            aside(link).rename(link)
            print(f"restored {link}")
        if link.name in BUILDERS and link.parent.is_dir() and not any(link.parent.iterdir()):
            link.parent.rmdir()
    (folder / RECORD).unlink(missing_ok=True)


def main() -> int:
    parser = CommandParser("vapoursynth", __doc__, "install")
    parser.add_argument("action", choices=["install", "uninstall"])
    parser.add_argument("--plugin-dir", type=Path, help="a folder that VapourSynth loads by itself")
    parser.add_argument("--no-trt", action="store_true", help="set up core.brazen alone")
    parser.add_argument("--replace", action="store_true", help="set a real vs-mlrt's files aside")
    options = parser.read()
    try:
        folder = (options.plugin_dir or default_folder()).absolute()
        if options.action == "install":
            install(folder, not options.no_trt, options.replace)
        else:
            uninstall(folder)
    except (SetupError, OSError) as error:
        print(f"brazen: error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
