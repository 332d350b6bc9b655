"""`Decoder`'s loop: its caches, its ends and its errors."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ferrule import Decoder, FerruleError, Model
from ferrule.generation.decoder import CHUNK, MOST_IDLE, SPARE
from tests.generation.folders import CONTEXT, bigram, counting, prompt


@pytest.fixture
def steps(monkeypatch):
    """Gets each step's count of new tokens, and the room in its cache."""
    seen, run = [], Model.run

    def spy(model, feeds):
        seen.append((feeds["ids"].size, feeds["cache0"].shape[3]))
        return run(model, feeds)

    monkeypatch.setattr(Model, "run", spy)
    return seen


def computed(steps):
    counts = [count for count, _ in steps]
    steps.clear()
    return counts


@pytest.fixture
def counter(tmp_path):
    return Decoder(counting(tmp_path, eos_token_id=7), engine="reference")


def tokens(decoder, ids, count=12, **options):
    return list(decoder.generate(ids, count, stop=(), **options))


@pytest.mark.parametrize("layout", ["genai-int4", "optimum-llama"])
def test_a_shared_prefix_is_not_computed_again(folder_of, layout, steps):
    decoder, ids = Decoder(folder_of(layout)), prompt(CHUNK + 20)
    answer = tokens(decoder, ids, 3)
    assert computed(steps) == [CHUNK, 20, 1, 1]
    tokens(decoder, ids + answer + prompt(4), 1)
    assert computed(steps) == [5]
    assert tokens(decoder, ids, 3) == answer and computed(steps) == [1, 1, 1]
    tokens(decoder, [*ids[:9], ids[9] ^ 1, 5], 1)
    assert computed(steps) == [2]


def test_a_merged_decoder_resumes_only_by_one_token(folder_of, steps):
    decoder, ids = Decoder(folder_of("optimum-merged")), prompt(CHUNK + 20)
    answer = tokens(decoder, ids, 2)
    tokens(decoder, ids + answer, 1)
    longer = [*ids, 1, 2, 3]
    assert decoder.cached(longer) == 0
    tokens(decoder, longer, 1)
    assert computed(steps) == [len(ids), 1, 1, len(longer)]


def test_the_cache_grows_with_the_text(folder_of, steps):
    tokens(Decoder(folder_of("genai-llama")), prompt(2), 400)
    rooms = sorted({room for _, room in steps})
    assert rooms[0] == 2 + SPARE and 401 <= rooms[-1] < CONTEXT and len(rooms) <= 4


@pytest.mark.parametrize("layout", ["genai-int4", "optimum-gpt2"])
def test_interleaved_and_concurrent_calls_do_not_mix(folder_of, layout):
    prompts = [prompt(10) + prompt(n) for n in range(1, MOST_IDLE + 4)]
    alone = [tokens(Decoder(folder_of(layout)), ids, 30) for ids in prompts]
    decoder = Decoder(folder_of(layout))
    turns = zip(*(decoder.generate(ids, 30, stop=()) for ids in prompts), strict=True)
    assert list(map(list, zip(*turns, strict=True))) == alone
    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(lambda ids: tokens(decoder, ids, 30), prompts * 4)) == alone * 4


def test_an_abandoned_generator_gives_its_cache_back(folder_of):
    decoder, ids = Decoder(folder_of("genai-llama")), prompt(9)
    expected = tokens(decoder, ids)
    decoder.generate(prompt(3))  # never started
    started = decoder.generate(ids, stop=())
    assert [next(started), next(started)] == expected[:2] and decoder.cached(ids) == 0
    del started
    assert decoder.cached(ids + expected) == len(ids) + 1
    assert tokens(decoder, ids) == expected


def test_an_interrupted_prompt_leaves_a_sound_cache(folder_of, monkeypatch):
    decoder, ids, run = Decoder(folder_of("genai-llama")), prompt(CHUNK + 9), Model.run

    def interrupted(model, feeds):
        results = run(model, feeds)
        if len(feeds["past"]):
            raise KeyboardInterrupt
        return results

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Model, "run", interrupted)
        tokens(decoder, ids)
    assert decoder.cached(ids) == CHUNK
    assert tokens(decoder, ids) == tokens(Decoder(folder_of("genai-llama")), ids)


