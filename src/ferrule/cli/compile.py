"""`ferrule compile`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from ferrule import formats
from ferrule.cli import options, terminal
from ferrule.cli.cache import strict_cache
from ferrule.cli.feeds import Feeds
from ferrule.compiler.cache import Cache, platform_folder
from ferrule.compiler.weights import WeightStore
from ferrule.errors import FerruleError, blame, expect
from ferrule.formats import hub
from ferrule.generation.decoder import examples, step_network
from ferrule.generation.folder import SETTINGS, Folder
from ferrule.model import Model
from ferrule.variants.coverage import Coverage, cover
from ferrule.variants.network import Network
from ferrule.variants.options import Options, parse_pins

SHARED = "Every user who can enter the folder may now read this model's code and weights."
PRIVATE = "No permissions were changed. To share with other users, give --cache a folder for that."

Pins = Annotated[
    list[str] | None,
    Option(
        "--pin",
        metavar="NAME=1,?",
        help="Compile for just these sizes, as load(shapes=) does. ? stays open. Repeatable.",
    ),
]
IsDecoder = Annotated[
    bool,
    Option("--decoder", help="Compile for Decoder and generate, as for a language model's folder."),
]


def compile(
    source: options.Source,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    mean: options.Mean = None,
    scale: options.Scale = None,
    rate: options.Rate = None,
    pins: Pins = None,
    is_decoder: IsDecoder = False,
    json: options.Json = False,
    target: options.Target = None,
    cache: options.Cache = None,
    signature: options.Signature = None,
    starts: options.Starts = None,
    ends: options.Ends = None,
    operators: options.Operators = None,
) -> None:
    """Fill a cache with the code for every call. Inputs and --shape are only an example."""
    with blame("--pin"):
        pinned = parse_pins(pins or ())
    chosen = Options.checked(
        inputs=starts, outputs=ends, signature=signature, target=target, shapes=pinned
    )
    disk = strict_cache(cache)
    with terminal.showing_progress():
        if is_decoder or _is_decoders_folder(source):
            expect(not (inputs or shapes), "a decoder takes no inputs or --shape")
            network, feeds = (
                _decoder(source, chosen, disk),
                Feeds([], None, None, mean, scale, rate),
            )
            coverage = _cover_steps(network)
        else:
            network = _network(source, chosen, disk)
            feeds = Feeds(network.interface.inputs, inputs, shapes, mean, scale, rate)
            coverage = _cover_calls(network, feeds)
    coverage.gaps += (f"the signature {name!r}" for name in network.source().other_signatures)
    if is_shared := cache is not None and not _is_platforms(disk.folder):
        network.shelf.stored.share()

    size, cpu = network.shelf.stored.size, str(network.shelf.target)
    if json:
        report = {"cache": str(disk.folder), "target": cpu, "bytes": size, "inputs": feeds.report()}
        report |= {"shared": is_shared, "variants": coverage.variants, "gaps": coverage.gaps}
        terminal.print_json(report)
        return
    title = f"Stored in {disk.folder}, for {cpu}: {size:,} bytes, with a variant for calls like"
    terminal.print_table(title, [[text] for text in coverage.variants or ["none"]])
    if coverage.gaps:
        terminal.print_table("These calls would still compile", [[gap] for gap in coverage.gaps])
    print(SHARED if is_shared else PRIVATE)


def _is_decoders_folder(source: str) -> bool:
    def has(*names: str) -> bool:
        return any(os.path.isfile(Path(source, name)) for name in names)

    return hub.is_repo(source) or (
        has(*SETTINGS) and not has("saved_model.pb", "saved_model.pbtxt")
    )


def _decoder(source: str, chosen: Options, disk: Cache) -> Network:
    """A repository that holds no decoder may well hold other models."""
    try:
        return step_network(Folder(source), chosen, disk)
    except FerruleError as error:
        if not hub.is_repo(source) or "\n" in str(error):  # that has the list already
            raise
        raise FerruleError(f"{error}\n{hub.Repo.of(source).choices()}") from error


def _network(source: str, chosen: Options, disk: Cache) -> Network:
    file = formats.fetch(source)
    with blame(file.name):
        return Network(file, chosen, disk=disk)


def _cover_calls(network: Network, feeds: Feeds) -> Coverage:
    feeds.make_up_the_rest()
    with feeds.explained(), blame(network.name):
        arrays = network.interface.check(feeds.arrays)
        return cover(network, [*arrays, *network.interface.state.values()])


def _cover_steps(network: Network) -> Coverage:
    """It loads no code, so the target may be another CPU."""
    store = WeightStore()
    with blame(network.name):
        for arrays in map(network.interface.check, examples(Model(network))):
            shapes = network.shelf.axes.abstract(arrays)
            network.builder.build(arrays, shapes, store, "it is to be stored ahead of time")
    return Coverage(["one token", "a prompt"])


def _is_platforms(folder: Path | None) -> bool:
    """That folder is its user's own, by whatever name it is given."""
    own = platform_folder()
    return bool(own and folder and own.resolve() == folder.resolve())
