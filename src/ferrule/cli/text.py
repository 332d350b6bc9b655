"""Text to tokens and back, by a model's tokenizer and chat template."""

import re
from collections.abc import Iterable, Iterator
from uuid import uuid4

from tokenizers import Tokenizer

from ferrule.cli.chat_template import ChatTemplate, Message
from ferrule.errors import FerruleError
from ferrule.generation.folder import Folder


class Text:
    def __init__(self, folder: Folder, is_raw: bool = False) -> None:
        if (source := folder.text("tokenizer.json")) is None:
            raise folder.lacks("tokenizer.json")
        try:
            self._tokenizer = Tokenizer.from_str(source).compile()
        except Exception as error:  # the library's errors share no narrower base
            raise FerruleError(f"{folder.name}: cannot read tokenizer.json: {error}") from error
        self._template = None if is_raw else ChatTemplate.of(folder)

    @property
    def is_chat(self) -> bool:
        return self._template is not None

    def encode(self, messages: list[Message]) -> list[int]:
        """With no template, only the last message counts, as it is."""
        if not self._template:
            return self._started(messages[-1]["content"])
        cut = uuid4().hex
        inert = [each | {"content": self._cut(each["content"], cut)} for each in messages]
        parts = self._template.render(inert).split(cut)
        return [token for part in parts for token in self._ids(part)]

    def stream(self, prompt: list[int], tokens: Iterable[int]) -> Iterator[str]:
        """Whole characters, though one may take several tokens."""
        # Some tokenizers drop a text's first space. An answer is a new text; a continuation is not.
        context = None if self.is_chat else prompt
        stream = self._tokenizer.decode_stream(context, skip_special_tokens=True)
        return filter(None, map(stream.step, tokens))

    def _started(self, text: str) -> list[int]:
        """With the tokenizer's start token, unless the text has it already."""
        plain, marked = self._ids(text), self._ids(text, add_special_tokens=True)
        return plain if plain[:1] == marked[:1] else marked

    def _cut(self, content: str, cut: str) -> str:
        """A message that spells a special token is cut inside it, so that it stays text."""
        special = [x.content for x in self._tokenizer.added_tokens.values() if x.special]
        if not (present := [re.escape(token) for token in special if token in content]):
            return content
        return re.sub(f"(?={'|'.join(present)})(.)", rf"\g<1>{cut}", content, flags=re.DOTALL)

    def _ids(self, text: str, add_special_tokens: bool = False) -> list[int]:
        try:
            encoding = self._tokenizer.encode(
                text, add_special_tokens=add_special_tokens, padding=None, truncation=None
            )
        except Exception as error:
            raise FerruleError(f"cannot tokenize the prompt: {error}") from error
        return list(encoding.ids)
