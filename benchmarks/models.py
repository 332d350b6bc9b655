"""Where the models that tests and benchmarks use come from. None is kept in the repository."""

import os
import tempfile
from pathlib import Path

import platformdirs

CHECKOUT = Path(__file__).resolve().parent.parent
CORPUS = Path(os.environ.get("FERRULE_CORPUS") or CHECKOUT.parent / "shared" / "corpus").resolve()
CACHE = platformdirs.user_cache_path("ferrule-testing")
MINILM = "Xenova/all-MiniLM-L6-v2"


def download(repo: str, filename: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repo, filename))


def minilm(quantized: bool = False) -> Path:
    return download(MINILM, "onnx/model_quantized.onnx" if quantized else "onnx/model.onnx")


def resnet(depth: int, folded: bool = True) -> Path:
    """timm's ResNet-18 or ResNet-50 as ONNX: "input" [1,3,224,224] to "logits" [1,1000].

    `folded` puts batch normalization into the convolutions, as PyTorch's exporter does.
    """
    path = CACHE / f"resnet{depth}{'' if folded else '-batchnorm'}.onnx"
    if not path.exists():
        from safetensors.numpy import load_file

        from benchmarks.resnet import ResNet

        weights = load_file(download(f"timm/resnet{depth}.a1_in1k", "model.safetensors"))
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            draft = Path(scratch, path.name)
            draft.write_bytes(ResNet(weights, folded).model().SerializeToString())
            draft.replace(path)
    return path
