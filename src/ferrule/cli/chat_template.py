"""A model's chat template, with the names and settings that Transformers gives it."""

import json
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ferrule.errors import FerruleError, expect
from ferrule.generation.folder import Folder

Message = dict[str, str]  # a role and its content


class ChatTemplate:
    def __init__(self, name: str, source: str, tokens: dict[str, str]) -> None:
        """`tokens` has the special ones, by names such as `bos_token`."""
        self._name, self._source, self._tokens = name, source, tokens

    @staticmethod
    def of(folder: Folder) -> "ChatTemplate | None":
        config = folder.json("tokenizer_config.json")
        source = folder.text("chat_template.jinja") or config.get("chat_template")
        if not source:
            return None
        if isinstance(source, list):
            named = (each for each in source if isinstance(each, dict))
            source = next((x.get("template") for x in named if x.get("name") == "default"), None)
        cause = "chat_template is neither text nor a list with one named 'default'"
        expect(isinstance(source, str), f"{folder.name}: tokenizer_config.json: {cause}")
        tokens = _special_tokens(folder.json("special_tokens_map.json")) | _special_tokens(config)
        return ChatTemplate(folder.name, str(source), tokens)

    def render(self, messages: list[Message]) -> str:
        """The conversation, up to where the model's answer starts."""
        names = {"messages": messages, "add_generation_prompt": True, **self._tokens}
        try:
            return _sandbox().from_string(self._source).render(names, tools=None, documents=None)
        except Exception as error:  # a template is a program, and may raise anything
            cause = f"{type(error).__name__}: {error}"
            raise FerruleError(f"{self._name}: its chat template failed: {cause}") from error


def _special_tokens(config: dict[str, Any]) -> dict[str, str]:
    """Each is saved as text, or as a record with that as its content."""
    texts = {name: x.get("content") if isinstance(x, dict) else x for name, x in config.items()}
    return {name: x for name, x in texts.items() if name.endswith("_token") and isinstance(x, str)}


def _sandbox() -> ImmutableSandboxedEnvironment:
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _Generation]
    )
    sandbox.filters["tojson"] = _to_json
    sandbox.globals.update(raise_exception=_refuse, strftime_now=_now)
    return sandbox


class _Generation(Extension):
    """`{% generation %}` marks the model's own words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(item: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes for HTML, and sorts the keys."""
    return json.dumps(item, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _now(form: str) -> str:
    return datetime.now().strftime(form)
