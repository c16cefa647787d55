"""Export published PyTorch models to ONNX with their real weights, each with a plausible sample.

    python benchmarks/export_published.py NAME FOLDER

It writes FOLDER/NAME.onnx and FOLDER/sample.npz. The sizes are left open, as in published exports.
It needs benchmarks/requirements.txt, and downloads from Hugging Face.
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import transformers

WHISPER = "openai/whisper-tiny"
DETR = "facebook/detr-resnet-50"
SAMPLING_RATE = 16000
SENTENCE = " The quick brown fox jumps over the lazy dog, and then it runs back into the forest."


class Call(torch.nn.Module):
    """A network with plain tensors in and out."""

    def __init__(self, network: torch.nn.Module, inputs: list[str], outputs: list[str]) -> None:
        super().__init__()
        self.network, self.inputs, self.outputs = network, inputs, outputs

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        results = self.network(**dict(zip(self.inputs, tensors, strict=True)))
        return tuple(results[name] for name in self.outputs)


class WhisperDecoder(torch.nn.Module):
    def __init__(self, whisper: torch.nn.Module) -> None:
        super().__init__()
        self.decoder, self.head = whisper.model.decoder, whisper.proj_out

    def forward(self, **inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        mask = torch.ones_like(inputs["input_ids"])  # without one, it calls an op that ONNX lacks
        decoded = self.decoder(**inputs, attention_mask=mask, use_cache=False)
        return {"logits": self.head(decoded.last_hidden_state)}


@dataclass(frozen=True)
class Published:
    network: torch.nn.Module
    sample: dict[str, torch.Tensor]
    outputs: list[str]
    open_axes: dict[str, dict[int, str]]


def spectrogram() -> torch.Tensor:
    """Of ten seconds of a gliding voice, four syllables a second, and the padding to thirty."""
    seconds = np.arange(10 * SAMPLING_RATE) / SAMPLING_RATE
    phase = 2 * np.pi * np.cumsum(140 + 40 * np.sin(3 * seconds)) / SAMPLING_RATE
    voice = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 25))
    hiss = np.random.default_rng(0).standard_normal(seconds.size)
    sound = 0.1 * voice * np.sin(4 * np.pi * seconds) ** 2 + 0.003 * hiss
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(WHISPER)
    return extractor(sound, sampling_rate=SAMPLING_RATE, return_tensors="pt").input_features


def whisper_encoder() -> Published:
    encoder = transformers.WhisperModel.from_pretrained(WHISPER).encoder
    sample = {"input_features": spectrogram()}
    return Published(encoder, sample, ["last_hidden_state"], {"input_features": {0: "batch"}})


def whisper_decoder() -> Published:
    whisper = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER)
    tokenizer = transformers.AutoTokenizer.from_pretrained(WHISPER)
    sample = {
        "input_ids": tokenizer(SENTENCE, return_tensors="pt").input_ids,
        "encoder_hidden_states": whisper.model.encoder(spectrogram()).last_hidden_state,
    }
    open_axes = {"input_ids": {0: "batch", 1: "seq"}, "encoder_hidden_states": {0: "batch"}}
    return Published(WhisperDecoder(whisper), sample, ["logits"], open_axes)


def detr() -> Published:
    """On a picture of smooth patches, at the size to which its preprocessing brings a 4:3 photo."""
    patches = torch.randn(1, 3, 12, 16, generator=torch.Generator().manual_seed(0))
    picture = torch.nn.functional.interpolate(patches, (800, 1066), mode="bicubic").clamp(-2, 2)
    detector = transformers.DetrForObjectDetection.from_pretrained(DETR)
    open_axes = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}
    return Published(detector, {"pixel_values": picture}, ["logits", "pred_boxes"], open_axes)


MODELS: dict[str, Callable[[], Published]] = {
    each.__name__: each for each in (whisper_encoder, whisper_decoder, detr)
}


@torch.no_grad()
def export(name: str, folder: Path) -> None:
    model = MODELS[name]()
    np.savez(folder / "sample.npz", **{key: x.numpy() for key, x in model.sample.items()})
    torch.onnx.export(
        Call(model.network, list(model.sample), model.outputs).eval(),
        tuple(model.sample.values()),
        folder / f"{name}.onnx",
        input_names=list(model.sample),
        output_names=model.outputs,
        dynamic_axes=model.open_axes,
        opset_version=17,
        dynamo=False,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", choices=MODELS)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    export(arguments.name, arguments.folder)


if __name__ == "__main__":
    main()
