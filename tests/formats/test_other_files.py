"""Files that people give in place of a model are named for what they are."""

import bz2
import gzip
import io
import pickle
import tarfile
import zipfile

import numpy as np
import pytest
import safetensors.numpy

import ferrule
from ferrule import FerruleError

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"
PAGE = b"\n\n\n<!DOCTYPE html>\n<html></html>"


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def zipped(*names):
    def write(file):
        with zipfile.ZipFile(file, "w") as archive:
            for name in names:
                archive.writestr(name, "{}")

    return written(write)


FILES = {
    "pointer": (POINTER, "Git LFS pointer"),
    "pointer from Windows": (b"\xef\xbb\xbf" + POINTER.replace(b"\n", b"\r\n"), "Git LFS pointer"),
    "page": (PAGE, "web page"),
    "page with a comment": (b"<!-- saved\nfrom -->\n<HTML lang=en>", "web page"),
    "bucket's error": (b'<?xml version="1.0"?>\n<Error><Code>Denied</Code></Error>', "web page"),
    "empty": (b"", "is empty"),
    "zip": (zipped("model.onnx"), "zip archive"),
    "gzip": (gzip.compress(b"model", mtime=0), "gzip archive"),
    "bzip2": (bz2.compress(b"model"), "an archive"),
    "tar": (tarfile.TarInfo("model.onnx").tobuf(), "an archive"),
    "safetensors": (safetensors.numpy.save({"w": np.ones(2)}), "safetensors"),
    "gguf": (b"GGUF\x03\0\0\0", "GGUF"),
    "pytorch": (zipped("archive/data.pkl", "archive/version"), "PyTorch"),
    "old pytorch": (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch"),
    "pickle": (pickle.dumps({"w": 1}), "pickle"),
    "keras": (zipped("metadata.json", "config.json", "model.weights.h5"), "Keras"),
    "hdf5": (b"\x89HDF\r\n\x1a\n" + bytes(99), "Keras"),
    "ort": (b"\x14\0\0\0ORTM" + bytes(99), "ONNX Runtime's own format"),
    "npy": (written(lambda file: np.save(file, [1])), "NumPy data"),
    "npz": (written(lambda file: np.savez(file, [1])), "NumPy data"),
    "json": (b'{\n  "architectures": []\n}', "JSON"),
}


@pytest.mark.parametrize("kind", FILES)
def test_it_is_named(tmp_path, kind):
    data, message = FILES[kind]
    (tmp_path / "model.onnx").write_bytes(data)
    with pytest.raises(FerruleError, match=rf"model\.onnx: [^:]*{message}"):
        ferrule.load(tmp_path / "model.onnx")
