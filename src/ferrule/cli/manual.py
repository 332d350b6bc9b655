"""`ferrule help`."""

import re
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Context

import ferrule
from ferrule.cli import terminal
from ferrule.errors import FerruleError

Topic = Annotated[
    str | None, Argument(metavar="[TOPIC]", help="A page or a command.", show_default=False)
]

LINK = re.compile(r"\[([^][]+)\]\((?:([\w-]+)\.md)?(?:#[\w-]*)?\)")  # within the manual


def manual(context: Context, topic: Topic = None) -> None:
    """Show a page of the manual, or list the pages."""
    found, root = pages(), context.find_root()
    if topic is None:
        rows = [(name, _title(page)) for name, page in found.items()]
        terminal.print_table("Topics, for `ferrule help TOPIC`", rows)
    elif page := found.get(topic.lower().removesuffix(".md")):
        _show(LINK.sub(_as_command, page.read_text("utf-8")))
    elif topic in getattr(root.command, "commands", ()):
        root.command.main([topic, "--help"], root.info_name)
    else:
        raise FerruleError(f"there is no help on {topic!r}: choose from {', '.join(found)}")


def pages() -> dict[str, Path]:
    """A wheel holds them in the package, and a clone beside `src`."""
    package = Path(ferrule.__file__).parent
    folder = package / "manual" if (package / "manual").is_dir() else package.parents[1] / "docs"
    return {page.stem: page for page in sorted(folder.glob("*.md"))}


def _title(page: Path) -> str:
    return page.read_text("utf-8").partition("\n")[0].lstrip("# ")


def _as_command(link: re.Match[str]) -> str:
    return f"{link[1]} (`ferrule help {link[2]}`)" if link[2] else link[1]


def _show(markdown: str) -> None:
    if not sys.stdout.isatty():
        print(markdown, end="")
        return

    from rich.console import Console
    from rich.markdown import Markdown

    Console().print(Markdown(markdown, hyperlinks=False))
