"""The import hook that gives the stand-ins under the engines' names.

Every Python that a program starts under `ferrule exec` runs this, whatever its version. So it needs
only Python 3.6, and imports nothing more until someone asks for an engine.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from collections.abc import Iterator
    from importlib.metadata import Distribution, DistributionFinder
    from types import ModuleType

VERSIONS = {"onnxruntime": "1.32.0", "ai_edge_litert": "2.4.1", "tflite_runtime": "2.14.0"}
STAND_INS = {
    "onnxruntime": "onnxruntime",
    "onnxruntime.capi": "onnxruntime.capi",
    "onnxruntime.capi._pybind_state": "onnxruntime.capi._pybind_state",
    "onnxruntime.capi.onnxruntime_inference_collection": "onnxruntime.capi._pybind_state",
    "onnxruntime.capi.onnxruntime_pybind11_state": "onnxruntime.capi._pybind_state",
    "ai_edge_litert.interpreter": "litert",
    "tflite_runtime.interpreter": "litert",
}
# Other ways into the real engines. The rest of a real package is tools, which stay importable.
HIDDEN = (
    "ai_edge_litert.compiled_model",
    "ai_edge_litert._pywrap_litert_compiled_model_wrapper",
    "ai_edge_litert._pywrap_litert_interpreter_wrapper",
    "tflite_runtime._pywrap_tensorflow_interpreter_wrapper",
)


class Finder:
    """For `sys.meta_path`. It answers for one package."""

    def __init__(self, package: str) -> None:
        self.package = package

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> "ModuleSpec | None":
        if name.partition(".")[0] != self.package:
            return None
        if not _has_ferrule():
            if name == self.package and real_folders(name):
                notice = f"{sys.executable} lacks Ferrule, so it uses the real {name}"
                print("warning:", notice, file=sys.stderr)  # a filter could hide `warnings.warn`
            return None
        if name in STAND_INS or name == self.package:
            return ModuleSpec(name, self, origin=__file__, is_package=True)  # type: ignore[arg-type]
        if name.count(".") == 1 and name not in HIDDEN:
            return PathFinder.find_spec(name, real_folders(self.package))
        return None

    def create_module(self, spec: ModuleSpec) -> "ModuleType | None":
        if spec.name not in STAND_INS:
            return None
        module = import_module(f"ferrule.compat.{STAND_INS[spec.name]}")
        spec.loader_state = module.__spec__  # which the import is about to replace
        return module

    def exec_module(self, module: "ModuleType") -> None:
        assert module.__spec__
        if module.__spec__.loader_state:
            module.__spec__ = module.__spec__.loader_state
        else:
            vars(module).update(__version__=VERSIONS[self.package])

    def find_distributions(self, context: "DistributionFinder.Context") -> "Iterator[Distribution]":
        """Only when asked by name: a tool that lists packages, as pip does, must not be misled."""
        name = (context.name or "").lower().replace("-", "_")
        if name == self.package and _has_ferrule() and not real_folders(name):
            yield import_module("ferrule.compat.distribution").StandIn(name, VERSIONS[name])


def add_finders(*packages: str) -> None:
    present = [getattr(finder, "package", None) for finder in sys.meta_path]
    sys.meta_path[:0] = [Finder(package) for package in packages if package not in present]


def real_folders(package: str) -> "list[str]":
    """Those of the real package, if it is installed."""
    spec = PathFinder.find_spec(package, [x for x in sys.path if not str(x).endswith("_stand_in")])
    return list(spec.submodule_search_locations or ()) if spec and spec.origin else []


def _has_ferrule() -> bool:
    """Another environment may see Ferrule's source on PYTHONPATH, but not what that needs."""
    from importlib.util import find_spec

    return all(map(find_spec, ["ferrule", "llvmlite"]))
