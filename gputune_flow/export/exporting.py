"""Write an export, check it, and put it in place."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gputune_flow.bundle.archive import Bundle, open_bundle
from gputune_flow.bundle.manifest import RANGES, Manifest
from gputune_flow.errors import BadInputError
from gputune_flow.evaluation.accuracy.stored_checks import stored_cases
from gputune_flow.evaluation.results import Accuracy
from gputune_flow.export import triton
from gputune_flow.export.checking import checked_session, rows_are_independent
from gputune_flow.export.data_file import DATA_NAME, DataFile
from gputune_flow.export.library import library_bytes
from gputune_flow.export.placing import replacing_folder
from gputune_flow.export.wrapper import wrapper_model
from gputune_flow.ort.sessions import SessionSettings
from gputune_flow.workloads import TARGETS
from gputune_flow.workloads.element_types import BFLOAT16, FLOAT8
from gputune_flow.workloads.hardware import VNNI
from gputune_flow.workloads.launch import BYTE_MAPS

MODEL_NAME = "model.onnx"
LIBRARY_NAME = "libgputune.so"
# Not the format's own list: a feature belongs here once the executor has it.
EXECUTOR_FEATURES = frozenset({RANGES, VNNI, BYTE_MAPS, BFLOAT16, FLOAT8})


@dataclass(frozen=True)
class Export:
    model: Path
    library: Path
    accuracy: dict[str, Accuracy]  # by shape
    notes: tuple[str, ...]  # what whoever serves it must know


def export_bundle(bundle: Path, to: Path, *, for_triton: bool = False, device: int = 0) -> Export:
    """For Triton, `to` is a model repository, whose other models are left alone."""
    with open_bundle(bundle) as opened:
        manifest = opened.manifest
        _require_exportable(manifest, device)
        cases = stored_cases(bundle)
        folder, inner, config = to, Path(), []
        if for_triton:
            triton.require_servable(manifest)
            folder, inner = to / triton.model_name(manifest), Path(triton.VERSION_FOLDER)
            config = [Path(triton.CONFIG_NAME)]
        model, data, library = (inner / name for name in (MODEL_NAME, DATA_NAME, LIBRARY_NAME))
        with replacing_folder(folder, [model, data, library, *config]) as partial:
            write_files(opened, partial / inner)
            checked = checked_session(partial / model, partial / library, manifest, cases, device)
            notes = list(_notes(manifest, checked.settings))
            if for_triton:
                batch = triton.largest_batch(manifest)
                if batch and not rows_are_independent(checked.session, cases):
                    batch = 0
                    notes.append(
                        "Triton will not batch requests: a batch's rows affect each other."
                    )
                instances = triton.best_stream_count(bundle, manifest) or 1
                text = triton.config_text(
                    manifest, LIBRARY_NAME, batch, instances, checked.settings
                )
                (partial / triton.CONFIG_NAME).write_text(text, encoding="ascii")
            accuracy = checked.accuracy
            del checked  # its session has the files open
    return Export(folder / model, folder / library, accuracy, tuple(notes))


def write_files(bundle: Bundle, folder: Path) -> None:
    """The model, its data and the library, unchecked."""
    folder.mkdir(exist_ok=True)
    (folder / LIBRARY_NAME).write_bytes(library_bytes())
    with (folder / DATA_NAME).open("wb") as file:
        model = wrapper_model(bundle, DataFile(bundle, file))
    (folder / MODEL_NAME).write_bytes(model.SerializeToString())


def _require_exportable(manifest: Manifest, device: int) -> None:
    if unknown := sorted(set(manifest.features) - EXECUTOR_FEATURES):
        raise BadInputError(
            f"This bundle needs {unknown[0]!r}, which an export cannot do. Serve it with "
            "gputune_flow.load."
        )
    if device and TARGETS[manifest.device.target].uses_host_cores:
        raise BadInputError("This bundle was built for the CPU, so it takes no GPU.")


def _notes(manifest: Manifest, settings: SessionSettings) -> Iterator[str]:
    if not settings.optimize:
        yield (
            "Set the session's graph optimisation level to ORT_DISABLE_ALL: ONNX Runtime's "
            "rewrites make this model's fallback nodes inexact."
        )
    if not settings.tf32:
        yield "Give the CUDA provider use_tf32=0: this model's fallback nodes need full precision."
    if manifest.gpu_share < 100:
        yield (
            f"The bundle was tuned for {manifest.gpu_share}% of a GPU. The export runs on all that "
            "its session's stream may use."
        )
