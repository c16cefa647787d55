"""The arguments that several commands share."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from gputune_flow.errors import BadInputError

if TYPE_CHECKING:
    from gputune_flow.options import ModelOptions

_LAST_GPU = 1023

Model = Annotated[
    str,
    Argument(metavar="MODEL", help="An ONNX file, a URL (https, s3, hf) or sample:resnet18."),
]
Target = Annotated[
    Literal["auto", "cuda", "cpu"],
    Option(case_sensitive=False, help="auto takes the GPU if there is one."),
]
Precision = Annotated[
    Literal["fp32", "tf32", "fp16", "bf16", "fp8", "int8", "int4", "fastest"] | None,
    Option(
        case_sensitive=False,
        help="Default: tf32 on a GPU (fp16 for a float16 model), fp32 on the CPU, and bf16 for a "
        "bfloat16 model. fastest chooses for each layer, within --tolerance. It, fp8, int8 and "
        "int4 need --inputs.",
    ),
]
Shape = Annotated[
    list[str] | None,
    Option(metavar="NAME=1x3x224x224", help="An input's shape. Repeat it for more shapes."),
]
Dim = Annotated[
    list[str] | None,
    Option(metavar="NAME=1,8|1..512", help="A symbolic dimension's sizes or range. Repeatable."),
]
Traffic = Annotated[
    str | None,
    Option(metavar="FILE.csv", help="The sizes seen in use: a column for each dimension."),
]
Inputs = Annotated[
    list[str] | None,
    Option(metavar="FILE.npz", help="Real samples, or a folder of them. Repeatable."),
]
Tolerance = Annotated[
    float | None,
    Option(
        metavar="ERROR",
        help="The largest relative L2 error of an output. Default: 1e-4 in fp32, 0.04 in bf16, "
        "0.15 in int8, 0.3 in int4, 0.05 in fastest, else 5e-3.",
    ),
]
AnyShape = Annotated[
    bool, Option("--any-shape", help="Also bundle the original, to run other shapes through ORT.")
]
Benchmark = Annotated[
    bool, Option(" /--no-benchmark", show_default=False, help="Only build and verify.")
]
Out = Annotated[
    Path | None,
    Option(
        metavar="DIR",
        help="Gets the bundle and the reports. Default: gputune-out/MODEL-TARGET-PRECISION.",
    ),
]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print errors only.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Gpu = Annotated[int, Option("--gpu", "--gpus", min=0, metavar="INDEX", help="The GPU to use.")]
GpuShare = Annotated[
    int | None,
    Option(min=1, max=100, metavar="PERCENT", help="Use only this share of the GPU's SMs."),
]


def parse_numbers(option: str, text: str | None, least: int, most: int) -> tuple[int, ...]:
    """A list such as "0,1", without repeats."""
    if text is None:
        return ()
    parts = text.split(",")
    if not all(re.fullmatch(r"\s*[0-9]{1,9}\s*", x) and least <= int(x) <= most for x in parts):
        raise BadInputError(
            f"Cannot read {option} {text!r}. Give whole numbers from {least} to {most}, "
            f"with commas, as in {option} {least},{least + 1}."
        )
    return tuple(dict.fromkeys(map(int, parts)))


def parse_gpus(text: str | None) -> tuple[int, ...]:
    return parse_numbers("--gpus", text, 0, _LAST_GPU)


def model_options(arguments: Mapping[str, Any]) -> "ModelOptions":
    from gputune_flow.options import ModelOptions

    if (tolerance := arguments.get("tolerance")) is not None and not 0 < tolerance < math.inf:
        raise BadInputError(f"--tolerance is {tolerance}; it must be a number above 0, like 1e-3.")
    return ModelOptions.among(arguments)
