"""Each exporter's files give ONNX Runtime's answers, on two variants of code."""

import numpy as np
import onnx
import pytest

from ferrule import Decoder
from ferrule.generation.decoder import CHUNK, SPARE
from tests.generation.folders import CONTEXT, HEAD, LAYOUTS, WINDOW, prompt
from tests.onnx_format.helpers import peer
from tests.support import compilations, relative_error

FLOATS = [name for name in LAYOUTS if name not in ("genai-float16", "genai-int4")]


def peers_logits(folder, ids):
    """At every position, from one call with no past."""
    path = folder / "model.onnx"
    known = {
        "input_ids": np.array([ids]),
        "attention_mask": np.ones((1, len(ids)), np.int64),
        "position_ids": np.arange(len(ids))[None],
        "use_cache_branch": np.array([False]),
    }

    def empty(kind):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        return np.zeros((1, kind.shape.dim[1].dim_value, 0, HEAD), dtype)

    inputs = onnx.load(path, load_external_data=False).graph.input
    feeds = {
        x.name: known[x.name] if x.name in known else empty(x.type.tensor_type) for x in inputs
    }
    return peer(path, feeds)[0][0]


def assert_greedy(decoder, folder, ids, count):
    tokens = list(decoder.generate(ids, count, stop=()))
    expected = peers_logits(folder, ids + tokens)[len(ids) - 1 :]
    assert tokens == expected[:-1].argmax(-1).tolist()
    assert relative_error(decoder.logits(ids + tokens), expected[-1]) < 1e-5
    return tokens


@pytest.mark.parametrize("layout", LAYOUTS)
def test_nothing_compiles_after_the_second_token(folder_of, layout):
    decoder = Decoder(folder_of(layout))
    assert len(list(decoder.generate(prompt(5), 2, stop=()))) == 2
    with compilations() as seen:
        for length in (1, 2, 3, WINDOW, WINDOW + 1, SPARE + 5, CHUNK + 1, CHUNK + 2, CONTEXT - 2):
            assert len(list(decoder.generate(prompt(length), 3, stop=()))) == 3
        decoder.logits([*prompt(CONTEXT - 2)[:40], 1, 2, 3])
    assert not seen


@pytest.mark.parametrize("first", [1, 4])
def test_a_first_prompt_of_any_length_compiles_both_variants(folder_of, first, tmp_path):
    decoder = Decoder(folder_of("genai-llama"), cache=tmp_path)
    with compilations() as seen:
        list(decoder.generate(prompt(first), 2, stop=()))
        assert len(seen) == 2
        for length in (9, 1, 2):
            list(decoder.generate(prompt(length), 3, stop=()))
    assert len(seen) == 2


@pytest.mark.parametrize("layout", FLOATS)
def test_greedy_tokens_are_onnx_runtimes(folder_of, layout, engine):
    decoder = Decoder(folder_of(layout), engine=engine)
    answers = [assert_greedy(decoder, folder_of(layout), prompt(n), 10) for n in (WINDOW + 3, 1)]
    assert len(set().union(*answers)) > 3  # a model that repeats one token would show little


@pytest.mark.parametrize("layout", FLOATS)
def test_a_prompt_of_several_chunks_and_a_cache_that_grows(folder_of, layout):
    decoder, folder = Decoder(folder_of(layout)), folder_of(layout)
    assert_greedy(decoder, folder, start := prompt(3), 2 * SPARE)
    assert_greedy(decoder, folder, start + prompt(2 * CHUNK + 30), 8)


# float16 has 11 bits and an activation 8, and the engines round at different places.
@pytest.mark.parametrize(("layout", "bound"), [("genai-float16", 2**-8), ("genai-int4", 2**-5)])
def test_narrow_models_are_near_onnx_runtime(folder_of, layout, bound, engine):
    decoder, ids = Decoder(folder_of(layout), engine=engine), prompt(20)
    expected = peers_logits(folder_of(layout), ids)
    for length in (1, 17, 18, 19, 20):
        assert relative_error(decoder.logits(ids[:length]), expected[length - 1]) < bound


@pytest.mark.parametrize("layout", LAYOUTS)
def test_results_do_not_depend_on_threads(folder_of, layout):
    def results(threads):
        decoder, ids = Decoder(folder_of(layout), threads), prompt(CHUNK + 100)
        tokens = list(decoder.generate(ids, 6, stop=()))
        return tokens, decoder.logits(ids + tokens).tobytes()

    assert results(1) == results(2) == results(3)


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name.startswith("genai")])
@pytest.mark.parametrize(("shared", "new"), [(30, 7), (30, 1), (1, 2), (45, 4), (21, CHUNK + 9)])
def test_a_reused_prefix_gives_a_fresh_decoders_bytes(folder_of, layout, shared, new):
    """The first 40 tokens were a prompt, and the later ones were generated."""
    used, fresh = Decoder(folder_of(layout)), Decoder(folder_of(layout))
    earlier = prompt(40) + list(used.generate(prompt(40), 10, stop=()))
    ids = [*earlier[:shared], earlier[shared] ^ 1, *prompt(new - 1)]
    assert used.cached(ids) == shared
    assert used.logits(ids).tobytes() == fresh.logits(ids).tobytes()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_warm_start_compiles_nothing(folder_of, layout):
    cold = list(Decoder(folder_of(layout)).generate(prompt(6), 5, stop=()))
    warm = Decoder(folder_of(layout), compile=False)
    assert list(warm.generate(prompt(6), 5, stop=())) == cold
