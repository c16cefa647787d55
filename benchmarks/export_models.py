"""Export the reference networks to ONNX with PyTorch's exporter. Nothing is downloaded.

    python benchmarks/export_models.py OUT_DIR resnet50:1 bert_base:32 gpt2:1 ...

Each argument is NAME:BATCH, where NAME is bert_base, gpt2 or any torchvision classifier. It needs
torch, torchvision, transformers and onnx. Weights are seeded random numbers: speed does not depend
on them.
"""

import argparse
import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch

TOKENS = 128
IMAGE = (3, 224, 224)
THREADS_PER_EXPORT = 2

Network = tuple[torch.nn.Module, dict[str, torch.Tensor]]


class HiddenStates(torch.nn.Module):
    """A language model with plain tensors in and out."""

    def __init__(self, encoder: torch.nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def language_model(name: str, batch: int) -> Network:
    import transformers

    if name == "gpt2":
        config = transformers.GPT2Config(attn_implementation="eager", use_cache=False)
        encoder = transformers.GPT2Model(config)
    else:
        config = transformers.BertConfig(attn_implementation="eager")
        encoder = transformers.BertModel(config, add_pooling_layer=False)
    mask = torch.ones(batch, TOKENS, dtype=torch.int64)
    mask[:, -7:] = 0
    tokens = torch.randint(0, 30000, (batch, TOKENS))
    return HiddenStates(encoder).eval(), {"input_ids": tokens, "attention_mask": mask}


def classifier(name: str, batch: int) -> Network:
    """Batch-norm statistics are calibrated, so that activations stay in float16 range."""
    import torchvision

    module = torchvision.models.get_model(name)
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.uniform_(layer.weight, 0.2, 0.6)  # at 1, rounding errors snowball
            torch.nn.init.uniform_(layer.bias, 0.0, 0.5)
        elif isinstance(layer, torch.nn.Linear):
            torch.nn.init.normal_(layer.weight, std=0.02)  # ViT's head starts as all zeros
    with torch.no_grad():
        module.train()(torch.randn(4, *IMAGE))
    return module.eval(), {"image": torch.randn(batch, *IMAGE)}


def network(name: str, batch: int) -> Network:
    """The module and a sample of its inputs; the same ones on every call."""
    torch.manual_seed(0)
    build = language_model if name in ("bert_base", "gpt2") else classifier
    return build(name, batch)


def export(folder: Path, spec: str) -> Path:
    warnings.simplefilter("ignore")
    torch.set_num_threads(THREADS_PER_EXPORT)
    name, batch = spec.split(":")
    module, inputs = network(name, int(batch))
    path = folder / f"{name}_b{batch}.onnx"
    torch.onnx.export(
        module,
        tuple(inputs.values()),
        path,
        input_names=list(inputs),
        output_names=["output"],
        opset_version=17,
        dynamo=False,
    )
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description="Export the reference networks to ONNX.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("specs", nargs="+", metavar="NAME:BATCH")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    workers = max(1, min(len(arguments.specs), (os.cpu_count() or 1) // THREADS_PER_EXPORT))
    with ProcessPoolExecutor(workers) as pool:
        for path in pool.map(partial(export, arguments.folder), arguments.specs):
            print(path, flush=True)


if __name__ == "__main__":
    main()
