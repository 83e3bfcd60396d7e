"""Names that programs for text mention beside those for multimodal models, and need to import."""

from typing import NoReturn

from brazen._library import UnsupportedError


class _Media:
    @classmethod
    def open(cls, *_: object) -> NoReturn:
        raise UnsupportedError(
            f"brazen's generator takes no {cls.__name__.lower()}; give it a prompt of text alone"
        )

    open_bytes = open


class Images(_Media):
    """Cannot be opened."""


class Audios(_Media):
    """Cannot be opened."""
