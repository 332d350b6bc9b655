"""The options of `load` that a stand-in's interface has no place for come from the environment."""

import os
from typing import Any, Literal

from ferrule.compiler.cache import default_folder
from ferrule.errors import blame, expect
from ferrule.formats import ModelFile
from ferrule.variants.network import Network
from ferrule.variants.options import Options, parse_pins


def open_network(file: ModelFile, **given: Any) -> Network:
    """`given` has options of `load`, which come before the environment's."""
    may_compile = _choice("FERRULE_COMPILE", "1", "0") == "1"
    options = Options.checked(**{"cache": _cache(file), "compile": may_compile} | given)
    options.runnable_target()
    network = Network(file, options)
    with blame("FERRULE_SHAPES"):
        texts = (text.strip() for text in os.environ.get("FERRULE_SHAPES", "").split(";"))
        pins = parse_pins(filter(None, texts))
        # One process loads many models, so a name may be another's.
        names = {x.name for x in network.interface.inputs} - options.shapes.keys()
        network.pin({name: sizes for name, sizes in pins.items() if name in names})
    return network


def _cache(file: ModelFile) -> os.PathLike[str] | Literal[False] | None:
    choice = _choice("FERRULE_CACHE", "files", "all", "none")
    if choice == "none":
        return False
    return default_folder() if choice == "all" and not file.is_from_disk else None


def _choice(variable: str, *choices: str) -> str:
    """The first is the default."""
    choice = os.environ.get(variable) or choices[0]
    expect(choice in choices, f"{variable} must be one of {', '.join(choices)}, not {choice!r}")
    return choice
