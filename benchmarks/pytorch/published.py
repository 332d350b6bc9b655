"""Export a published model with PyTorch. This file runs in an environment of its own.

python benchmarks/pytorch/published.py NAME FILE
"""

import sys

import torch
import transformers


class First(torch.nn.Module):
    """A model that takes these keywords, in order, and gives only its first output."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


# Each of these gives a module, an example of each input, and the axes that vary in all of them.
def whisper_base_encoder():
    model = transformers.WhisperModel.from_pretrained("openai/whisper-base")
    return model.encoder, {"input_features": torch.randn(2, 80, 3000)}, {0: "batch"}


def vit_base():
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return model, {"pixel_values": torch.randn(2, 3, 224, 224)}, {0: "batch"}


def bert_base():
    model = transformers.BertModel.from_pretrained("google-bert/bert-base-uncased")
    mask = torch.tensor([[1, 1, 1], [1, 1, 0]])
    inputs = {"input_ids": 1000 * mask, "attention_mask": mask, "token_type_ids": 0 * mask}
    return model, inputs, {0: "batch", 1: "tokens"}


if __name__ == "__main__":
    name, path = sys.argv[1:]
    model, inputs, axes = {f.__name__: f for f in (whisper_base_encoder, vit_base, bert_base)}[
        name
    ]()
    torch.onnx.export(
        First(model, list(inputs)).eval(),
        tuple(inputs.values()),
        path,
        input_names=list(inputs),
        output_names=["output"],
        dynamic_axes=dict.fromkeys([*inputs, "output"], axes),
        opset_version=17,
        dynamo=False,
    )
