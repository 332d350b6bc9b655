"""Downloading a model, and the files that it keeps beside it, from the Hugging Face Hub."""

import glob
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote, unquote

from ferrule.errors import FerruleError, blame
from ferrule.formats.side_files import onnx_side_files

HUB = "hf://"
# As huggingface_hub spells it: a revision's slashes are written %2F, but for these two kinds.
ADDRESS = re.compile(
    r"(?P<repo>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>(?>refs/pr/\d+|refs/convert/[\w.-]+|[^/]+)))?"
    r"(?:/(?P<file>[^/].*)?)?"
)
MODEL_SUFFIXES = ".onnx", ".tflite", ".lite", ".pb", ".pbtxt"
NO_MODELS = "fingerprint.pb", "keras_metadata.pb"  # they lie beside a SavedModel
MOST_LISTED = 50  # in an error


def is_repo(source: str) -> bool:
    """Whether it is an address that names no file."""
    return source.startswith(HUB) and not Repo.of(source).path


def download(address: str) -> tuple[Path, Callable[[bytes], None]]:
    """The model's file, and what downloads its side files, given its bytes.

    Only those bytes name the side files, and a warm start of a model with none never reads them.
    """
    forms = f"an address like {HUB}owner/repo/path or {HUB}owner/repo@revision/path"
    if not (match := ADDRESS.fullmatch(address.removeprefix(HUB))):
        raise FerruleError(f"expected {forms}")
    huggingface_hub = _client()
    if not match["file"]:
        raise FerruleError(f"expected {forms}\n{Repo.of(address).choices()}")
    repo, file = match["repo"], PurePosixPath(match["file"])
    revision = match["revision"] and unquote(match["revision"])
    with _downloading():
        try:
            path = Path(huggingface_hub.hf_hub_download(repo, str(file), revision=revision))
        except huggingface_hub.errors.EntryNotFoundError as error:
            if isinstance(error, huggingface_hub.errors.LocalEntryNotFoundError):  # it is offline
                raise
            raise FerruleError(f"there is no such file\n{Repo.of(address).choices()}") from error
        # A branch may move meanwhile, so the rest comes from the commit that names this snapshot.
        commit = path.parents[len(file.parts) - 1].name
        if path.stem == "saved_model":
            variables = glob.escape(str(file.parent / "variables")) + "/*"
            huggingface_hub.snapshot_download(repo, revision=commit, allow_patterns=variables)

    def download_side_files(data: bytes) -> None:
        with _downloading():
            for side in onnx_side_files(data):
                huggingface_hub.hf_hub_download(repo, str(file.parent / side), revision=commit)

    return path, download_side_files


@dataclass
class Repo:
    """A folder on the hub. Once it has given one file, all others come from the same commit."""

    name: str
    revision: str | None
    path: str
    is_offline: bool = False  # whether a file was missing only from the client's cache

    @staticmethod
    def of(address: str) -> "Repo":
        if not (match := ADDRESS.fullmatch(address.removeprefix(HUB))):
            raise FerruleError(f"{address}: expected an address like {HUB}owner/repo")
        revision = match["revision"] and unquote(match["revision"])
        return Repo(match["repo"], revision, match["file"] or "")

    def file(self, name: str) -> Path | None:
        client = _client()
        with blame(HUB + self.name), _downloading():
            try:
                path = Path(client.hf_hub_download(self.name, name, revision=self.revision))
            except client.errors.EntryNotFoundError as error:
                self.is_offline |= isinstance(error, client.errors.LocalEntryNotFoundError)
                return None
        self.revision = path.parents[len(PurePosixPath(name).parts) - 1].name
        return path

    def address(self, name: str) -> str:
        revision = f"@{quote(self.revision, safe='')}" if self.revision else ""
        return f"{HUB}{self.name}{revision}/{name}"

    def models(self) -> list[str]:
        """The address of each file in the repository that is named like a model."""
        client = _client()
        with _downloading(f"list the files of {HUB}{self.name}"):
            names = client.list_repo_files(self.name, revision=self.revision)
        kept = (
            x for x in names if x.lower().endswith(MODEL_SUFFIXES) and not x.endswith(NO_MODELS)
        )
        return list(map(self.address, sorted(kept)))

    def choices(self) -> str:
        """The models, to end an error with."""
        try:
            models = self.models()
        except FerruleError as error:
            return str(error)
        if not models:
            return "The repository has no ONNX, TFLite or TensorFlow model."
        if (more := len(models) - MOST_LISTED) > 0:
            models[MOST_LISTED:] = [f"and {more} more, which `ferrule inspect` lists"]
        return "\n  ".join(["The repository has these models:", *models])


def _client() -> Any:
    try:
        import huggingface_hub.errors
    except ImportError as error:
        raise FerruleError(
            "this needs the huggingface_hub package (Ferrule's `hub` extra)"
        ) from error
    return huggingface_hub


@contextmanager
def _downloading(task: str = "download the model") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the client's errors share no narrower base
        raise FerruleError(f"cannot {task}: {error}") from error
