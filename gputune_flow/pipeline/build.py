"""The build stage: compile the chosen kernels, pack the weights, and make the bundle."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import metadata
from types import MappingProxyType

from gputune_flow.bundle.archive import Bundle
from gputune_flow.bundle.checks import Check, store_check
from gputune_flow.bundle.manifest import (
    RANGES,
    Manifest,
    ModelMetadata,
    Plan,
    SegmentRun,
    Source,
    StoredTask,
    Versions,
)
from gputune_flow.bundle.memory_blobs import MemoryBlobs
from gputune_flow.devices.device import Device, open_device
from gputune_flow.kernels.catalog import copier_source, default_config
from gputune_flow.kernels.compile_cache import compiler_version
from gputune_flow.measure.compile_pool import CompilePool
from gputune_flow.ort.sessions import import_onnxruntime
from gputune_flow.pipeline.extract import Extracted
from gputune_flow.plan.kernel_library import KernelLibrary
from gputune_flow.plan.onnx_models import declared_shapes, read_original, store_original
from gputune_flow.plan.planner import Choices, Configs, Planner
from gputune_flow.plan.signature import common_tensors
from gputune_flow.workloads import DeviceSpec
from gputune_flow.workloads.element_types import BFLOAT16, FLOAT8
from gputune_flow.workloads.hardware import HALF_TYPES, QUANTIZED_PRECISIONS
from gputune_flow.workloads.sizes import is_fixed

ANY_SHAPE_LABEL = "any shape"
_NO_CHOICES: Choices = MappingProxyType({})


def assemble(
    extracted: Extracted, spec: DeviceSpec, configs: Configs, choices: Choices = _NO_CHOICES
) -> Bundle:
    """The bundle, in memory. A task that `configs` lacks takes its default config.

    In a bucket, its own `choices` come first.
    """
    device = open_device(spec)
    blobs = MemoryBlobs()
    workloads = {x.key: x for program in extracted.programs for x in program.workloads}
    usual = {
        key: configs.get(key) or default_config(workload, device.info)
        for key, workload in workloads.items()
    }
    by_bucket = {bucket: usual | dict(choices.get(bucket, {})) for bucket in extracted.buckets}
    chosen = {}  # for reports: as in the heaviest bucket that runs it
    features = type_features(extracted)
    with CompilePool(spec.target, device.info.architecture) as pool:
        library = KernelLibrary(device.info, pool, blobs)
        for bucket in sorted(extracted.buckets, key=lambda bucket: bucket.share):
            for workload in bucket.program.workloads:
                chosen[workload.key] = by_bucket[bucket][workload.key]
                features.update(library.request(workload, chosen[workload.key]).extensions)
        plans = tuple(Planner(bucket, library).plan(own) for bucket, own in by_bucket.items())
        has_ranges = not all(is_fixed(plan.inputs) for plan in plans)
        copier = copier_source(spec.target)
        copier = copier and blobs.add(pool.submit(copier).result())
    source = extracted.source
    manifest = Manifest(
        source=Source(source.name, source.location, source.sha256),
        versions=_versions(device),
        device=device.info,
        gpu_share=spec.share,
        precision=extracted.precision,
        inputs=common_tensors([plan.inputs for plan in plans], {}, any_shape=False),
        outputs=common_tensors([plan.outputs for plan in plans], {}, any_shape=False),
        plans=plans,
        tasks={key: StoredTask(each.to_json(), chosen[key]) for key, each in workloads.items()},
        shape_sets=dict(source.shape_sets),
        features=(*[RANGES] * has_ranges, *sorted(features)),
        about=_metadata(extracted),
        copier=copier,
        floats=None if extracted.mix.floats == extracted.precision else extracted.mix.floats,
    )
    if len(plans) > 1 or has_ranges or extracted.options.any_shape:
        manifest = _with_varying_shapes(manifest, extracted, blobs)
    return Bundle(manifest, blobs)


def with_checks(bundle: Bundle, checks: Sequence[Check]) -> Bundle:
    """For a bundle from `assemble`."""
    blobs = bundle.blobs
    assert isinstance(blobs, MemoryBlobs)
    stored = tuple(store_check(check, blobs) for check in checks)
    return Bundle(replace(bundle.manifest, checks=stored), blobs)


def type_features(extracted: Extracted) -> set[str]:
    """The element types that a reader may not know, as precisions or as operands."""
    asked = {HALF_TYPES.get(extracted.mix.floats), QUANTIZED_PRECISIONS.get(extracted.precision)}
    stored = {x.dtype for task in extracted.tasks for x in task.workload.inputs}
    return {BFLOAT16, FLOAT8}.intersection(asked | stored)


def _with_varying_shapes(manifest: Manifest, extracted: Extracted, blobs: MemoryBlobs) -> Manifest:
    any_shape = extracted.options.any_shape
    original = read_original(extracted.source)
    declared = declared_shapes((*original.graph.output, *original.graph.input))
    inputs = common_tensors([plan.inputs for plan in manifest.plans], declared, any_shape)
    outputs = common_tensors([plan.outputs for plan in manifest.plans], declared, any_shape)
    manifest = replace(manifest, inputs=inputs, outputs=outputs)
    if not any_shape:
        return manifest
    model = store_original(original, extracted.source, blobs)
    whole = SegmentRun(model, inputs, outputs, capturable=False, nodes=(), after=(), optimize=True)
    return replace(manifest, any_shape=Plan(ANY_SHAPE_LABEL, inputs, outputs, (whole,), 0))


def _metadata(extracted: Extracted) -> ModelMetadata:
    model = extracted.source.variants[0].model
    return ModelMetadata(
        producer_name=model.producer_name or "",
        graph_name=model.graph.name or "",
        graph_description=model.graph.doc_string or "",
        domain=model.domain or "",
        description=model.doc_string or "",
        version=model.model_version or 0,
        custom_metadata_map=dict(model.metadata_props),
    )


def _versions(device: Device) -> Versions:
    try:
        own = metadata.version("gputune-flow")
    except metadata.PackageNotFoundError:
        own = "checkout"
    return Versions(
        gputune=own,
        driver=device.driver_version,
        compiler=compiler_version(device.info.target),
        onnxruntime=import_onnxruntime().__version__,
    )
