"""Finding a form for each layer that keeps the outputs' error within a bound."""

from dataclasses import dataclass
from itertools import count, islice

import numpy as np

from ferrule import progress
from ferrule.errors import FerruleError, blame
from ferrule.model import Model, load
from ferrule.quantizer.choices import Choice, Choices, Mode
from ferrule.quantizer.draft import Draft
from ferrule.quantizer.layers import Layer
from ferrule.quantizer.measuring import Errors, compiled
from ferrule.quantizer.report import LayerReport
from ferrule.quantizer.samples import Feeds, Samples
from ferrule.quantizer.writer import write, write_switched

MARGIN = 0.9  # of the bound, which each round aims under by one more such factor
PROBING = 2e12  # multiply-adds to spend on finding the harmful layers, past the first sample
MOST_PROBES = 16  # samples


@dataclass(frozen=True)
class Trial:
    choices: dict[Layer, Choice]
    data: bytes
    model: Model


class Search:
    def __init__(self, draft: Draft, choices: Choices, threads: int | None) -> None:
        self._draft, self._choices, self._threads = draft, choices, threads
        # What each layer may yet become. Its present mode comes first.
        self._ladders = {x: choices.ladder(x) for x in progress.track("Ranging", choices.layers)}
        self._gains: dict[Layer, float] = {}  # the outputs' error, over the layer's own

    @property
    def has_convolutions(self) -> bool:
        return any(x.node.op_type in ("Conv", "ConvTranspose") for x in self._ladders)

    def trial(self) -> Trial:
        layers = progress.track("Rounding", self._choices.layers)
        choices = {layer: self._choices.of(layer, self._ladders[layer][0]) for layer in layers}
        data = write(self._draft, choices).SerializeToString()
        return Trial(choices, data, load(data, self._threads))

    def within(self, bound: float, original: Model, samples: Samples) -> tuple[Trial, Errors]:
        """Give the most harmful layers more bits, until the held-out samples are within `bound`."""
        least = np.inf
        for rounds in count(1):
            trial, errors = self.trial(), Errors()
            for feeds in samples.held_out("Judging"):
                errors.add(trial.model.run(feeds), original.run(feeds))
            if errors.worst <= bound:
                return trial, errors
            least = min(least, errors.worst)
            self._gains = self._gains or self._probe(trial.choices, samples)
            if not self._climb(max(bound * MARGIN**rounds / errors.worst, 0.1) ** 2):
                break
        reached = f"the least reached with any layer quantized was {least:.3g}"
        raise FerruleError(f"its error cannot be held to {bound:g}: {reached}")

    def within_on_example(
        self, bound: float, original: Model, feeds: Feeds
    ) -> tuple[Trial, Errors]:
        """With no samples, one call's inputs both find the harmful layers and judge the result."""
        with blame("with no samples (--data) to calibrate it"):
            return self.within(bound, original, Samples([feeds] * 2, original.network.interface))

    def reports(self, trial: Trial) -> list[LayerReport]:
        def report(x: Layer, choice: Choice) -> LayerReport:
            harm = self._gains.get(x, 0) * choice.error if self._gains else None
            mode = choice.mode.value
            return LayerReport(x.name, x.node.op_type, x.weights.size, mode, choice.error, harm)

        return [report(*pair) for pair in trial.choices.items()]

    def _probe(self, choices: dict[Layer, Choice], samples: Samples) -> dict[Layer, float]:
        """Run the model with each layer alone quantized. It is compiled once, with a switch."""
        choices = {layer: choice for layer, choice in choices.items() if choice.weights}
        model = compiled(write_switched(self._draft, choices), self._threads)
        switch, errors = model.inputs[-1].name, {layer: Errors() for layer in choices}
        work = len(choices) * sum(self._choices.time(layer, Mode.FLOAT) for layer in choices)
        affordable = int(np.clip(PROBING / (work + 1), 1, MOST_PROBES))
        stride = max(samples.calibrating // affordable, 1)
        for feeds in islice(samples.calibration("Probing"), 0, stride * affordable, stride):
            expected = model.run(feeds | {switch: np.float32(-1)})
            for number, layer in enumerate(progress.track("Probing layers", list(choices))):
                errors[layer].add(model.run(feeds | {switch: np.float32(number)}), expected)
        # No harm counts as zero, since labels may change only when several layers are quantized.
        return {x: min(max(errors[x].worst, 1e-6), 10) / (choices[x].error or 1) for x in choices}

    def _climb(self, share: float) -> bool:
        """Cut the expected harm to a share of itself, at the least cost. False if nothing can."""
        ladders, choices = self._ladders, self._choices
        harms = {
            (layer, mode): (self._gains.get(layer, 0) * choices.of(layer, mode).error) ** 2
            for layer in progress.track("Weighing", choices.layers)
            for mode in ladders[layer]
        }
        time, size = (sum(f(x, Mode.FLOAT) for x in ladders) for f in (choices.time, choices.size))

        def cost(layer: Layer, mode: Mode) -> float:
            return choices.time(layer, mode) / (time or 1) + choices.size(layer, mode) / size

        def worth(move: tuple[Layer, Mode]) -> float:
            now = move[0], ladders[move[0]][0]
            return (harms[now] - harms[move]) / max(cost(*move) - cost(*now), 1e-12)

        def harm() -> float:
            return sum(harms[layer, modes[0]] for layer, modes in ladders.items())

        goal, has_moved = share * harm(), False
        while (not has_moved or harm() > goal) and (moves := self._moves()):
            layer, mode = max(moves, key=worth)
            ladders[layer], has_moved = ladders[layer][ladders[layer].index(mode) :], True
        return has_moved

    def _moves(self) -> list[tuple[Layer, Mode]]:
        """Any that leaves some layer quantized."""
        moves = [(layer, mode) for layer, modes in self._ladders.items() for mode in modes[1:]]
        is_last = len({layer for layer, _ in moves}) == 1
        return [(layer, mode) for layer, mode in moves if not (is_last and mode == Mode.FLOAT)]
