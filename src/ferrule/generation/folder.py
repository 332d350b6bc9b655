"""Finding a language model's files, and reading its settings."""

import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from ferrule.errors import FerruleError, expect
from ferrule.formats import hub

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
        self._places = [folder, folder.parent] if folder.name == "onnx" else [folder]

    def find(self, name: str) -> Path | None:
        for place in self._places:
            path = self._repo.file(str(place / name)) if self._repo else Path(place / name)
            if path and path.is_file():
                return path
        return None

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
        expect(genai or config, f"{self.name}: it has no genai_config.json or config.json")
        try:
            return (
                _genai(genai)
                if genai
                else _transformers(config, self.json("generation_config.json"))
            )
        except (AttributeError, LookupError, TypeError, ValueError, ZeroDivisionError) as error:
            name = "genai_config.json" if genai else "config.json"
            raise FerruleError(f"{self.name}: {name} is not a decoder's: {error!r}") from error

    @property
    def model(self) -> str:
        """What `load` takes."""
        names = [name] if (name := self._file or self.settings.file) else MODELS
        for name in names:
            place = self._places[0] / name
            if self._repo.file(str(place)) if self._repo else Path(place).is_file():
                return self._repo.address(str(place)) if self._repo else str(place)
        raise FerruleError(f"{self.name}: it has no {' or '.join(names)}")


@dataclass(frozen=True)
class Settings:
    context: int | None  # in tokens
    vocabulary: int
    stops: tuple[int, ...]
    heads: int  # of keys and values
    head_size: int
    file: str | None = None


def _genai(config: dict[str, Any]) -> Settings:
    model, decoder = config["model"], config["model"]["decoder"]
    sizes = int(decoder["num_key_value_heads"]), int(decoder["head_size"])
    limits = int(model["context_length"]), int(model["vocab_size"])
    return Settings(*limits, _tokens(model.get("eos_token_id")), *sizes, str(decoder["filename"]))


def _transformers(config: dict[str, Any], generation: dict[str, Any]) -> Settings:
    config = config | config.get("text_config", {})

    def size(*names: str) -> int:
        return next((int(config[name]) for name in names if config.get(name)), 0)

    heads = size("num_attention_heads", "n_head", "num_heads")
    return Settings(
        size("max_position_embeddings", "n_positions") or None,
        int(config["vocab_size"]),
        _tokens(generation.get("eos_token_id", config.get("eos_token_id"))),
        size("num_key_value_heads") or heads,
        size("head_dim") or size("hidden_size", "n_embd") // (heads or 1),
    )


def _tokens(field: Any) -> tuple[int, ...]:
    return tuple(map(int, [] if field is None else field if isinstance(field, list) else [field]))
