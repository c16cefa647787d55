"""Make ONNX models run faster on your GPU. `load` runs a bundle that `gputune` built."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gputune_flow.runtime.model import load

__all__ = ["load"]


def __getattr__(name: str) -> Any:
    # Lazy, so that the command line and its worker processes import only what they use.
    if name == "load":
        from gputune_flow.runtime.model import load

        return load
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
