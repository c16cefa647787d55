"""Run one ONNX Runtime set-up on the samples, and time it briefly."""

from collections.abc import Sequence

from gputune_flow.devices.device import open_device
from gputune_flow.evaluation.accuracy.rules import Sample, Values
from gputune_flow.evaluation.baseline.session import BaselineSession, Setup
from gputune_flow.evaluation.timing.interleaving import SCHEDULES, time_alone
from gputune_flow.mapped import release_all
from gputune_flow.workloads import DeviceSpec


def device_name(spec: DeviceSpec) -> str:
    return open_device(spec).info.name


def try_setup(
    setup: Setup, spec: DeviceSpec, samples: Sequence[Sample], timed: Sequence[Sample], time: bool
) -> tuple[list[Values], float | None]:
    """The outputs for each of the samples, and the median milliseconds."""
    session = BaselineSession(setup, spec, open_device(spec), timed)
    outputs = [session.infer(each) for each in samples]
    median = time_alone(session.run, SCHEDULES[spec.target]).median_ms if time else None
    del session
    release_all()
    return outputs, median
