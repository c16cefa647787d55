"""The flow that takes one model all the way, for `gputune tune` and for a fleet alike."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from prefect import flow, get_run_logger, runtime
from prefect.client.schemas.objects import State
from prefect.context import FlowRunContext
from prefect.states import Cancelled
from pydantic import Field

from gputune_flow import settings
from gputune_flow.devices.selection import check_precision
from gputune_flow.errors import GputuneError
from gputune_flow.options import ModelOptions
from gputune_flow.orchestration.flows.child_runs import cancel_children
from gputune_flow.orchestration.flows.device_group import DeviceGroup
from gputune_flow.orchestration.flows.dispatch import Dispatch, FleetDispatch, LocalDispatch
from gputune_flow.orchestration.flows.form_wording import errors_naming_fields
from gputune_flow.orchestration.flows.model_job import ModelJob
from gputune_flow.orchestration.flows.orders import ModelResult
from gputune_flow.orchestration.flows.progress import as_task, progress_bar
from gputune_flow.orchestration.flows.publishing import publish
from gputune_flow.orchestration.flows.run_context import (
    RunCancelledError,
    Stopped,
    current_context,
    in_context,
    side_by_side,
)
from gputune_flow.pipeline.extract import extract
from gputune_flow.pipeline.tune import time_budget as whole_budget
from gputune_flow.records.store import open_store
from gputune_flow.records.trimming import trim
from gputune_flow.release.nightly_file import model_name
from gputune_flow.release.storage import check_bundles
from gputune_flow.release.versions import folder_name
from gputune_flow.report.markdown import escape
from gputune_flow.source.fetch import discard, is_remote
from gputune_flow.workloads import Precision, Task


class IncorrectError(GputuneError):
    """Everything ran and has a report, but a build gave wrong outputs."""


def _run_name() -> str:
    context = FlowRunContext.get()
    if context and context.flow_run and context.flow_run.deployment_id:
        return context.flow_run.name  # the form's, which someone may have typed
    parameters = runtime.flow_run.parameters
    return parameters.get("name") or model_name(parameters.get("model", "sample:resnet18"))


@flow(
    name="tune-model",
    flow_run_name=_run_name,
    persist_result=False,
    on_cancellation=[cancel_children],
    on_crashed=[cancel_children],
)
def tune_model(
    model: str = "sample:resnet18",
    precision: Literal["auto", Precision] = "auto",
    time_budget: str = "",
    target: Literal["auto", "cuda", "cpu"] = "auto",
    pool_tags: tuple[str, ...] = (),
    shape: tuple[str, ...] = (),
    dim: tuple[str, ...] = (),
    any_shape: bool = False,
    inputs: tuple[str, ...] = (),
    tolerance: Annotated[float, Field(ge=0)] = 0,
    trials: Annotated[int, Field(ge=0)] = 0,
    keep_searching: bool = False,
    retune: bool = False,
    seed: Annotated[int, Field(ge=0)] = 0,
    gpus: tuple[int, ...] = (),
    gpu_share: Annotated[int, Field(ge=1, le=100)] = 100,
    name: str = "",
    bundles: str = "",
    promote: bool = False,
    least_speedup: Annotated[float, Field(ge=0)] = 1.0,
    keep_runs: Annotated[int, Field(ge=0)] = 0,
    out: str = "",
    traffic: str = "",
    export: Literal["none", "onnx", "triton"] = "none",
    benchmark: bool = True,
) -> State[Any] | None:
    """Tunes an ONNX model, builds it, verifies it and times it beside ONNX Runtime.

    Args:
        model: A path or an fsspec URL (s3://, https://, hf://) that the workers can read, or
            sample:resnet18. It must hold no credentials.
        precision: auto is what ONNX Runtime would use. fastest chooses for each layer, within
            the tolerance. It needs real inputs, as do fp8, int8 and int4.
        time_budget: How long to tune, such as 90s, 10m or 2h. Empty is the target's default.
        target: auto takes the GPU workers if any are live, else the CPU workers.
        pool_tags: Use only workers with all of these: a pool's tags or name, or an architecture
            such as sm_90a.
        shape: Input shapes, each like image=1x3x224x224.
        dim: Sizes of symbolic dimensions, each like batch=1,8 or seq=1..512.
        benchmark: Time the build beside ONNX Runtime. Without it, the speed-up is not known.
        any_shape: Also keep the original model in the bundle, to run other shapes.
        inputs: Real samples (.npz files) for verifying and timing.
        tolerance: The largest relative error that is correct. 0 is the precision's default.
        trials: The most trials for each task. 0 is the target's default.
        keep_searching: Give more trials to tasks that are already tuned.
        retune: Start over, ignoring earlier trials.
        seed: Seeds the search.
        gpus: Use only the GPUs with these numbers on each host.
        gpu_share: The percentage of a GPU to tune for and to run on.
        name: What reports and versions call the model. Empty is the file's name.
        bundles: The folder or fsspec URL where versions are kept. Empty is the worker's
            GPUTUNE_HOME/bundles.
        promote: Make this run the latest bundle, if it is correct and fast enough.
        least_speedup: The speed-up over ONNX Runtime that promotion needs.
        keep_runs: Afterwards, prune this model's versions to so many. 0 keeps all.
        out: A folder on the worker that also gets the bundle and the report files.
        traffic: A CSV file of the sizes seen in use, which weights the ranges in `dim`.
        export: Also keep the bundle as a model for any ONNX Runtime, or as a Triton repository.
    """
    name = name.strip() or model_name(model)
    arguments = dict(locals())
    with in_context(current_context()) as context:
        try:
            with errors_naming_fields():
                job = ModelJob.from_parameters(arguments)
                if local := context.extracted:
                    _run(replace(job, release=None), LocalDispatch(local.target, gpus))
                else:
                    _run(job, FleetDispatch(target, pool_tags, gpus))
        except Stopped:
            return Cancelled(message="Its parent flow run stopped.")
        except RunCancelledError as error:
            context.outcomes.append(ModelResult(name=name, status="cancelled", reason=str(error)))
            return Cancelled(message=str(error))
        except Exception as error:
            if not context.outcomes:
                _conclude(ModelResult(name=name, status="failed", reason=str(error) or repr(error)))
            raise
    if failures := [each.reason for each in context.outcomes if each.status == "failed"]:
        raise GputuneError("\n".join(failures))
    if any(outcome.status == "incorrect" for outcome in context.outcomes):
        raise IncorrectError("The build gives wrong outputs, so it was not published.")
    return None


def _run(job: ModelJob, dispatch: Dispatch) -> None:
    context = current_context()
    with progress_bar(escape(job.name)) as show:
        bundles = job.release.bundles if job.release else None
        if bundles and is_remote(bundles):  # a folder is the workers', and they check it
            check_bundles(bundles)
        slots = dispatch.slots()
        model = job.model.model_copy(update={"target": slots[0].target})
        tasks = as_task("load and extract", partial(_tasks_of, model))
        tuning = job.tuning
        if whole_budget(tuning, slots[0].target, len(tasks)) > context.longest_budget:
            tuning = tuning.model_copy(update={"time_budget": context.longest_budget})
            get_run_logger().info("The deadline leaves %.0f s for tuning.", context.longest_budget)
        with open_store() as store:
            identity = store.identity
            if dropped := trim(store, settings.most_stored_trials()):
                get_run_logger().info("Dropped %d old trials, to bound the record store.", dropped)
        if job.release and not job.release.bundles and len({slot.host for slot in slots}) > 1:
            get_run_logger().warning("Set `bundles`: without it, each host keeps its own versions.")
        kinds = list(dict.fromkeys((slot.kind, slot.architecture) for slot in slots))

        def work(kind: tuple[str, str]) -> None:
            check_precision(slots[0].target, model.precision, dict([kind]))
            members = [slot for slot in slots if (slot.kind, slot.architecture) == kind]
            group = DeviceGroup(
                dispatch, members, job.name, tuning, job.devices.gpu_share, identity, bundles
            )
            context.announce("tuning")
            show(0.1, f"tuning {len(tasks)} tasks on {len(slots)} device{'s' * (len(slots) > 1)}")
            group.tune(tasks)
            show(0.7, "building, verifying and benchmarking")
            apart = job.out and len(kinds) > 1
            out = str(Path(job.out, folder_name(kind[0]))) if apart else job.out
            _conclude(group.build(model=model, out=out, release=job.release))

        side_by_side([partial(_noting_failure, job.name, x[0], partial(work, x)) for x in kinds])
        show(1, "done")


def _tasks_of(model: ModelOptions) -> Sequence[Task]:
    context = current_context()
    extracted = context.extracted or extract(model)
    context.model_digests.append(extracted.source.sha256)
    if not context.extracted:
        discard(extracted.source.path)  # a night's models would pile up
    return extracted.tasks


def _noting_failure(name: str, device: str, work: Callable[[], None]) -> None:
    try:
        work()
    except RunCancelledError:
        raise
    except Exception as error:
        reason = str(error) or repr(error)
        _conclude(ModelResult(name=name, status="failed", device=device, reason=reason))
        raise


def _conclude(outcome: ModelResult) -> None:
    current_context().outcomes.append(as_task("publish", lambda: publish(outcome)))
