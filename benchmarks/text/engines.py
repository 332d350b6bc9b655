"""Each engine as a stream of greedy tokens that no end token stops, with its best settings.

An engine's library is imported only by the process that runs it, so its memory is its own.
"""

import json
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks.engines import Engine, Job

PROMPTS = (128, 1024)
STEPS = 32  # of decoding, after the token that the prompt gives
CONTEXT = max(PROMPTS) + 1 + STEPS

# The call sets up, and is not timed. The prompt is read when the first token is asked for.
Generate = Callable[[list[int]], Iterator[int]]


def ferrule(job: Job) -> Generate:
    from ferrule import Decoder

    decoder = Decoder(job.path, threads=job.threads)

    def generate(ids: list[int]) -> Iterator[int]:
        yield from decoder.generate(ids, max_tokens=1 + STEPS, stop=())

    return generate


def llama_cpp(job: Job) -> Generate:
    """Through the C API, since the `Llama` class adds samplers and buffers of its own."""
    import llama_cpp as llama

    llama.llama_backend_init()
    loading = llama.llama_model_default_params()
    loading.load_mode = llama.LLAMA_LOAD_MODE_NONE  # a mapped file stays beside repacked weights
    if not (model := llama.llama_model_load_from_file(bytes(job.path), loading)):
        raise RuntimeError(f"cannot load {job.path}")
    options = llama.llama_context_default_params()
    options.n_ctx = options.n_batch = CONTEXT
    options.n_threads = options.n_threads_batch = job.threads
    options.n_outputs_max = 1
    options.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_ENABLED
    if not (context := llama.llama_init_from_model(model, options)):
        raise RuntimeError("cannot make a context")
    vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))

    def tokens(ids: list[int]) -> Iterator[int]:
        while True:
            array = (llama.llama_token * len(ids))(*ids)
            batch = llama.llama_batch_get_one(array, len(ids))  # only its last token gets logits
            if status := llama.llama_decode(context, batch):
                raise RuntimeError(f"llama_decode returned {status}")
            logits = np.ctypeslib.as_array(llama.llama_get_logits_ith(context, -1), (vocabulary,))
            ids = [int(logits.argmax())]
            yield ids[0]

    def generate(ids: list[int]) -> Iterator[int]:
        llama.llama_memory_clear(llama.llama_get_memory(context), False)
        return tokens(ids)

    return generate


def genai(job: Job) -> Generate:
    import onnxruntime_genai as og

    config = og.Config(str(job.path))
    config.overlay(genai_threads(job.threads))
    model = og.Model(config)

    def tokens(generator: og.Generator, ids: list[int]) -> Iterator[int]:
        generator.append_tokens(ids)
        while True:
            generator.generate_next_token()
            yield int(generator.get_next_tokens()[0])

    def generate(ids: list[int]) -> Iterator[int]:
        options, length = og.GeneratorParams(model), len(ids) + 1 + STEPS
        options.set_search_options(do_sample=False, min_length=length, max_length=length)
        return tokens(og.Generator(model, options), ids)

    return generate


def genai_threads(threads: int) -> str:
    """An overlay for genai_config.json."""
    decoder = {"session_options": {"intra_op_num_threads": threads}}
    return json.dumps({"model": {"decoder": decoder}})


def timings(generate: Generate, ids: list[int]) -> tuple[float, float]:
    """Seconds for each token of the prompt, and for each step after it."""
    tokens = generate(ids)
    start = time.perf_counter()
    next(tokens)
    middle = time.perf_counter()
    steps = len(list(islice(tokens, STEPS)))
    end = time.perf_counter()
    if steps < STEPS:
        raise RuntimeError(f"it stopped after {steps} of {STEPS} steps")
    return (middle - start) / len(ids), (end - middle) / STEPS


def peak_memory(generate: Generate) -> float:
    """Of this process, in resident MiB."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


FERRULE = Engine("Ferrule", "ferrule", ferrule)
LLAMA_CPP = Engine("llama.cpp", "llama-cpp-python", llama_cpp, (".gguf",))
GENAI = Engine("GenAI", "onnxruntime-genai", genai)
ENGINES = [FERRULE, LLAMA_CPP, GENAI]
