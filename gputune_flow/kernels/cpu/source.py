"""Generate what kernel.h expects: constants, readers of the inputs, and the epilogue."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gputune_flow.devices.cpu.levels import level_of
from gputune_flow.kernels import c_source
from gputune_flow.kernels.template import Kernel
from gputune_flow.workloads import Conv, DeviceInfo, Expression, Launch, Operand, Workload
from gputune_flow.workloads.expression import value_type_of
from gputune_flow.workloads.operations import channels_last, in_three_axes
from gputune_flow.workloads.sizes import Size, largest

_FOLDER = Path(__file__).parent
_SHARED = ("source.py", "kernel.h", "runner.h", "scalar.h", "vector.h")
_SLOT_COUNTS = (8, 64, 1024)  # few, so that buckets share binaries


@dataclass(frozen=True)
class Axes:
    """Which axes a kernel's `row` and `column` count through, the slowest first."""

    rows: tuple[int, ...]
    columns: tuple[int, ...]

    @classmethod
    def row_major(cls, rank: int) -> "Axes":
        return cls(tuple(range(rank - 1)), (rank - 1,))

    @classmethod
    def pixels_by_channels(cls, rank: int) -> "Axes":
        return cls(channels_last(rank)[:-1], (1,))

    def offset(self, operand: Operand) -> str:
        return f"{along('row', operand, self.rows)} + {along('column', operand, self.columns)}"


def sources(*names: str) -> tuple[Path, ...]:
    """A template's own files, its .c file first, and then those that all templates share."""
    return tuple(c_source.find(_FOLDER, name) for name in (*names, *_SHARED))


def along(index: str, operand: Operand, axes: Sequence[int]) -> str:
    """The offset of the `index`-th element of a walk through some of the operand's axes."""
    view = operand.permuted(axes)
    return c_source.offset_of(index, view.shape, view.strides)


def offset_macro(name: str, shape: Sequence[Size], strides: Sequence[Size]) -> str:
    return f"#define {name}(index) {c_source.offset_of('(int64)(index)', shape, strides)}\n"


def axes_macro(name: str, operand: Operand, axes: Sequence[int]) -> str:
    return f"#define {name}(index) {along('(int64)(index)', operand, axes)}\n"


def spatial_defines(names: str, values: Sequence[Size], in_an_image: int) -> str:
    """One for each axis of a volume. `in_an_image` is the first value, where there are two."""
    filled = in_three_axes(values, in_an_image)
    return c_source.defines(**dict(zip(names.split(), filled, strict=True)))


def image_defines(image: Operand, pads: Sequence[Size]) -> str:
    """The geometry of an [N, C, H, W] or [N, C, D, H, W] input."""
    strides = {"IMAGE_STRIDE": image.strides[0], "CHANNEL_STRIDE": image.strides[1]}
    return (
        c_source.defines(CHANNELS=image.shape[1], **strides)
        + spatial_defines("PLANES HEIGHT WIDTH", image.shape[2:], 1)
        + spatial_defines("Z_STRIDE Y_STRIDE X_STRIDE", image.strides[2:], 0)
        + spatial_defines("PAD_FRONT PAD_TOP PAD_LEFT", pads, 0)
    )


def fill_define(workload: Workload) -> str:
    """What the positions outside an image count as."""
    is_filled = isinstance(workload.operation, Conv) and workload.operation.filled
    return c_source.defines(FILL="read_input2(pointers, 0)" if is_filled else 0)


def window_defines(workload: Workload, window: Sequence[Size], dilations: Sequence[int]) -> str:
    return (
        spatial_defines("RESULT_PLANES RESULT_HEIGHT RESULT_WIDTH", workload.shape[2:], 1)
        + spatial_defines("WINDOW_PLANES WINDOW_HEIGHT WINDOW_WIDTH", window, 1)
        + spatial_defines("DILATION_Z DILATION_Y DILATION_X", dilations, 1)
    )


def compute(
    expressions: Sequence[Expression], inputs: Sequence[Operand], axes: Axes
) -> tuple[list[str], list[str]]:
    """Statements that evaluate the expressions at `row` and `column`, and the values' names."""

    def read_element(index: int, lookup: str) -> str:
        return _element(index, inputs[index], axes.offset(inputs[index]) + lookup)

    return c_source.render(expressions, inputs, read_element)


def element_function(
    returned: str, name: str, statements: Sequence[str], result: str = "float"
) -> str:
    body = "".join(f"    {statement}\n" for statement in statements)
    parameters = f"Pointers pointers, int64 row, int64 column, {result} result"
    return f"INLINE {returned} {name}({parameters}) {{\n{body}}}\n"


