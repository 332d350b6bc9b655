"""Downloading a model, and the files that it keeps beside it, from the Hugging Face Hub."""

import glob
import re
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from ferrule.errors import FerruleError
from ferrule.formats.side_files import onnx_side_files

HUB = "hf://"
# As huggingface_hub spells it: a revision's slashes are written %2F, but for these two kinds.
ADDRESS = re.compile(
    r"(?P<repo>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>(?>refs/pr/\d+|refs/convert/[\w.-]+|[^/]+)))?"
    r"/(?P<file>[^/].*)"
)


def download(address: str) -> Path:
    if not (match := ADDRESS.fullmatch(address.removeprefix(HUB))):
        forms = f"{HUB}owner/repo/path or {HUB}owner/repo@revision/path"
        raise FerruleError(f"expected an address like {forms}")
    try:
        import huggingface_hub
    except ImportError as error:
        raise FerruleError(
            "this needs the huggingface_hub package (Ferrule's `hub` extra)"
        ) from error

    repo, file = match["repo"], PurePosixPath(match["file"])
    revision = match["revision"] and unquote(match["revision"])
    try:
        path = Path(huggingface_hub.hf_hub_download(repo, str(file), revision=revision))
        # A branch may move meanwhile, so the rest comes from the commit that names this snapshot.
        commit = path.parents[len(file.parts) - 1].name
        for side in onnx_side_files(path.read_bytes()):
            huggingface_hub.hf_hub_download(repo, str(file.parent / side), revision=commit)
        if path.stem == "saved_model":
            variables = glob.escape(str(file.parent / "variables")) + "/*"
            huggingface_hub.snapshot_download(repo, revision=commit, allow_patterns=variables)
    except Exception as error:  # the client's errors share no narrower base
        raise FerruleError(f"cannot download the model: {error}") from error
    return path
