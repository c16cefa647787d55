"""Read and check the file that lists what the nightly run tunes."""

import difflib
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
)

from gputune_flow.errors import BadInputError
from gputune_flow.options import ExportKind, parse_duration, without_credentials
from gputune_flow.release.plain_yaml import read_yaml
from gputune_flow.release.storage import checked_destination
from gputune_flow.release.versions import folder_name
from gputune_flow.source.fetch import is_remote, locate, public_location
from gputune_flow.source.shapes import flags
from gputune_flow.source.shapes.derived import derived_size
from gputune_flow.workloads import Precision

FORMAT_VERSION = 1
DEFAULT_FILE = "models/nightly.yaml"
_SIZE = re.compile(r"[0-9][-0-9.: ]*")  # a number or a range
_SHORTEST_BARE_DEADLINE = 300  # seconds; who writes `deadline: 6` means hours


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _words(value: Any) -> Any:
    return re.findall(r"[^,\s]+", value) if isinstance(value, str) else value


def _assignments(value: Any) -> list[str]:
    """NAME=SIZES texts, from one of them, a list of them, or a mapping."""
    if isinstance(value, dict):
        return [f"{name}={_sizes(sizes)}" for name, sizes in value.items()]
    texts = _listed(value)
    if not _all_text(texts):
        raise ValueError("write it as NAME=SIZES, or a list of those")
    joined: list[str] = []
    for text in texts:
        if "=" in text:
            joined.append(text)
        elif joined and _SIZE.fullmatch(text):  # YAML splits [batch=1,8] at the comma
            joined[-1] += f",{text}"
        else:
            raise ValueError(f"write {text!r} as NAME=SIZES")
    return joined


def _all_text(items: Any) -> bool:
    return isinstance(items, list) and all(isinstance(each, str) for each in items)


def _sizes(sizes: Any) -> str:
    if _all_text(sizes := _listed(sizes)):
        # Without the space, 1..16,128 could be a range that ends at 16,128.
        return ("," if all(map(str.isdecimal, sizes)) else ", ").join(sizes)
    raise ValueError("give each name its sizes, such as 1x3x224x224 or [1, 8]")


def _dims(value: Any) -> list[str]:
    """Only their form is checked: whether they suit the model shows when that is read."""
    texts = _assignments(value)
    names = [text.rpartition("=")[0].strip() for text in texts]
    for text in texts:
        if not _is_formula(sizes := text.rpartition("=")[2], names):
            flags.parse_spans(text, sizes)
    return texts


def _is_formula(sizes: str, names: list[str]) -> bool:
    """Such as past+seq. A lone word is one only where it names another of the entry's dims."""
    words = names if sizes.strip().isidentifier() else re.findall(r"[^\W\d]\w*", sizes)
    return derived_size(sizes, dict.fromkeys(words, 1)) is not None


def _shapes(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = [f"{name}={_sizes(x)}" for name, given in value.items() for x in _each_shape(given)]
    texts = _assignments(value)
    for text in texts:
        flags.parse_shape(text, text.rpartition("=")[2])
    return texts


def _each_shape(given: Any) -> list[Any]:
    """[1, 3, 8, 8] is one shape, and [1x3x8x8, 2x3x8x8] is two."""
    is_one = not isinstance(given, list) or all(_SIZE.fullmatch(str(x)) for x in given)
    return [given] if is_one else given


def _duration(text: str) -> str:
    parse_duration(text)
    return text


def _deadline(text: str) -> str:
    parse_duration(text, _SHORTEST_BARE_DEADLINE)
    return text


def _located(location: str, context: ValidationInfo) -> str:
    """A relative path starts at the file's own folder."""
    if "://" in without_credentials(location) or re.match(r"sample:|/|~", location, re.IGNORECASE):
        return location
    return f"{(context.context or {})['folder']}/{location}"


_Location = Annotated[str, Field(min_length=1), AfterValidator(_located)]
_Destination = Annotated[str, AfterValidator(checked_destination), AfterValidator(_located)]


class _Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True
    )


class NightlyEntry(_Section):
    """One model. The fields are parameters of the flow `tune-model`."""

    model: _Location
    name: str = ""
    target: Annotated[Literal["auto", "cuda", "cpu"], BeforeValidator(_lower)] = "auto"
    precision: Annotated[Literal["auto", Precision], BeforeValidator(_lower)] = "auto"
    shape: Annotated[tuple[str, ...], BeforeValidator(_shapes)] = ()
    dim: Annotated[tuple[str, ...], BeforeValidator(_dims)] = ()
    traffic: _Location = ""
    any_shape: bool = False
    benchmark: bool = True
    inputs: Annotated[tuple[_Location, ...], BeforeValidator(_listed)] = ()
    tolerance: float = Field(default=0, gt=0)
    trials: int = Field(default=0, ge=1)
    time_budget: Annotated[str, AfterValidator(_duration)] = ""
    keep_searching: bool = True
    seed: int = Field(default=0, ge=0)
    gpu_share: int = Field(default=100, ge=1, le=100)
    least_speedup: float = Field(default=1.0, ge=0)
    pool_tags: Annotated[tuple[str, ...], BeforeValidator(_words)] = ()
    export: Annotated[ExportKind, BeforeValidator(_lower)] = "none"


