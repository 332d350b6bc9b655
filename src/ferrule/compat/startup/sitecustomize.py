"""Python runs this at start-up in every process that has this folder on its path."""

import os
import sys
from importlib import import_module
from importlib.machinery import PathFinder

finder = import_module("ferrule_finder")  # by this name, it does not import Ferrule
finder.add_finders(*finder.VERSIONS)

# Python runs only the first `sitecustomize` on its path, so run the one that this hides.
later = sys.path[sys.path.index(os.path.dirname(__file__)) + 1 :]
hidden = PathFinder.find_spec(__name__, later)
if hidden and hidden.loader:
    from importlib.util import module_from_spec

    sys.modules[__name__] = module_from_spec(hidden)
    hidden.loader.exec_module(sys.modules[__name__])
