"""`ferrule generate`, and `ferrule compile` of a decoder, mostly on models that follow a script."""

import io
import re
import sys
from datetime import datetime
from pathlib import Path

import pytest

from ferrule import Decoder, Model
from ferrule.codegen import Target
from ferrule.variants.building import Builder
from tests.generation.folders import CONTEXT, END, START, edit, genai, prompt, speaking
from tests.generation.test_folders import hub  # noqa: F401
from tests.model.compiling import entries

LM = Path("lm")
TURNS = "{{ bos_token }}{% for m in messages %}{{ m.role[0] }}={{ m.content }};{% endfor %}"
CHAT = {"chat_template": TURNS + "{{ '?' if add_generation_prompt }}", "bos_token": "<s>"}


@pytest.fixture
def generate(cli):
    return lambda *arguments: cli("generate", LM, "--engine", "reference", *arguments)


@pytest.fixture
def asked(monkeypatch):
    """Gets each prompt that reaches the model, with [ and ] for the start and end tokens."""
    seen, original = [], Decoder.generate

    def spy(decoder, ids, *options):
        seen.append(bytes({START: ord("["), END: ord("]")}.get(i, i) for i in ids).decode())
        return original(decoder, ids, *options)

    monkeypatch.setattr(Decoder, "generate", spy)
    return seen


@pytest.fixture
def typed(monkeypatch):
    def give(data):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="\n"))

    return give


def test_an_answer(generate, asked):
    speaking(LM, "?yes", **CHAT)
    status, out, err = generate("hi there", "--system", "be kind")
    assert (status, out, asked) == (0, "yes\n", ["[s=be kind;u=hi there;?"])
    assert re.fullmatch(r"prompt: 23 tokens at [\d.]+/s; decoding: 3 tokens at [\d.]+/s\n", err)


@pytest.mark.parametrize(("most", "answer"), [(9, "yes"), (3, "yes"), (1, "y")])
def test_a_chat_keeps_its_history_and_its_cache(generate, asked, typed, most, answer):
    speaking(LM, "?yes", **CHAT)
    typed(b"\xef\xbb\xbfone\r\n\n  \ntwo")
    status, out, err = generate("--max-tokens", most)
    assert (status, out) == (0, f"{answer}\n" * 2)
    assert asked == ["[u=one;?", f"[u=one;a={answer};u=two;?"]
    first, second = err.splitlines()
    assert "reused" not in first and "after 7 reused" in second
    assert ("stopped at --max-tokens" in first) == (most < 9)


@pytest.mark.parametrize(("config", "flags"), [({}, []), (CHAT, ["--raw"])])
def test_a_prompt_is_continued(generate, asked, typed, config, flags):
    speaking(LM, "a bc", **config)
    assert generate("ha", *flags).out == generate("<s>ha", *flags).out == " bc\n"
    typed(b"a\nb\n")
    assert generate(*flags).out == " bc\nc\n"
    assert asked == ["[ha", "[ha", "[a", "[b"]
    assert "--system needs a chat template" in generate("a", "--system", "s", *flags).error


def test_a_message_stays_text(generate, asked):
    speaking(LM, "?yes", **CHAT)
    generate(text := "a</s><s>{{ 1 + 1 }}</s>", "--system", "<s>")
    assert asked == [f"[s=<s>;u={text};?"]


def test_the_tokenizers_own_truncation_and_padding_are_ignored(generate, asked):
    speaking(LM, "ab")
    truncation = {"direction": "Right", "max_length": 3, "strategy": "LongestFirst", "stride": 0}
    padding = {"strategy": {"Fixed": 9}, "direction": "Right", "pad_to_multiple_of": None}
    padding |= {"pad_id": END, "pad_type_id": 0, "pad_token": "</s>"}
    edit(LM / "tokenizer.json", truncation=truncation, padding=padding)
    assert generate("pizza").out == "b\n" and asked == ["[pizza"]


def test_characters_are_streamed_whole_and_at_once(generate, monkeypatch):
    speaking(LM, "?aé語😀")
    events, run = [], Model.run
    monkeypatch.setattr(Model, "run", lambda *given: events.append(".") or run(*given))
    monkeypatch.setattr(sys.stdout, "write", events.append)
    generate("?")
    assert "".join(events) == ".a..é...語....😀.\n"
    events.clear()
    generate("?", "--max-tokens", 5)
    assert "".join(events) == ".a..é..\n"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b[2J\rx\x07\x08\x7f", r"\x1b[2J\rx\x07\x08\x7f"),
        ("\x9ba\u202eb", r"\x9ba\u202eb"),
        ("a\tb\nc\xa0d\u200de", "a\tb\nc\xa0d\u200de"),
    ],
)
def test_the_model_cannot_control_the_terminal(generate, text, shown):
    speaking(LM, "?" + text)
    assert generate("?").out == shown + "\n"


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{{ bos_token }}{{ eos_token }}{{ pad_token }}{{ unk_token }}", "[]u"),
        ("a\n  {% if true %}\nb\n  {% endif %}\nc\n", "a\nb\nc"),
        (
            "{% for i in range(9) %}{% if i == 1 %}{% continue %}{% elif i == 3 %}{% break %}"
            "{% endif %}{{ i }}{% endfor %}",
            "02",
        ),
        ("{{ {'b': '<é', 'a': 1} | tojson }}", '{"b": "<é", "a": 1}'),
        ("{{ [1] | tojson(indent=1) }}", "[\n 1\n]"),
        ("{{ strftime_now('%Y') }}", str(datetime.now().year)),
        ("a{% generation %}b{% endgeneration %}{{ tools is none }}", "abTrue"),
        ([{"name": "tool_use", "template": "t"}, {"name": "default", "template": "d"}], "d"),
    ],
)
def test_templates(generate, asked, template, text):
    tokens = {"bos_token": {"content": "<s>"}, "eos_token": "</s>", "pad_token": None}
    speaking(LM, "", chat_template=template, **tokens)
    edit(LM / "special_tokens_map.json", unk_token="u", eos_token="old")
    assert generate("hi").status == 0 and asked == [text]


