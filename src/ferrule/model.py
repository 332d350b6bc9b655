"""Loading and running a model on the reference kernels."""

from pathlib import Path

import numpy as np

from ferrule import formats
from ferrule.graph import Graph, constant, placeholder
from ferrule.ops.known import NeedsValues


class Model:
    def __init__(self, source):
        self.source, self.inputs, self.outputs = source, source.inputs, source.outputs
        self.graphs, self.keyed = {}, set()
        self.reset()

    def reset(self):
        self.state = dict(self.source.state)

    def run(self, feeds):
        arrays = {x.name: np.asarray(feeds[x.name]) for x in self.inputs} | self.state
        key = tuple((a.shape, n in self.keyed and a.tobytes()) for n, a in arrays.items())
        while key not in self.graphs:
            inputs = {n: placeholder(a.dtype, a.shape, n) for n, a in arrays.items()}
            try:
                outputs = self.source.build(inputs | {n: constant(arrays[n]) for n in self.keyed})
            except NeedsValues as needs:
                self.keyed.update(needs.names)
                return self.run(feeds)
            self.graphs[key] = Graph(inputs.values(), outputs)
        results = [np.array(a) for a in self.graphs[key].evaluate(list(arrays.values()))]
        self.state = dict(zip(self.state, results[len(self.outputs) :], strict=True))
        return {x.name: a for x, a in zip(self.outputs, results, strict=False)}


def load(source, threads=None, engine="native", inputs=None, outputs=None, signature=None):
    data = source if isinstance(source, bytes) else Path(source).read_bytes()
    folder = None if isinstance(source, bytes) else Path(source).parent
    cut = formats.Selection(inputs and tuple(inputs), outputs and tuple(outputs), signature)
    return Model(formats.read(data, folder, cut))
