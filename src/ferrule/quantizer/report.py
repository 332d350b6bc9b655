"""What `quantize` returns."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass(frozen=True)
class LayerReport:
    name: str
    operator: str
    weights: int
    mode: str
    error: float  # relative, in its own output. With no samples, in its weights.
    harm: float | None  # the outputs' error from this layer alone, if the search needed that


@dataclass(frozen=True)
class Quantized:
    """Sizes and times are before and after. What there was no input to measure is None."""

    data: bytes = field(repr=False)  # the ONNX file
    sizes: tuple[int, int]  # in bytes
    seconds: tuple[float, float] | None  # of a call
    errors: dict[str, float] | None  # relative L2, by output
    max_error: float | None
    samples: tuple[int, int]  # how many calibrated it, and how many were held out
    layers: list[LayerReport] = field(repr=False)
    notes: list[str]

    @property
    def error(self) -> float | None:
        return max(self.errors.values()) if self.errors else None

    def modes(self) -> dict[str, int]:
        """How many layers have each form."""
        return dict(Counter(layer.mode for layer in self.layers).most_common())

    def comparison(self) -> list[tuple[str, str, str, str]]:
        """Rows of a measure, its values before and after, and a remark."""
        before, after = self.sizes
        rows = [("bytes", f"{before:,}", f"{after:,}", f"{after / before:.0%} of the size")]
        if self.seconds:
            slow, quick = (1e3 * x for x in self.seconds)
            rows.append(
                ("ms a call", f"{slow:.4g}", f"{quick:.4g}", f"{slow / quick:.2f}x the speed")
            )
        if self.errors:
            bound = f"at most {percent(self.max_error)}" if self.max_error else "no bound"
            rows.append(("error", "0", percent(self.error), bound))
        return rows


def percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.3g}%"
