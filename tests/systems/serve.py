"""Runs on the other system: `serve.py FOLDER cold|warm` answers the requests in that folder."""

import ctypes
import json
import platform
import sys
import threading
from pathlib import Path

import numpy as np

import ferrule
from ferrule.runtime.pool import Field, shared_pool

folder, start = Path(sys.argv[1]), sys.argv[2]
for request in folder.glob("*.request.npz"):
    name, feeds = request.name.removesuffix(".request.npz"), dict(np.load(request))
    model = ferrule.load(folder / name, threads=2, cache=folder / "cache", compile=start == "cold")
    np.savez(folder / f"{name}.{start}.npz", *model.run(feeds).values())

    other = threading.Thread(target=model.run, args=[feeds])  # calls may overlap
    other.start()
    model.run(feeds)
    other.join()

workers = ctypes.c_int64.from_address(shared_pool(2) + 8 * Field.NUMBERED).value
facts = {"system": platform.system(), "cpu": platform.machine(), "workers": workers}
(folder / f"{start}.json").write_text(json.dumps(facts))
