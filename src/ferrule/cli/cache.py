"""`ferrule cache list` and `ferrule cache clear`."""

import os
from dataclasses import asdict
from pathlib import Path

import typer

from ferrule.cli import options, terminal
from ferrule.compiler.cache import Cache, default_folder
from ferrule.compiler.stored import summaries
from ferrule.errors import FerruleError

app = typer.Typer(help="Show or empty the cache of compiled code.", no_args_is_help=True)


def strict_cache(folder: Path | None) -> Cache:
    """One that raises an error wherever a model's would warn and go without."""
    if (folder := folder or default_folder()) is None:
        raise FerruleError("this user has no home folder: give --cache, or set FERRULE_CACHE_DIR")
    return Cache(Path(os.path.expanduser(folder)), is_shipped=True)


@app.command("list")
def list_models(cache: options.Cache = None, json: options.Json = False) -> None:
    """List the models in the cache, the most recently used first."""
    disk = strict_cache(cache)
    models = list(summaries(disk))
    total = sum(status.st_size for files in disk.groups().values() for _, status in files)
    if json:
        report = {"cache": str(disk.folder), "bytes": total, "models": list(map(asdict, models))}
        terminal.print_json(report)
        return
    rows = [
        (f"{m.bytes:,}", m.programs, "; ".join(m.targets), m.model + stale)
        for m in models
        for stale in ["" if m.is_current else " (from another version)"]
    ]
    headings = [("bytes", "programs", "targets", "model")] if rows else []
    terminal.print_table(f"{disk.folder}: {total:,} bytes", [*headings, *rows], right=[0, 1])


@app.command()
def clear(cache: options.Cache = None, json: options.Json = False) -> None:
    """Remove Ferrule's files from the cache, and no others."""
    sizes = (disk := strict_cache(cache)).clear()
    if json:
        terminal.print_json({"cache": str(disk.folder), "files": len(sizes), "bytes": sum(sizes)})
    else:
        removed = f"{len(sizes)} files, {sum(sizes):,} bytes"
        print(terminal.printable(f"Removed {removed}, from {disk.folder}"))
