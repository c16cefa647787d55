"""Where ONNX Runtime's CPU provider cannot compute a model rightly, give it a form that it can."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import onnx

from gputune_flow.errors import GputuneError, brief
from gputune_flow.source import bfloat16
from gputune_flow.source.external_data import ExternalData
from gputune_flow.source.node_runner import OrtError, PlainSession
from gputune_flow.source.unsigned_weights import with_unsigned_weights


@dataclass(frozen=True)
class Restated:
    path: Path  # the original's, where nothing had to change
    is_bfloat16: bool
    notes: tuple[str, ...]


def restate(model: onnx.ModelProto, path: Path, external: ExternalData) -> Restated:
    """The model loses its bfloat16 where it must, and our copy at `path` that at its ends."""
    notes, is_widened = [], False
    if bfloat16.holds_bfloat16(model):
        if ends := bfloat16.give_float32_ends(model):
            _write(model, path)
            notes.append(f"NumPy has no bfloat16, so these are float32: {brief(', '.join(ends))}.")
        if is_widened := not _loads(path):
            bfloat16.widen(model, external)
            notes.append("The model is in bfloat16. The truth is its weights, computed in float32.")
    exact = with_unsigned_weights(model, qdq=True)
    if exact or is_widened:
        path = _write(exact or model, path.parent)
    return Restated(path, is_widened and bfloat16.has_most_weights(model), tuple(notes))


def _loads(path: Path) -> bool:
    try:
        PlainSession(path, threads=0)
    except OrtError:
        return False
    return True


def _write(model: onnx.ModelProto, place: Path) -> Path:
    """To that file, or to a new one in that folder."""
    try:
        if place.is_dir():
            with tempfile.NamedTemporaryFile(dir=place, suffix=".onnx", delete=False) as file:
                place = Path(file.name)
        place.write_bytes(model.SerializeToString())
    except OSError as error:
        raise GputuneError(
            f"Cannot write to {place}: {error.strerror}. TMPDIR says where such copies go."
        ) from error
    return place