class Settings(_Section):
    version: int = Field(default=FORMAT_VERSION, ge=1)
    deadline: Annotated[str, AfterValidator(_deadline)] = "6h"
    bundles: _Destination = ""
    keep_runs: int = Field(default=14, ge=0)
    models_at_once: int = Field(default=2, ge=1, le=16)
    defaults: dict[str, Any] = {}
    models: list[Any] = Field(min_length=1)


@dataclass(frozen=True)
class BadEntry:
    name: str
    problem: str


@dataclass(frozen=True)
class Night:
    settings: Settings
    entries: list[NightlyEntry | BadEntry]  # a bad one is that model's failure, and stops no other

    @property
    def problems(self) -> list[str]:
        return [entry.problem for entry in self.entries if isinstance(entry, BadEntry)]


def model_name(location: str) -> str:
    """What a model is called where no name is given."""
    return PurePosixPath(public_location(location).removeprefix("sample:")).stem or "model"


def read_night(location: str) -> Night:
    """Raises BadInputError where the file as a whole cannot be used."""
    origin = public_location(location)
    folder = origin.rpartition("/")[0] if is_remote(location) else str(Path(origin).parent)
    document = read_yaml(locate(location), origin)
    try:
        fields = _fields(document)
        _check_version(fields.get("version"))
        settings = Settings.model_validate(fields, context={"folder": folder})
        defaults = _fields(settings.defaults)
    except ValueError as error:
        raise BadInputError(f"{origin}: {_explain(error, Settings)}") from None
    try:
        NightlyEntry.model_validate({"model": "any"} | defaults, context={"folder": folder})
    except ValueError as error:
        raise BadInputError(f"{origin}, defaults: {_explain(error, NightlyEntry)}") from None

    entries: list[NightlyEntry | BadEntry] = []
    for number, written in enumerate(settings.models, 1):
        name = f"entry {number}"
        try:
            fields = defaults | _fields({"model": written} if isinstance(written, str) else written)
            name = _name_in(fields) or name
            entry = NightlyEntry.model_validate(fields | {"name": name}, context={"folder": folder})
            _check_distinct(entry, entries)
            entries.append(entry)
        except ValueError as error:
            place = f"{origin}, entry {number}" + (f" ({name})" * (name != f"entry {number}"))
            entries.append(BadEntry(name, f"{place}: {_explain(error, NightlyEntry)}"))
    return Night(settings, entries)


def _fields(section: Any) -> dict[str, Any]:
    """Field names in any letter case, with - or _. One with no value counts as left out."""
    if not isinstance(section, dict):
        raise ValueError("expected lines of the form `field: value`")
    fields: dict[str, Any] = {}
    for written, value in section.items():
        name = re.sub(r"[-\s]+", "_", str(written).strip().lower())
        if name in fields:
            raise ValueError(f"{name}: given twice")
        fields[name] = value
    return {name: value for name, value in fields.items() if value not in (None, "")}


def _name_in(fields: dict[str, Any]) -> str:
    name, model = fields.get("name"), fields.get("model")
    if name is not None and not isinstance(name, str):
        raise ValueError("name: must be text")
    return name or (model_name(model) if isinstance(model, str) else "")


def _check_version(version: Any) -> None:
    if isinstance(version, str) and version.isdecimal() and int(version) > FORMAT_VERSION:
        raise ValueError(
            f"version: it is {version}, and this gputune reads up to {FORMAT_VERSION}. "
            "Upgrade gputune-flow"
        )


def _check_distinct(entry: NightlyEntry, earlier: list[NightlyEntry | BadEntry]) -> None:
    for number, other in enumerate(earlier, 1):
        if isinstance(other, NightlyEntry) and folder_name(other.name) == folder_name(entry.name):
            precisions = {entry.precision, other.precision}
            if len(precisions) == 1 or "auto" in precisions:
                raise ValueError(f"name: entry {number} has the same, so give each its own `name`")


def _explain(error: ValueError, section: type[BaseModel]) -> str:
    """Never quotes a value unasked: it may hold a credential."""
    if not isinstance(error, ValidationError):
        return f"{error}."
    problems = []
    for each in error.errors():
        field, message = str(each["loc"][0]), each["msg"].removeprefix("Value error, ")
        if each["type"] == "extra_forbidden":
            close = difflib.get_close_matches(field, section.model_fields, n=1, cutoff=0.55)
            known = f"did you mean {close[0]}?" if close else ", ".join(section.model_fields)
            message = f"no such field ({known})"
        message = message.replace(f"--{field} ", "")  # the command line's parsers name its flags
        problems.append(f"{field}: {message.rstrip('.')}")
    return "; ".join(problems) + "."
