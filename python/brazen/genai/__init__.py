"""Language models, under the names that `onnxruntime_genai` has."""

from brazen.genai._generator import Generator, GeneratorParams
from brazen.genai._media import Audios, Images
from brazen.genai._model import Config, Model
from brazen.genai._tokenizer import Tokenizer, TokenizerStream

__all__ = [
    "Audios",
    "Config",
    "Generator",
    "GeneratorParams",
    "Images",
    "Model",
    "Tokenizer",
    "TokenizerStream",
]
