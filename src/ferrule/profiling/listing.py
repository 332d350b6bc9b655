"""The code of each step, as text."""

from collections.abc import Mapping
from dataclasses import dataclass

from ferrule.codegen import Target, llvm
from ferrule.compiler.emit import Probe
from ferrule.compiler.steps import Launch
from ferrule.compiler.twins import write_kernel
from ferrule.graph import Array
from ferrule.model import Model


@dataclass(frozen=True)
class Listing:
    launch: Launch
    target: Target

    def ir(self) -> str:
        """As the kernel wrote it, before LLVM's passes."""
        kernel, _ = write_kernel(self.launch, self.target)
        return kernel.finish()[1]

    def assembly(self) -> str:
        return llvm.assembly(self.ir(), self.target)


def list_steps(model: Model, feeds: Mapping[str, Array], target: Target) -> list[Listing]:
    """`target` must be the one that the model was loaded for."""
    model.network.probed(model.arguments(feeds), probe := Probe(), model.threads)
    return [Listing(launch, target) for launch in probe.launches]
