"""Batch inference with Ray Data: each actor holds one copy of a model, and takes rows in batches.

The inputs are a .npz file with an array for each of the model's inputs, one row to an example.
"""

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

import ferrule

Arrays = dict[str, NDArray[Any]]


class Predictor:
    """Ray makes one in each actor, from a pickle of the model."""

    def __init__(self, model: ferrule.Model) -> None:
        self.model = model

    def __call__(self, batch: Arrays) -> Arrays:
        return self.model.run(batch)


def predict(model: ferrule.Model, inputs: Arrays, actors: int, batch_size: int) -> Arrays:
    # Ray reads these when imported. The second keeps a local instance on the loopback address.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    import ray

    with ray.init(address="local", num_cpus=actors + 1, include_dashboard=False):
        ray.data.DataContext.get_current().execution_options.preserve_order = True
        rows = [dict(zip(inputs, row, strict=True)) for row in zip(*inputs.values(), strict=True)]
        results = ray.data.from_items(rows).map_batches(
            Predictor,
            fn_constructor_args=[model],
            compute=ray.data.ActorPoolStrategy(size=actors),
            num_cpus=model.threads,
            batch_size=batch_size,
        )
        return dict(results.take_batch(len(rows)))


def read_inputs(path: Path, model: ferrule.Model, batch_size: int) -> Arrays:
    try:
        inputs = dict(np.load(path))
    except (BadZipFile, EOFError, OSError, TypeError, ValueError) as error:
        raise ferrule.FerruleError(f"{path}: cannot read it as .npz: {error}") from error
    counts = {len(x) if x.ndim else 0 for x in inputs.values()}
    if len(counts) != 1 or 0 in counts:
        raise ferrule.FerruleError(f"{path}: every array needs the same number of rows, 1 or more")
    # A fault shows here, before Ray starts, and the actors find the code in the cache.
    for name, y in model.run({name: x[:batch_size] for name, x in inputs.items()}).items():
        if y.shape[:1] != (min(*counts, batch_size),):
            raise ferrule.FerruleError(f"the output {name!r} does not have a row for each example")
    return inputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("inputs", type=Path)
    parser.add_argument("outputs", type=Path, help="a .npz file to write, in the inputs' order")
    parser.add_argument("--actors", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=32)
    options = parser.parse_args()
    if min(options.actors, options.batch_size) < 1:
        parser.error("--actors and --batch-size must be at least 1")
    if not options.outputs.parent.is_dir():
        parser.error(f"there is no folder {options.outputs.parent}")
    try:
        model = ferrule.load(options.model, threads=1)  # the actors are the parallelism
        inputs = read_inputs(options.inputs, model, options.batch_size)
    except ferrule.FerruleError as error:
        raise SystemExit(error) from None

    with tempfile.TemporaryDirectory(dir=options.outputs.parent) as scratch:
        outputs = predict(model, inputs, options.actors, options.batch_size)
        np.savez(draft := Path(scratch, "outputs.npz"), **outputs)
        draft.replace(options.outputs)
    for name, x in outputs.items():
        print(f"{name}: {x.dtype} {list(x.shape)}")


if __name__ == "__main__":
    main()
