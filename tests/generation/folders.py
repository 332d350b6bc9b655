"""Tiny language models, in folders as GenAI's builder and Optimum lay them out."""

import json
from itertools import pairwise

import numpy as np
import onnx
from onnx import helper, numpy_helper

WORDS, WIDTH, HEADS, KV_HEADS, HEAD, LAYERS, BLOCK = 96, 64, 4, 2, 16, 2, 32
CONTEXT, WINDOW = 700, 8
MS = "com.microsoft:"


def info(name, dtype, shape):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, shape)


def ints(*numbers):
    return np.array(numbers, np.int64)


class Net:
    """`net("Add", x, array)` adds a node and gives its output's name. Weights follow the seed."""

    def __init__(self, dtype=np.float32, prefix=""):
        self.dtype, self.prefix, self.random = np.dtype(dtype), prefix, np.random.default_rng(0)
        self.nodes, self.constants = [], []

    def __call__(self, operator, *inputs, to_names=None, **attributes):
        domain, _, kind = operator.rpartition(":")
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        outputs = [x or f"{self.prefix}t{len(self.nodes)}" for x in to_names or [None]]
        self.nodes.append(helper.make_node(kind, names, outputs, None, None, domain, **attributes))
        return outputs[0]

    def constant(self, x):
        x = np.asarray(x)
        x = x.astype(self.dtype) if x.dtype == np.float64 else x
        name = f"{self.prefix}c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(x, name))
        return name

    def noise(self, *shape, scale=1.0):
        return self.random.standard_normal(shape) * scale

    def codes(self, *shape):
        return self.random.integers(0, 256, shape, np.uint8)

    def linear(self, x, depth, width, bias=False, int4=False):
        if int4:
            codes = self.codes(width, depth // BLOCK, BLOCK // 2)
            scales = self.noise(width, depth // BLOCK, scale=0.2 * depth**-0.5)
            sizes = {"K": depth, "N": width, "bits": 4, "block_size": BLOCK}
            y = self(MS + "MatMulNBits", x, codes, scales, accuracy_level=4, **sizes)
        else:
            y = self("MatMul", x, self.noise(depth, width, scale=depth**-0.5))
        return self("Add", y, self.noise(width, scale=0.3)) if bias else y

    def rms_norm(self, x, width=WIDTH):
        gain = 1 + self.noise(width, scale=0.1)
        return self("SimplifiedLayerNormalization", x, gain, axis=-1, epsilon=1e-6, stash_type=1)

    def graph(self, inputs, outputs):
        return helper.make_graph(self.nodes, self.prefix + "net", inputs, outputs, self.constants)


def cache_names(stem, layer):
    return [f"{stem}.{layer}.{part}" for part in ("key", "value")]


def interface(dtype, heads, width, layers=LAYERS, others=("attention_mask",)):
    def caches(stem, length):
        names = (name for layer in range(layers) for name in cache_names(stem, layer))
        return [info(name, dtype, ["batch_size", heads, length, width]) for name in names]

    lengths = {"attention_mask": "total_sequence_length"}
    inputs = [
        info(name, np.int64, ["batch_size", lengths.get(name, "sequence_length")])
        for name in ("input_ids", *others)
    ]
    logits = info("logits", dtype, ["batch_size", "sequence_length", None])
    return (
        inputs + caches("past_key_values", "past_sequence_length"),
        [logits, *caches("present", "total_sequence_length")],
    )


def save(folder, graph, **files):
    """Each other file is given as its JSON, by its stem."""
    folder.mkdir(parents=True, exist_ok=True)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    apart = {"location": "model.onnx.data", "size_threshold": 1024}
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, **apart)
    for stem, fields in files.items():
        (folder / f"{stem}.json").write_text(json.dumps(fields))
    return folder


def edit(path, **fields):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | fields))