def test_the_caller_may_change_its_list(counter):
    generator = counter.generate(ids := [1, 2], 3)
    ids[-1] = 0
    assert list(generator) == [3, 4, 5] and ids == [1, 0]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [4, 5, 6]),
        ({"max_tokens": 2}, [4, 5]),
        ({"max_tokens": 0}, []),
        ({"stop": [4]}, []),
        ({"stop": {0, 9}}, [4, 5, 6, 7, 8]),
        ({"stop": (), "max_tokens": 8}, [4, 5, 6, 7, 8, 9, 0, 1]),
    ],
)
def test_where_it_stops(counter, options, expected):
    result = list(counter.generate(np.array([7, 3], np.int32), **options))
    assert result == expected and all(type(token) is int for token in result)


def test_a_seed_repeats_a_sample(folder_of):
    decoder, ids = Decoder(folder_of("genai-llama")), prompt(4)
    a, b, c, d, e = (tokens(decoder, ids, 30, temperature=1, seed=s) for s in (1, 1, 2, None, None))
    assert a == b and a != c and d != e
    for narrow in ({"top_k": 1}, {"top_p": 1e-6}):
        assert tokens(decoder, ids, temperature=1, **narrow) == tokens(decoder, ids)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ids": []}, "ids is empty"),
        ({"ids": "hello"}, "ids must be a list of ints, not str"),
        ({"ids": 3}, "ids must be a list of ints, not int"),
        *(({"ids": [1, x]}, "ints from 0 to 9") for x in (10, -1, 1.0, True, None, [1], 2**70)),
        ({"ids": np.ones((1, 2), int)}, "ints from 0 to 9"),
        ({"ids": [1] * (CONTEXT + 1)}, f"701 tokens is past the model's context of {CONTEXT}"),
        ({"stop": 3}, "stop must be a list"),
        ({"stop": ["\n"]}, "stop holds"),
        *(({"max_tokens": x}, "max_tokens must be") for x in (-1, 1.5, None)),
        *(({"temperature": x}, "temperature must be") for x in (-1, np.nan, np.inf, "1")),
        *(({"top_k": x}, "top_k must be") for x in (-1, 0.5)),
        *(({"top_p": x}, "top_p must be") for x in (0, 1.1, np.nan, None)),
        *(({"seed": x}, "seed must be") for x in (-1, "a")),
    ],
)
def test_a_bad_argument_is_refused_before_the_first_token(counter, options, message):
    with pytest.raises(FerruleError, match=message) as caught:
        counter.generate(**{"ids": [1]} | options)
    assert counter.folder.name in str(caught.value)


@pytest.mark.parametrize("ids", [[], [10], [1] * (CONTEXT + 1)])
def test_logits_checks_its_ids(counter, ids):
    with pytest.raises(FerruleError, match=r"empty|from 0 to 9|context"):
        counter.logits(ids)


def test_cached_checks_its_ids(counter):
    with pytest.raises(FerruleError, match="must be a list of ints"):
        counter.cached(None)


def test_an_answer_that_outgrows_the_context(folder_of):
    decoder, answer = Decoder(folder_of("optimum-gpt2")), []
    with pytest.raises(FerruleError, match="past the model's context"):
        for token in decoder.generate(prompt(CONTEXT - 2), stop=()):
            answer.append(token)
    assert answer == tokens(decoder, prompt(CONTEXT - 2), 3)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_logits_that_are_not_finite(tmp_path, bad):
    decoder = Decoder(bigram(tmp_path, [[0, bad], [0, 1]]), engine="reference")
    with pytest.raises(FerruleError, match="not finite"):
        tokens(decoder, [0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threads": 0}, "threads must be"),
        ({"engine": "gpu"}, "unknown engine"),
        ({"outputs": ["logits"]}, "whole model"),
        ({"shapes": {"input_ids": (1, 4)}}, "whole model"),
        ({"compile": False, "cache": False}, "compile=False"),
    ],
)
def test_bad_options(tmp_path, options, message):
    with pytest.raises(FerruleError, match=message):
        tokens(Decoder(counting(tmp_path), **options), [1])
