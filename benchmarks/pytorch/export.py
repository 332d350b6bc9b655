"""Export transformers to ONNX with PyTorch. This file runs in an environment of its own.

    python benchmarks/pytorch/export.py FOLDER [NAME ...]

Each model is written by both exporters, as FOLDER/NAME-EXPORTER.onnx. DistilGPT2 has its published
weights; the others are small and random.
"""

import sys
import tempfile
from pathlib import Path

import torch
import transformers

ANY = torch.export.Dim.DYNAMIC
SMALL = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}


class Decoder(torch.nn.Module):
    """A language model whose key-value cache goes in and out as plain tensors."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, position_ids, past):
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        logits = self.model(
            input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            past_key_values=cache,
        ).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


class Logits(torch.nn.Module):
    """A model that takes these keywords, in order, and gives only its logits."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True))).logits


# Each of these gives a module, its arguments, the varying axes of each input, and output names.
def decoder(model):
    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    width = config.hidden_size // config.num_attention_heads
    cached = [f"{i}.{kind}" for i in range(config.num_hidden_layers) for kind in ("key", "value")]
    ids, mask = torch.randint(100, (2, 3)), torch.ones(2, 8, dtype=torch.int64)
    past = [torch.randn(2, heads, 5, width) for _ in cached]
    axes = {
        "input_ids": {0: "batch", 1: "tokens"},
        "attention_mask": {0: "batch", 1: "total"},
        "position_ids": {0: "batch", 1: "tokens"},
        **{f"past.{name}": {0: "batch", 2: "past"} for name in cached},
    }
    arguments = (ids, mask, torch.arange(5, 8).repeat(2, 1), past)
    return Decoder(model), arguments, axes, ["logits", *(f"present.{name}" for name in cached)]


def distilgpt2():
    return decoder(transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"))


def llama():
    config = transformers.LlamaConfig(
        **SMALL, vocab_size=16000, num_attention_heads=4, num_key_value_heads=2
    )
    return decoder(transformers.LlamaForCausalLM(config))


def vit():
    config = transformers.ViTConfig(**SMALL, num_attention_heads=4, image_size=64, num_labels=10)
    axes = {"pixel_values": {0: "batch"}}
    model = Logits(transformers.ViTForImageClassification(config), list(axes))
    return model, ([torch.randn(2, 3, 64, 64)],), axes, ["logits"]


def whisper():
    sizes = {"layers": 2, "attention_heads": 4, "ffn_dim": 96}
    both = {f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in sizes.items()}
    config = transformers.WhisperConfig(**both, d_model=64, max_source_positions=50)
    axes = {"input_features": {0: "batch"}, "decoder_input_ids": {0: "batch", 1: "tokens"}}
    model = Logits(transformers.WhisperForConditionalGeneration(config), list(axes))
    return model, ([torch.randn(2, 80, 100), torch.randint(100, (2, 3))],), axes, ["logits"]


MODELS = {build.__name__: build for build in (distilgpt2, llama, vit, whisper)}


def export(name, path, dynamo):
    torch.manual_seed(0)
    module, arguments, axes, outputs = MODELS[name]()
    options = {"dynamic_axes": axes, "opset_version": 17}
    if dynamo:
        marks = (dict.fromkeys(varying, ANY) for varying in axes.values())
        shapes = [[next(marks) for _ in x] if type(x) is list else next(marks) for x in arguments]
        options = {"dynamic_shapes": shapes, "external_data": False, "verbose": False}
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        names = {"input_names": list(axes), "output_names": outputs}
        torch.onnx.export(module.eval(), arguments, draft, dynamo=dynamo, **names, **options)
        draft.replace(path)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or MODELS:
        for exporter in ("dynamo", "torchscript"):
            if not (path := folder / f"{name}-{exporter}.onnx").exists():
                export(name, path, exporter == "dynamo")
