"""What Ferrule lacks. Clients import these names, or test for their types, and rarely use them."""

from typing import NoReturn

from ferrule.compat.onnxruntime.errors import Fail


class _Refused:
    lacks: str

    def __init__(self, *_: object, **__: object) -> None:
        self._refuse()

    @classmethod
    def _refuse(cls, *_: object, **__: object) -> NoReturn:
        raise Fail(f"{cls.__name__}: Ferrule has no {cls.lacks}")

    read_adapter = sparse_coo_from_numpy = sparse_csr_from_numpy = _refuse


class LoraAdapter(_Refused):
    lacks = "LoRA adapters: feed their weights as inputs"


class AdapterFormat(LoraAdapter):
    pass


class SparseTensor(_Refused):
    lacks = "sparse tensors"


class ModelCompiler(_Refused):
    lacks = "providers to compile for: use `ferrule compile`"


class OrtEpDevice(_Refused):
    lacks = "devices to choose from"


def register_execution_provider_library(name: str, path: str) -> NoReturn:
    raise Fail(f"{path}: Ferrule cannot load ONNX Runtime's providers")
