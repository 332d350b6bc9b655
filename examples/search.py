"""Semantic search: rank sentences by how near their meaning is to a query.

python examples/search.py [QUERY [SENTENCE ...]]
"""

import statistics
import sys
import time

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import CompiledTokenizer, Tokenizer, Truncation

import ferrule

REPO = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 256  # the model was made for short passages

QUERY = "How can I make my program run faster?"
SENTENCES = [
    "Let the dough rise overnight in a cool place.",
    "Profile the code first, then optimise the loops where the time goes.",
    "The sprinter set a national record in the final.",
    "Caching results saves a computer from doing the same work twice.",
    "Our cat sleeps on the windowsill all afternoon.",
    "Vector instructions let a processor handle many numbers at once.",
    "The night train to Vienna leaves from platform four.",
    "Tomatoes need full sun and regular watering.",
]


def load_tokenizer() -> CompiledTokenizer:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPO, "tokenizer.json"))
    tokenizer.padding = None  # Ferrule takes each length as it comes
    tokenizer.truncation = Truncation(max_length=MOST_TOKENS)
    return tokenizer.compile()


def embed(model: ferrule.Model, tokenizer: CompiledTokenizer, text: str) -> NDArray[np.float32]:
    """The mean of the tokens' vectors, at unit length."""
    ids = np.array([tokenizer.encode(text).ids], np.int64)
    feeds = {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }
    vector = model.run(feeds)["last_hidden_state"][0].mean(axis=0)
    return vector / np.linalg.norm(vector)


def main(query: str = QUERY, *sentences: str) -> None:
    print(f"Loading {REPO} (a download of 90 MB, the first time)", flush=True)
    model = ferrule.load(f"hf://{REPO}/onnx/model.onnx")
    tokenizer, texts = load_tokenizer(), sentences or SENTENCES

    print("Compiling it for this CPU, or reading it from the cache", flush=True)
    start = time.perf_counter()
    wanted, *vectors = (embed(model, tokenizer, text) for text in (query, *texts))
    first_pass = time.perf_counter() - start

    print(f"\nQuery: {query}\n")
    for score, text in sorted(zip(np.array(vectors) @ wanted, texts, strict=True), reverse=True):
        print(f"  {score:6.3f}  {text}")

    times = []
    for text in (query, *texts) * 5:
        start = time.perf_counter()
        embed(model, tokenizer, text)
        times.append(time.perf_counter() - start)
    print(f"\nFirst pass, with compilation: {first_pass:.2f} s")
    print(f"Then {statistics.median(times) * 1e3:.2f} ms a sentence (threads: {model.threads})")


if __name__ == "__main__":
    main(*sys.argv[1:])