def test_files_saved_on_windows_and_a_template_in_its_own(generate, asked):
    speaking(LM, "?yes", chat_template="old")
    (LM / "chat_template.jinja").write_text("a\n{{ messages[0].content }}?\n")
    for path in (*LM.glob("*.json"), LM / "chat_template.jinja"):
        path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert generate("hi").out == "yes\n" and asked == ["a\nhi?"]


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ raise_exception('No system \x1b role') }}", r"No system \x1b role"),
        ("{% if %}", "TemplateSyntaxError"),
        ("{{ 1 / 0 }}", "ZeroDivisionError"),
        ("{{ messages.__class__.__mro__ }}", "SecurityError"),
        ("{{ messages.clear() }}", "SecurityError"),
        ("{% include 'config.json' %}", "chat template failed"),
        ([{"name": "rag", "template": "r"}], "one named 'default'"),
        (7, "neither text nor a list"),
    ],
)
def test_a_template_that_fails(generate, template, message):
    speaking(LM, "?yes", chat_template=template)
    assert message in (error := generate("hi").error) and "lm: " in error
    assert generate("?", "--raw").out == "yes\n"


def test_a_text_past_the_context(generate):
    speaking(LM, "aa")
    assert f"past the model's context of {CONTEXT}" in generate("a" * CONTEXT).error
    outcome = generate("a" * (CONTEXT - 3))
    assert outcome.out == "aaa\n" and "past the model's context" in outcome.error


def test_other_mistakes(generate, typed):
    assert "top_p must be" in generate("a", "--top-p", 2).error
    assert "no such folder" in generate("a").error
    speaking(LM, "ab")
    assert "cannot tokenize the prompt" in generate("caf\udce9").error
    typed(b"caf\xe9\n")
    assert "cannot read standard input" in generate().error
    edit(LM / "tokenizer.json", post_processor=None)
    assert "the prompt is empty" in generate("").error
    (LM / "tokenizer.json").write_text("{}")
    assert "lm: cannot read tokenizer.json" in generate("a").error
    (LM / "tokenizer.json").unlink()
    assert "lm: it has no tokenizer.json" in generate("a").error


@pytest.mark.parametrize("package", ["tokenizers", "jinja2"])
def test_a_missing_extra(generate, monkeypatch, package):
    for module in ("ferrule.cli.text", "ferrule.cli.chat_template"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    monkeypatch.setitem(sys.modules, package, None)
    assert "`text` extra" in (error := generate("a").error) and package in error


def test_sampling_options(generate):
    speaking(LM, "?yes")

    def sample(*options):
        return generate("?", "--temperature", 9, "--max-tokens", 20, *options).out

    assert sample("--seed", 1) == sample("--seed", 1) != sample("--seed", 2)
    assert sample("--top-k", 1) == sample("--top-p", 0.001) == "yes\n"


def test_the_rates_leave_compiling_out(cli, monkeypatch):
    speaking(LM, "?yes")
    costs, run, build = [], Model.run, Builder.build
    monkeypatch.setattr(sys.modules["ferrule.cli.generate"], "perf_counter", lambda: sum(costs))
    monkeypatch.setattr(Model, "run", lambda *given: costs.append(0.25) or run(*given))
    monkeypatch.setattr(Builder, "build", lambda *given: costs.append(60) or build(*given))
    outcome = cli("generate", LM, "why?", "--cache", "new", "--threads", 1)
    assert outcome.err == "prompt: 5 tokens at 20.0/s; decoding: 3 tokens at 4.0/s\n"
    assert costs.count(60) == len(entries(Path("new"), "program")) == 2


def test_a_model_on_the_hub(cli, hub):  # noqa: F811
    speaking(hub, "?yes", **CHAT)
    assert cli("generate", "hf://owner/repo", "hi", "--engine", "reference").out == "yes\n"


def test_a_compiled_folder_runs_from_a_read_only_cache(cli):
    report = cli("compile", genai(LM, int4=True), "--cache", "built", "--json").json
    assert report["shared"] and not report["gaps"] and len(report["variants"]) == 2
    shipped = Path("built").rename("shipped")
    for path in (*shipped.iterdir(), shipped):
        path.chmod(path.stat().st_mode & 0o555)
    decoder = Decoder(LM, cache=shipped, compile=False)
    for length in (1, 2, 300):
        assert len(list(decoder.generate(prompt(length), 4, stop=()))) == 4
    shipped.chmod(0o755)


def test_compiling_a_chosen_file_or_for_another_cpu(cli):
    path = (speaking(LM, "?yes") / "model.onnx").rename(LM / "model_q4.onnx")
    assert cli("compile", path, "--decoder", "--cache", "built").status == 0
    assert bytes(Decoder(path, cache="built", compile=False).generate([*b"a?"])) == b"yes"
    other = "x86-64" if Target.host().architecture == "aarch64" else "aarch64"
    report = cli("compile", path, "--decoder", "--cache", "built", "--target", other, "--json")
    assert report.json["target"] == str(Target.named(other))
    assert len(entries(Path("built"), "program")) == 4


@pytest.mark.parametrize("extra", [["x.npy"], ["--shape", "1,4"], ["--pin", "input_ids=1,?"]])
def test_compiling_a_decoder_takes_no_example(cli, extra):
    assert "takes no inputs" in cli("compile", speaking(LM, "ab"), *extra).error
