"""Getting a model's bytes from wherever the user says that it is."""

import os
from pathlib import Path

from ferrule.errors import FerruleError, blame

HUB = "hf://"


def fetch(source: str | os.PathLike[str] | bytes) -> tuple[str, bytes, Path | None]:
    """A name for messages, the bytes, and the folder where side files would lie."""
    if isinstance(source, bytes | bytearray | memoryview):
        return "the model", bytes(source), None
    if not isinstance(source, str | os.PathLike):
        raise FerruleError(
            f"a model is a path, bytes or an {HUB} address, not {type(source).__name__}"
        )
    name = os.fsdecode(source)
    with blame(name):
        path = _download(name) if name.startswith(HUB) else Path(name)
        try:
            if path.is_dir():
                path = _saved_model(path)
            return name, path.read_bytes(), path.absolute().parent
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise FerruleError(f"cannot read the file: {cause}") from error


def _saved_model(folder: Path) -> Path:
    for name in ("saved_model.pb", "saved_model.pbtxt"):
        if (folder / name).exists():
            return folder / name
    raise FerruleError("it is a folder, and has no saved_model.pb")


def _download(address: str) -> Path:
    parts = address.removeprefix(HUB).split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise FerruleError(f"expected an address like {HUB}owner/repo/path")
    try:
        import huggingface_hub
    except ImportError as error:
        raise FerruleError(
            "this needs the huggingface_hub package (Ferrule's `hub` extra)"
        ) from error

    repo, file = f"{parts[0]}/{parts[1]}", parts[2]
    try:
        path = Path(huggingface_hub.hf_hub_download(repo, file))
        for side in _side_files(path):
            huggingface_hub.hf_hub_download(repo, (Path(file).parent / side).as_posix())
    except Exception as error:  # the client's errors share no narrower base
        raise FerruleError(f"cannot download the model: {error}") from error
    return path


def _side_files(path: Path) -> set[str]:
    """The files in its own folder that an ONNX model keeps weights in."""
    data = path.read_bytes()
    if data[4:8] == b"TFL3" or b"\n\x08location" not in data:  # spares most models a parse
        return set()
    import onnx

    tensors = onnx.load_model_from_string(data).graph.initializer
    names = {entry.value for x in tensors for entry in x.external_data if entry.key == "location"}
    return {name for name in names if not Path(name).anchor and ".." not in Path(name).parts}
