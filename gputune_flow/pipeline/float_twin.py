"""What fewer bits bought: the same model in floats, built from the records and timed beside it."""

from dataclasses import replace

from gputune_flow.evaluation.results import ShapeResult
from gputune_flow.evaluation.timing.two_bundles import speed_beside
from gputune_flow.graph.buckets import lower_buckets
from gputune_flow.pipeline.build import assemble
from gputune_flow.pipeline.extract import Extracted
from gputune_flow.pipeline.refine import refine
from gputune_flow.pipeline.verify import Verified, verify_build


def beside_floats(
    extracted: Extracted, verified: Verified, shapes: list[ShapeResult]
) -> list[ShapeResult]:
    spec = verified.loaded.engine.spec
    precision = spec.traits.floats_at(extracted.precision)
    buckets = lower_buckets(extracted.source, extracted.target, precision)
    twin = refine(replace(extracted, precision=precision, buckets=buckets), spec, None, 0)
    bundle = assemble(twin.extracted, spec, twin.configs, twin.choices)
    floats = verify_build(bundle, spec, verified.screened)
    if not floats.is_correct:
        return shapes
    return [
        shape.model_copy(update={"over_floats": speed_beside(verified.loaded, floats.loaded, case)})
        for shape, (case, _) in zip(shapes, verified.screened, strict=True)
    ]
