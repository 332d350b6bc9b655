"""Finding a language model's files, and reading its settings."""

import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

from ferrule.errors import FerruleError, expect
from ferrule.formats import hub

SETTINGS = "genai_config.json", "config.json"
MOST_WIDTH = 1 << 20  # of one token's keys in one layer
# Where Optimum and Transformers.js put the model, in order of preference.
MODELS = [
    f"{folder}{name}.onnx" for name in ("model", "decoder_model_merged") for folder in ("", "onnx/")
]


class Folder:
    """On this machine or on the hub. Its settings lie beside the model, or in a folder above it."""

    def __init__(self, source: str | os.PathLike[str]) -> None:
        if not isinstance(source, str | os.PathLike):
            raise FerruleError(
                f"a decoder is a folder or an {hub.HUB} address, not {type(source).__name__}"
            )
        self.name = name = os.fsdecode(source)
        self._repo = hub.Repo.of(name) if name.startswith(hub.HUB) else None
        inside = PurePosixPath(self._repo.path) if self._repo else Path(name)
        expect(self._repo or os.path.exists(name), f"{name}: there is no such folder")
        is_file = inside.suffix == ".onnx" if self._repo else os.path.isfile(name)
        self._file, folder = inside.name if is_file else "", inside.parent if is_file else inside
        whole = folder if self._repo else Path(os.path.abspath(folder))
        self._places = [folder, whole.parent] if whole.name == "onnx" else [folder]

    def find(self, name: str) -> Path | None:
        for place in self._places:
            if path := self._file_at(place / name):
                return path
        return None

    def lacks(self, *names: str) -> FerruleError:
        is_offline = self._repo and self._repo.is_offline
        cause = "the hub cannot be reached, and its cache has" if is_offline else "it has"
        return FerruleError(f"{self.name}: {cause} no {' or '.join(names)}")

    def text(self, name: str) -> str | None:
        try:
            return path.read_text("utf-8-sig") if (path := self.find(name)) else None
        except (OSError, ValueError) as error:
            raise FerruleError(f"{self.name}: cannot read {name}: {error}") from error

    def json(self, name: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        try:
            fields = json.loads(self.text(name) or "{}")
        except (ValueError, RecursionError) as error:
            raise FerruleError(f"{self.name}: {name} is not JSON: {error}") from error
        expect(isinstance(fields, dict), f"{self.name}: {name} is not a JSON object")
        return dict(fields)

    @cached_property
    def settings(self) -> "Settings":
        genai = self.json("genai_config.json")
        config = {} if genai else self.json("config.json")
        if not (genai or config):
            raise self.lacks(*SETTINGS)
        try:
            return (
                _genai(genai)
                if genai
                else _transformers(config, self.json("generation_config.json"))
            )
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
            name = "genai_config.json" if genai else "config.json"
            raise FerruleError(f"{self.name}: {name} is not a decoder's: {error!r}") from error

    @property
    def model(self) -> str:
        """What `load` takes."""
        names = [name] if (name := self._file or self.settings.file) else MODELS
        for name in names:
            place = self._places[0] / name
            if self._file_at(place):
                return self._repo.address(str(place)) if self._repo else str(place)
        choices = f"\n{self._repo.choices()}" if self._repo and not self._repo.is_offline else ""
        raise FerruleError(f"{self.lacks(*names)}{choices}")

    def _file_at(self, place: PurePath) -> Path | None:
        if self._repo:
            return self._repo.file(str(place))
        try:
            return Path(place) if Path(place).is_file() else None
        except OSError as error:
            raise FerruleError(f"cannot read {place}: {error.strerror}") from error


@dataclass(frozen=True)
class Settings:
    context: int | None  # in tokens
    vocabulary: int
    stops: tuple[int, ...]
    heads: int  # of keys and values
    head_size: int
    file: str | None = None

    def __post_init__(self) -> None:
        sizes = self.context or 0, self.vocabulary - 1, self.heads, self.head_size
        if min(sizes) < 0 or max(self.heads, 1) * max(self.head_size, 1) > MOST_WIDTH:
            raise ValueError("a size is out of range")


def _genai(config: dict[str, Any]) -> Settings:
    model, decoder = config["model"], config["model"]["decoder"]
    sizes = int(decoder["num_key_value_heads"]), int(decoder["head_size"])
    limits = int(model["context_length"]), int(model["vocab_size"])
    return Settings(*limits, _tokens(model.get("eos_token_id")), *sizes, str(decoder["filename"]))


def _transformers(config: dict[str, Any], generation: dict[str, Any]) -> Settings:
    config = config | (config.get("text_config") or {})

    def size(*names: str) -> int:
        return next((int(config[name]) for name in names if config.get(name)), 0)

    heads = size("num_attention_heads", "n_head", "num_heads")
    return Settings(
        size("max_position_embeddings", "n_positions") or None,
        int(config["vocab_size"]),
        _tokens(generation.get("eos_token_id")) or _tokens(config.get("eos_token_id")),
        size("num_key_value_heads") or heads,
        size("head_dim") or size("hidden_size", "n_embd") // (heads or 1),
    )


def _tokens(field: Any) -> tuple[int, ...]:
    return tuple(map(int, [] if field is None else field if isinstance(field, list) else [field]))
