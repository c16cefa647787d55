"""Build published models with their real weights for the CPU, and time each beside a plain session.

    python benchmarks/published_models.py --out results [minilm piper ...]

Each is `gputune build` with no records, on a sample of plausible inputs. It prints a table.
Whisper and DETR are exported first, by export_published.py. Models already under --out are reused.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import QuantType, quantize_static
from turns import speedup, take_turns

import gputune_flow
from gputune_flow.evaluation.accuracy.rules import Sample, Truth, judge
from gputune_flow.evaluation.baseline.rewrites import Rewrite, write_rewritten
from gputune_flow.ort.sessions import SessionSettings, make_session
from gputune_flow.report import read_report
from gputune_flow.source.fetch import fetch

HUB = "https://huggingface.co"
MINILM = f"{HUB}/Xenova/all-MiniLM-L6-v2/resolve/main"
PIPER = f"{HUB}/rhasspy/piper-voices/resolve/main/en/en_US/ljspeech/medium/en_US-ljspeech-medium"
KOKORO = f"{HUB}/onnx-community/Kokoro-82M-v1.0-ONNX/resolve/main"
KOKORO_SPECTRUM = "/decoder/decoder/generator/STFT_output_0"
TEXT = (
    "the old bridge over the river was closed for most of the winter , so the people of the "
    "village had to drive an hour to reach the market . when it opened again in march , the mayor "
    "gave a short speech , the school band played , and nearly everyone walked across it twice "
    "before going home for dinner ."
)
PHONEMES = "həlˈoʊ wˈɜːld, ɡʊd dˈeɪ."  # noqa: RUF001

Feed = dict[str, np.ndarray]


def sentence() -> Feed:
    table = json.loads(fetch(f"{MINILM}/tokenizer.json").read_bytes())["model"]["vocab"]
    tokens = np.array([[table[word] for word in f"[CLS] {TEXT} [SEP]".split()]])
    return {
        "input_ids": tokens,
        "attention_mask": np.ones_like(tokens),
        "token_type_ids": np.zeros_like(tokens),
    }


def piper_phonemes() -> Feed:
    """With its noise at 0, so that the output can be checked and every run is equally long."""
    table = json.loads(fetch(f"{PIPER}.onnx.json").read_bytes())["phoneme_id_map"]
    ids = np.array([[table[each][0] for each in "_".join(f"^{PHONEMES}$")]])
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.array([0, 1, 0], "f")}


def kokoro_phonemes() -> Feed:
    """The style is made up, at a scale that gives speech of an ordinary loudness."""
    table = json.loads(fetch(f"{KOKORO}/tokenizer.json").read_bytes())["model"]["vocab"]
    return {
        "input_ids": np.array([[table[each] for each in f"${PHONEMES}$"]]),
        "style": 0.1 * np.random.default_rng(0).standard_normal((1, 256), np.float32),
        "speed": np.ones(1, np.float32),
    }


def noise_image() -> Feed:
    return {"image": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}


DOWNLOADED: dict[str, tuple[str, Callable[[], Feed]]] = {
    "minilm": (f"{MINILM}/onnx/model.onnx", sentence),
    "minilm_int8": (f"{MINILM}/onnx/model_quantized.onnx", sentence),
    "minilm_optimised": (f"{MINILM}/onnx/model.onnx", sentence),
    "piper": (f"{PIPER}.onnx", piper_phonemes),
    "kokoro": (f"{KOKORO}/onnx/model.onnx", kokoro_phonemes),
    "kokoro_cut": (f"{KOKORO}/onnx/model.onnx", kokoro_phonemes),
    "resnet18_qdq": ("sample:resnet18", noise_image),  # its weights are random
}
NAMES = [*DOWNLOADED, "whisper_encoder", "whisper_decoder", "detr"]


def prepare(path: Path, exporter: str) -> None:
    """Writes the model, and sample.npz beside it."""
    name, folder = path.stem, path.parent
    folder.mkdir(parents=True, exist_ok=True)
    if path.exists():
        return
    if name not in DOWNLOADED:
        script = Path(__file__).with_name("export_published.py")
        subprocess.run([exporter, script, name, folder], check=True, stdout=sys.stderr)
        return
    location, make_sample = DOWNLOADED[name]
    downloaded, sample = fetch(location), make_sample()
    if name == "minilm_optimised":
        write_rewritten(downloaded, Rewrite(family="bert"), path)
    elif name == "kokoro_cut":
        sample["spectrum"] = cut_at_spectrum(downloaded, sample, path)
    elif name == "resnet18_qdq":
        quantize(downloaded, sample, path)
    else:
        shutil.copy(downloaded, path)
    np.savez(folder / "sample.npz", **sample)


def quantize(model: Path, sample: Feed, destination: Path) -> None:
    """By ONNX Runtime's quantiser, with the types that it is fastest in on x86."""
    folded, feeds = destination.with_name("folded.onnx"), iter([sample])
    make_session(model, SessionSettings(fold_into=str(folded)))
    reader = SimpleNamespace(get_next=partial(next, feeds, None))
    quantize_static(folded, destination, reader, per_channel=True, activation_type=QuantType.QUInt8)


