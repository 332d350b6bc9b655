"""`ferrule generate`."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from time import perf_counter
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ferrule.cli import options, terminal
from ferrule.errors import FerruleError, expect
from ferrule.generation import Decoder
from ferrule.generation.sampling import Sampler

if TYPE_CHECKING:
    from ferrule.cli.text import Text

# What moves the cursor, starts an escape or reorders a line. Tabs, newlines and joiners are text.
CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

Source = Annotated[
    str, Argument(metavar="MODEL", help="A language model's folder, or hf://owner/repo.")
]
Prompt = Annotated[
    str | None,
    Argument(help="Without one, each line of standard input is a turn.", show_default=False),
]
System = Annotated[str | None, Option(metavar="TEXT", help="The system prompt.")]
Raw = Annotated[bool, Option("--raw", help="Continue the prompt, with no chat template.")]
MaxTokens = Annotated[int, Option(min=1, help="The most tokens in an answer.")]
Temperature = Annotated[float, Option(help="At 0, each token is the likeliest.")]
TopK = Annotated[int, Option(help="Sample from this many of the likeliest tokens; 0 is all.")]
TopP = Annotated[float, Option(help="Sample from the likeliest tokens that add up to this.")]
Seed = Annotated[int | None, Option(help="Makes sampling repeatable.")]


def generate(
    source: Source,
    prompt: Prompt = None,
    system: System = None,
    raw: Raw = False,
    max_tokens: MaxTokens = 512,
    temperature: Temperature = 0,
    top_k: TopK = 0,
    top_p: TopP = 1,
    seed: Seed = None,
    threads: options.Threads = None,
    engine: options.Engine = "native",
    target: options.Target = None,
    cache: options.Cache = None,
    operators: options.Operators = None,
) -> None:
    """Stream a language model's answer to a prompt, or chat with it."""
    sampling = temperature, top_k, top_p, seed
    Sampler(*sampling)  # a mistake should not wait for the model
    text_of = _text_class()
    with terminal.showing_progress():
        decoder = Decoder(source, threads, engine=engine, target=target, cache=cache)
        text = text_of(decoder.folder, raw)
    expect(system is None or text.is_chat, "--system needs a chat template, and none is in use")
    messages = [] if system is None else [{"role": "system", "content": system}]
    for line in _lines() if prompt is None else [prompt]:
        messages.append({"role": "user", "content": line})
        expect(ids := text.encode(messages), "the prompt is empty")
        tokens = decoder.generate(ids, max_tokens, None, *sampling)
        with terminal.showing_progress():
            decoder.compile()
        rates = Rates(len(ids), decoder.cached(ids), max_tokens)
        answer = _show(text.stream(ids, rates.timing(tokens)))
        messages.append({"role": "assistant", "content": answer})
        print(rates, file=sys.stderr)


@dataclass
class Rates:
    prompt: int  # tokens
    reused: int
    most: int
    steps: list[float] = field(default_factory=list)  # seconds; the first is the prompt's
    is_cut_short: bool = False

    def timing(self, tokens: Iterator[int]) -> Iterator[int]:
        """Only the model's time counts, not the reader's. An end token takes a step too."""
        for _ in range(self.most):
            start, token = perf_counter(), next(tokens, None)
            self.steps.append(perf_counter() - start)
            if token is None:
                return
            yield token
        self.is_cut_short = True
        next(tokens, None)  # which ends the generator, and frees its cache for the next turn

    def __str__(self) -> str:
        first, *later = self.steps
        reused = f", after {self.reused} reused" if self.reused else ""
        cut = "; stopped at --max-tokens" if self.is_cut_short else ""
        prompt = _rate(self.prompt - self.reused, first)
        return f"prompt: {prompt}{reused}; decoding: {_rate(len(later), sum(later))}{cut}"


def _rate(tokens: int, seconds: float) -> str:
    count = f"{tokens} token{'' if tokens == 1 else 's'}"
    return f"{count} at {tokens / seconds:.1f}/s" if seconds else count


def _text_class() -> type[Text]:
    try:
        from ferrule.cli.text import Text
    except ImportError as error:
        raise FerruleError(f"this needs Ferrule's `text` extra: {error}") from error
    return Text


def _lines() -> Iterator[str]:
    """Those of standard input that are not blank."""
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        try:
            line = sys.stdin.readline()
        except UnicodeError as error:
            raise FerruleError(f"cannot read standard input: {error}") from error
        if not line:
            return
        if (turn := line.removeprefix("\ufeff").rstrip("\r\n")).strip():
            yield turn


def _show(pieces: Iterable[str]) -> str:
    shown = []
    try:
        for piece in pieces:
            print(CONTROL.sub(lambda c: terminal.printable(c[0]), piece), end="", flush=True)
            shown.append(piece)
    finally:
        print(flush=True)
    return "".join(shown)
