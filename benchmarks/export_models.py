"""Export the reference networks to ONNX with PyTorch's exporter. Nothing is downloaded.

    python benchmarks/export_models.py OUT_DIR resnet50:1 bert_base:32 gpt2:1 ...

Each argument is NAME:BATCH, where NAME is one of networks.py or any torchvision classifier. It
gives NAME_bBATCH.onnx, with a sample in NAME_bBATCH.npz. A batch of `any` leaves `batch` open, and
also `seq` for text, `past` for the decoder's cache, and `height` and `width` for segmentation.
"""

import argparse
import os
import warnings
from collections.abc import Collection
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from networks import network

THREADS_PER_EXPORT = 2
# With a fixed batch these take today's default exporter, as new exports do.
THROUGH_DYNAMO = {"modernbert", "whisper_encoder", "wav2vec2", "segformer"}
THROUGH_DYNAMO |= {"llama_prefill", "llama_decode"}


def open_axes(name: str, inputs: Collection[str]) -> dict[str, dict[int, str]]:
    others = {"input_ids": {1: "seq"}, "attention_mask": {1: "seq"}}
    if name == "llama_decoder":
        others = {each: {2: "past"} for each in inputs} | others
        others["attention_mask"] = {1: "past + seq"}
    elif name == "deeplabv3":
        others = {"image": {2: "height", 3: "width"}}
    return {each: {0: "batch"} | others.get(each, {}) for each in inputs}


def export(folder: Path, spec: str) -> Path:
    warnings.simplefilter("ignore")
    torch.set_num_threads(THREADS_PER_EXPORT)
    name, batch = spec.split(":")
    module, inputs = network(name, 2 if batch == "any" else int(batch))
    path = folder / f"{name}_b{batch}.onnx"
    options: dict[str, object] = {"dynamo": False, "opset_version": 17}
    if batch == "any":
        options["dynamic_axes"] = open_axes(name, inputs)
    elif name in THROUGH_DYNAMO:
        options = {"dynamo": True, "verbose": False}
    np.savez(path.with_suffix(".npz"), **{key: value.numpy() for key, value in inputs.items()})
    names = {"input_names": list(inputs), "output_names": ["output"]}
    torch.onnx.export(module, tuple(inputs.values()), path, **names, **options)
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
