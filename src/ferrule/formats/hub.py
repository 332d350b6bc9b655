"""Downloading a model, and the files that it keeps beside it, from the Hugging Face Hub."""

import glob
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from ferrule.errors import FerruleError, blame
from ferrule.formats.side_files import onnx_side_files

HUB = "hf://"
# As huggingface_hub spells it: a revision's slashes are written %2F, but for these two kinds.
ADDRESS = re.compile(
    r"(?P<repo>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>(?>refs/pr/\d+|refs/convert/[\w.-]+|[^/]+)))?"
    r"(?:/(?P<file>[^/].*)?)?"
)


def download(address: str) -> tuple[Path, Callable[[bytes], None]]:
    """The model's file, and what downloads its side files, given its bytes.

    Only those bytes name the side files, and a warm start of a model with none never reads them.
    """
    if not (match := ADDRESS.fullmatch(address.removeprefix(HUB))) or not match["file"]:
        forms = f"{HUB}owner/repo/path or {HUB}owner/repo@revision/path"
        raise FerruleError(f"expected an address like {forms}")
    huggingface_hub = _client()
    repo, file = match["repo"], PurePosixPath(match["file"])
    revision = match["revision"] and unquote(match["revision"])
    with _downloading():
        path = Path(huggingface_hub.hf_hub_download(repo, str(file), revision=revision))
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
        return f"{HUB}{self.name}@{self.revision}/{name}"


def _client() -> Any:
    try:
        import huggingface_hub.errors
    except ImportError as error:
        raise FerruleError(
            "this needs the huggingface_hub package (Ferrule's `hub` extra)"
        ) from error
    return huggingface_hub


@contextmanager
def _downloading() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the client's errors share no narrower base
        raise FerruleError(f"cannot download the model: {error}") from error