def assemble(
    path: Path,
    workload: Workload,
    device: DeviceInfo,
    axes: Axes,
    own: str,
    items: Mapping[str, Size],
) -> Kernel:
    """A template's kernel, given the text that only it needs, and the items of each launch."""
    text = c_source.assemble(
        _FOLDER, path.name, {"generated.h": _generated(workload, device, axes, own)}
    )
    launches = []
    for entry, count in items.items():
        if isinstance(count, int):
            launches.append(Launch(entry, grid=(count, 1, 1)))
        else:
            slots = next(
                (each for each in _SLOT_COUNTS if each >= largest(count)), _SLOT_COUNTS[-1]
            )
            text += f"SPREAD_OVER_SLOTS({entry}, {count}, {slots})\n"
            launches.append(Launch(f"{entry}_slot", grid=(slots, 1, 1)))
    return Kernel(text, tuple(launches))


def _generated(workload: Workload, device: DeviceInfo, axes: Axes, own: str) -> str:
    inputs, outputs, symbols = workload.inputs, workload.outputs, workload.symbols
    sizes = f"(const int *)pointers[{len(inputs) + len(outputs)}]"
    shared = c_source.defines(
        LANES=level_of(device.architecture).lanes,
        RESULT_TYPE=c_source.VALUE_TYPES[workload.result_type],
        SCRATCH=f"((float *)pointers[{len(inputs) + len(outputs) + bool(symbols)}])",
        **{symbol.name: f"((int64)({sizes})[{at}])" for at, symbol in enumerate(symbols)},
    )
    shared += f"typedef {'float' if workload.result_type == 'float' else 'int'} Word;\n"
    for index, operand in enumerate(inputs[: workload.operation.arity]):
        value = c_source.loaded(_element(index, operand, "offset"), operand.dtype)
        shared += f"#define INPUT{index} (&{_element(index, operand, '0')})\n"
        value_type = c_source.VALUE_TYPES[value_type_of(operand.dtype)]
        shared += f"INLINE {value_type} read_input{index}(Pointers pointers, int64 offset) "
        shared += f"{{ return {value}; }}\n"
    return shared + own + _epilogue(workload, axes) + _prefetch_function(workload, axes)


def _epilogue(workload: Workload, axes: Axes) -> str:
    """Flags are found apart from their stores, which would keep a loop from being vectorised."""
    roots = dict(enumerate(workload.epilogue))
    flags = {at: roots.pop(at) for at in list(roots) if roots[at].op == "flag"}

    def assignment(at: int, offset: str, value: str) -> str:
        output = workload.outputs[at]
        element = _element(len(workload.inputs) + at, output, offset)
        return f"{element} = {c_source.stored(value, output.dtype)};"

    stores, values = compute(list(roots.values()), workload.inputs, axes)
    for at, value in zip(roots, values, strict=True):
        stores.append(assignment(at, axes.offset(workload.outputs[at]), value))
    tests, values = compute(list(flags.values()), workload.inputs, axes)
    bits = " | ".join(f"{value} << {bit}" for bit, value in enumerate(values)) or "0"
    sets = (f"if (bits >> {bit} & 1) {assignment(at, '0', '1')} " for bit, at in enumerate(flags))
    return (
        element_function("void", "store", stores, "RESULT_TYPE")
        + element_function("int", "flags_at", [*tests, f"return {bits};"], "RESULT_TYPE")
        + f"INLINE void set_flags(Pointers pointers, int bits) {{ {''.join(sets)}}}\n"
    )


def _prefetch_function(workload: Workload, axes: Axes) -> str:
    nodes = (node for expression in workload.epilogue for node in expression.walk())
    read = {node.index for node in nodes if node.op == "input" and not node.args}
    body = "".join(
        f"    __builtin_prefetch(&{_element(index, operand, axes.offset(operand))}, 0, 2);\n"
        for index, operand in enumerate((*workload.inputs, *workload.outputs))
        if index >= len(workload.inputs) or (index in read and not operand.constant)
    )
    return f"INLINE void expect_finish(Pointers pointers, int64 row, int64 column) {{\n{body}}}\n"


def _element(pointer: int, operand: Operand, offset: str) -> str:
    storage = c_source.STORAGE_TYPES[operand.dtype]
    return f"(({storage} *)pointers[{pointer}])[{operand.offset} + {offset}]"