def rotary_tables():
    angles = np.outer(np.arange(CONTEXT), 1e4 ** -np.linspace(0, 1, HEAD // 2, endpoint=False))
    return np.cos(angles), np.sin(angles)


def genai(folder, family="llama", int4=False, dtype=np.float32):
    net = Net(dtype)
    if int4:
        table, scales = net.codes(WORDS, WIDTH // 2), net.noise(WORDS, WIDTH // BLOCK, scale=0.2)
        x = net(MS + "GatherBlockQuantized", table, "input_ids", scales, bits=4, block_size=BLOCK)
    else:
        x = net("Gather", net.noise(WORDS, WIDTH), "input_ids")
    last = net("Sub", net("ReduceSum", "attention_mask", ints(1), keepdims=0), ints(1))
    total = net("Gather", net("Shape", "attention_mask"), np.int64(1))
    lengths = [net("Cast", n, to=onnx.TensorProto.INT32) for n in (last, total)]
    tables = [net.constant(table) for table in rotary_tables()]
    for layer in range(LAYERS):
        mixed = grouped_attention(net, net.rms_norm(x), layer, lengths + tables, family, int4)
        x = net("Add", x, net.linear(mixed, WIDTH, WIDTH, int4=int4))
        normal = net.rms_norm(x)
        gate, up = (net.linear(normal, WIDTH, 2 * WIDTH, int4=int4) for _ in range(2))
        silu = net("Mul", gate, net("Sigmoid", gate))
        gate = net(MS + "FastGelu", gate) if family == "gemma" else silu
        x = net("Add", x, net.linear(net("Mul", gate, up), 2 * WIDTH, WIDTH, int4=int4))
    logits = net.linear(net.rms_norm(x), WIDTH, WORDS, int4=int4)
    if family == "gemma":
        logits = net("Mul", net("Tanh", net("Div", logits, 3.0)), 3.0)
    net("Identity", logits, to_names=["logits"])
    decoder = {"filename": "model.onnx", "head_size": HEAD, "num_key_value_heads": KV_HEADS}
    model = {"context_length": CONTEXT, "vocab_size": WORDS, "eos_token_id": 2, "decoder": decoder}
    graph = net.graph(*interface(dtype, KV_HEADS, "kv_cache_dim"))
    return save(folder, graph, genai_config={"model": model})


def grouped_attention(net, x, layer, positions, family, int4):
    def project(heads, is_normed):
        y = net.linear(x, WIDTH, heads * HEAD, family == "qwen", int4)
        if is_normed:
            y = net.rms_norm(net("Reshape", y, ints(0, -1, HEAD)), HEAD)
            y = net("Reshape", y, ints(0, -1, heads * HEAD))
        return y

    q, k = (project(heads, family == "qwen") for heads in (HEADS, KV_HEADS))
    inputs = q, k, project(KV_HEADS, False), *cache_names("past_key_values", layer), *positions
    return net(
        MS + "GroupQueryAttention",
        *inputs,
        to_names=[None, *cache_names("present", layer)],
        num_heads=HEADS,
        kv_num_heads=KV_HEADS,
        do_rotary=1,
        scale=HEAD**-0.5,
        softcap=2.0 if family == "gemma" else 0.0,
        local_window_size=WINDOW if family == "gemma" and layer == 0 else -1,
    )


def optimum(folder, family="llama", is_merged=False):
    is_gpt2 = family == "gpt2"
    heads = HEADS if is_gpt2 else KV_HEADS
    inputs, outputs = interface(np.float32, heads, HEAD, others=("attention_mask", "position_ids"))
    if is_merged:
        net, names = Net(), [y.name for y in outputs]
        arms = {
            f"{arm}_branch": spelled_out(Net(prefix=arm), is_gpt2, has_past=arm == "then").graph(
                [], [info(arm + name, np.float32, None) for name in names]
            )
            for arm in ("then", "else")
        }
        net("If", "use_cache_branch", to_names=names, **arms)
        inputs.append(info("use_cache_branch", bool, [1]))
    else:
        net = spelled_out(Net(), is_gpt2, has_past=True)
    sizes = {"n_head": HEADS, "n_embd": WIDTH, "n_positions": CONTEXT}
    if not is_gpt2:
        sizes = {"num_attention_heads": HEADS, "num_key_value_heads": heads, "hidden_size": WIDTH}
        sizes["max_position_embeddings"] = CONTEXT
    config = sizes | {"vocab_size": WORDS, "eos_token_id": 2}
    return save(folder, net.graph(inputs, outputs), config=config)


def spelled_out(net, is_gpt2, has_past):
    def norm(x):
        gain = 1 + net.noise(WIDTH, scale=0.1)
        if is_gpt2:
            return net("LayerNormalization", x, gain, net.noise(WIDTH, scale=0.1))
        mean = net("ReduceMean", net("Pow", x, 2.0), ints(-1))
        return net("Mul", net("Div", x, net("Sqrt", net("Add", mean, 1e-6))), gain)

    x, mask = net("Gather", net.noise(WORDS, WIDTH), "input_ids"), causal_mask(net)
    if is_gpt2:
        x = net("Add", x, net("Gather", net.noise(CONTEXT, WIDTH), "position_ids"))
    for layer in range(LAYERS):
        mixed = plain_attention(net, norm(x), mask, layer, is_gpt2, has_past)
        x = net("Add", x, net.linear(mixed, WIDTH, WIDTH, is_gpt2))
        hidden = net("Gelu", net.linear(norm(x), WIDTH, 2 * WIDTH, is_gpt2), approximate="tanh")
        x = net("Add", x, net.linear(hidden, 2 * WIDTH, WIDTH, is_gpt2))
    net("Identity", net.linear(norm(x), WIDTH, WORDS), to_names=[net.prefix + "logits"])
    return net


def causal_mask(net):
    zero, one = np.int64(0), np.int64(1)
    new, total = (net("Gather", net("Shape", x), one) for x in ("input_ids", "attention_mask"))
    queries = net("Unsqueeze", net("Range", net("Sub", total, new), total, one), ints(1))
    is_earlier = net("LessOrEqual", net("Range", zero, total, one), queries)
    is_real = net("Cast", net("Unsqueeze", "attention_mask", ints(1, 2)), to=onnx.TensorProto.BOOL)
    return net("Where", net("And", is_earlier, is_real), 0.0, np.finfo(np.float32).min)


def plain_attention(net, x, mask, layer, is_gpt2, has_past):
    def project(heads):
        y = net("Reshape", net.linear(x, WIDTH, heads * HEAD, is_gpt2), ints(0, 0, heads, HEAD))
        return net("Transpose", y, perm=[0, 2, 1, 3])

    def rotate(y):
        tables = (net("Gather", np.tile(table, 2), "position_ids") for table in rotary_tables())
        cos, sin = (net("Unsqueeze", table, ints(1)) for table in tables)
        a, b = (net("Slice", y, ints(i), ints(i + HEAD // 2), ints(3)) for i in (0, HEAD // 2))
        turned = net("Concat", net("Neg", b), a, axis=3)
        return net("Add", net("Mul", y, cos), net("Mul", turned, sin))

    def repeat(y):
        y = net("Expand", net("Unsqueeze", y, ints(2)), ints(1, 1, HEADS // KV_HEADS, 1, 1))
        return net("Reshape", y, ints(0, HEADS, -1, HEAD))

    q, k, v = map(project, [HEADS] * 3 if is_gpt2 else [HEADS, KV_HEADS, KV_HEADS])
    q, k = (q, k) if is_gpt2 else map(rotate, (q, k))
    names = cache_names("past_key_values", layer), cache_names(net.prefix + "present", layer)
    k, v = (
        net("Concat", *[past] * has_past, new, axis=2, to_names=[present])
        for new, past, present in zip((k, v), *names, strict=True)
    )
    k, v = (k, v) if is_gpt2 else map(repeat, (k, v))
    scores = net("Mul", net("MatMul", q, net("Transpose", k, perm=[0, 1, 3, 2])), HEAD**-0.5)
    mixed = net("MatMul", net("Softmax", net("Add", scores, mask), axis=-1), v)
    return net("Reshape", net("Transpose", mixed, perm=[0, 2, 1, 3]), ints(0, 0, WIDTH))


def bigram(folder, logits, **config):
    """A model whose logits are the row of its last token, so that a test can script it."""
    net = Net()
    net("Gather", np.float32(logits), "input_ids", to_names=["logits"])
    entry = net("Unsqueeze", net("Cast", "input_ids", to=onnx.TensorProto.FLOAT), ints(1, 3))
    for part in ("key", "value"):
        net("Concat", f"past_key_values.0.{part}", entry, axis=2, to_names=[f"present.0.{part}"])
    graph = net.graph(*interface(np.float32, 1, 1, layers=1, others=()))
    return save(folder, graph, config={"vocab_size": len(logits), "n_positions": CONTEXT} | config)


def counting(folder, **config):
    """After each token from 0 to 9 comes the next, and after 9 comes 0."""
    return bigram(folder, np.roll(np.eye(10), 1, axis=1), **config)


START, END = 256, 257  # after a token for each byte


def speaking(folder, script, **tokenizer_config):
    """After each byte of `script` comes the next, and after any other token the end."""
    logits = np.zeros((END + 1, END + 1))
    logits[:, END] = 1
    for before, after in pairwise(script.encode() if isinstance(script, str) else script):
        logits[before, after] = 2
    bigram(folder, logits, eos_token_id=END)
    edit(folder / "tokenizer.json", **byte_tokenizer())
    edit(folder / "tokenizer_config.json", **tokenizer_config)
    return folder


def byte_tokenizer():
    """As Llama 2's is: spaces are marks, a text gets a start token, and its first space goes."""
    vocabulary = {chr(i) if 32 < i < 127 else f"<0x{i:02X}>": i for i in range(256) if i != 32}
    vocabulary |= {"\u2581": 32, "<s>": START, "</s>": END, "<0x20>": END + 1}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    start = {"SpecialToken": {"id": "<s>", "type_id": 0}}
    a, b = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    decoders = [
        {"type": "Replace", "pattern": {"String": "\u2581"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": vocabulary[x], "content": x, "special": True} | flags for x in ("<s>", "</s>")
        ],
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [start, a],
            "pair": [start, a, b],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [START], "tokens": ["<s>"]}},
        },
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [], "byte_fallback": True},
    }


LAYOUTS = {
    "genai-llama": lambda folder: genai(folder),
    "genai-qwen": lambda folder: genai(folder, "qwen"),
    "genai-gemma": lambda folder: genai(folder, "gemma"),
    "genai-float16": lambda folder: genai(folder, dtype=np.float16),
    "genai-int4": lambda folder: genai(folder, int4=True),
    "optimum-llama": lambda folder: optimum(folder),
    "optimum-gpt2": lambda folder: optimum(folder, "gpt2"),
    "optimum-merged": lambda folder: optimum(folder, "gpt2", is_merged=True),
}


def prompt(length, seed=0):
    return np.random.default_rng([seed, length]).integers(WORDS, size=length).tolist()
