"""The command lines of the modules that `python -m` runs."""

import argparse
import difflib
import sys
from typing import Any


class CommandParser(argparse.ArgumentParser):
    """As the `brazen` command does, it shows an example, and answers a typo with a suggestion."""

    def __init__(self, module: str, description: str | None, example: str) -> None:
        self.names: list[str] = []
        command, text = f"python -m brazen.{module}", (description or "").strip()
        super().__init__(
            command,
            description=f"{text}\n\nexample:\n  {command} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    def add_argument(self, *names: str, **settings: Any) -> argparse.Action:
        self.names += [name for name in names if name.startswith("--")]
        return super().add_argument(*names, **settings)

    def read(self) -> argparse.Namespace:
        """Typos come first, as argparse would only say that the real option is missing."""
        for word in (word.partition("=")[0] for word in sys.argv[1:]):
            if not word.startswith("--") or any(name.startswith(word) for name in self.names):
                continue
            for name in difflib.get_close_matches(word, self.names, n=1):
                self.error(f"unknown option '{word}'; did you mean '{name}'?")
        return self.parse_args()
