"""What fewer bits bought: the same model in floats, built from the records and timed beside it."""

from gputune_flow.bundle.archive import Bundle
from gputune_flow.evaluation.results import ShapeResult
from gputune_flow.evaluation.timing.two_bundles import speed_beside
from gputune_flow.graph.mix import Mix
from gputune_flow.pipeline.build import assemble
from gputune_flow.pipeline.extract import Extracted
from gputune_flow.pipeline.refine import refine
from gputune_flow.pipeline.verify import Verified, verify_build
from gputune_flow.workloads import DeviceSpec


def from_records(extracted: Extracted, spec: DeviceSpec) -> Bundle:
    refined = refine(extracted, spec, None, 0)
    return assemble(refined.extracted, spec, refined.configs, refined.choices)


def beside_floats(
    extracted: Extracted, verified: Verified, shapes: list[ShapeResult]
) -> list[ShapeResult]:
    spec = verified.loaded.engine.spec
    bundle = from_records(extracted.in_mix(Mix(extracted.mix.floats)), spec)
    floats = verify_build(bundle, spec, verified.screened)
    if not floats.is_correct:
        return shapes
    return [
        shape.model_copy(update={"over_floats": speed_beside(verified.loaded, floats.loaded, case)})
        for shape, (case, _) in zip(shapes, verified.screened, strict=True)
    ]