def cut_at_spectrum(kokoro: Path, sample: Feed, destination: Path) -> np.ndarray:
    """Kokoro takes the phase of nearly empty STFT bins, so a last bit changes its whole waveform.

    With that spectrum as an output, and as an input in its readers' place, both halves can be
    checked closely. Returns the true one.
    """
    model = onnx.load(kokoro)
    graph, declare = model.graph, partial(onnx.helper.make_tensor_value_info, elem_type=1)
    graph.output.append(declare(KOKORO_SPECTRUM, shape=None))
    session = make_session(model.SerializeToString(), SessionSettings(optimize=False))
    spectrum: np.ndarray = session.run([KOKORO_SPECTRUM], sample)[0]
    graph.input.append(declare("spectrum", shape=spectrum.shape))
    for node in graph.node:
        node.input[:] = ["spectrum" if name == KOKORO_SPECTRUM else name for name in node.input]
    onnx.save(model, destination)
    return spectrum


def build(path: Path) -> float | None:
    """The seconds that it took, or None if it failed."""
    command = [sys.executable, "-m", "gputune_flow", "build", str(path), "--target=cpu", "--quiet"]
    command += [f"--inputs={path.with_name('sample.npz')}", f"--out={path.parent}"]
    with tempfile.TemporaryDirectory() as home:
        started = time.monotonic()
        ended = subprocess.run(command, env=os.environ | {"GPUTUNE_HOME": home})
        return None if ended.returncode else time.monotonic() - started


def sample_of(path: Path) -> Feed:
    return dict(np.load(path.with_name("sample.npz")))


def open_bundle(path: Path) -> Callable[[], object]:
    return partial(gputune_flow.load(path.parent).run, None, sample_of(path))


def open_session(path: Path) -> Callable[[], object]:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return partial(session.run, None, sample_of(path))


def errors(path: Path) -> list[float]:
    """Of the bundle and of the plain session, from ONNX Runtime with optimisation off."""
    session, feed = make_session(path, SessionSettings(optimize=False)), sample_of(path)
    names = [output.name for output in session.get_outputs()]
    truth = Truth([Sample(feed, dict(zip(names, session.run(None, feed), strict=True)))])
    results = (dict(zip(names, each(path)(), strict=True)) for each in (open_bundle, open_session))
    judged = (judge(truth, [result], dict.fromkeys(names, 0.0)) for result in results)
    return [max(output.error for output in each.outputs) for each in judged]


def row(path: Path, seconds: float) -> list[str]:
    if (build_seconds := build(path)) is None:
        return [path.stem, "no bundle"]
    report = read_report(path.parent)
    accuracy = report.shapes[0].accuracy
    limit = f"{accuracy.worst.limit:.1e}" if accuracy and accuracy.worst else "none"
    is_whole = any(node.op_type == "all" for node in report.fallback_nodes)
    ours, plain = take_turns([partial(open_bundle, path), partial(open_session, path)], seconds)
    ratio, low, high = speedup(ours, plain)
    return [
        path.stem,
        f"{build_seconds:.0f}",
        f"{1e3 * np.median(ours):,.1f}",
        f"{1e3 * np.median(plain):,.1f}",
        f"{ratio:.2f}x ({low:.2f} to {high:.2f})",
        " / ".join(f"{error:.1e}" for error in errors(path)),
        limit,
        "the whole model" if is_whole else f"{len(report.fallback_nodes):,}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--exporter", default=sys.executable, help="a Python that has PyTorch")
    parser.add_argument("--seconds", type=float, default=10, help="of timing, for each model")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"There is no {min(unknown)}. The models are: {', '.join(NAMES)}.")
    header = ["Model", "Build, s", "Bundle, ms", "Plain session, ms", "Speed-up (95%)"]
    header += ["Error, bundle / session", "Limit", "Fallback nodes"]
    print(f"| {' | '.join(header)} |\n{'| --- ' * len(header)}|")
    for name in arguments.names or NAMES:
        prepare(path := arguments.out / name / f"{name}.onnx", arguments.exporter)
        print(f"| {' | '.join(row(path, arguments.seconds))} |", flush=True)


if __name__ == "__main__":
    main()
