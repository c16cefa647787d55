"""How numbers are written."""

import math

MISSING = "\N{EN DASH}"


def number(value: float | None) -> str:
    """Three significant digits, without an exponent."""
    if value is None or not math.isfinite(value):
        return MISSING
    decimals = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{min(max(decimals, 0), 6)}f}"


def with_unit(value: float | None, unit: str) -> str:
    text = number(value)
    return text if text == MISSING else f"{text} {unit}"


def times(ratio: float | None) -> str:
    return f"{ratio:.2f}x" if ratio and math.isfinite(ratio) else MISSING


def percent(share: float | None) -> str:
    return MISSING if share is None or not math.isfinite(share) else f"{share:.1%}"


def change(before: float | None, after: float | None) -> str:
    return f"{after / before - 1:+.1%}" if before and after else MISSING


def error(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return MISSING
    return f"{value:.1e}" if value else "0"


def size(byte_count: int) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if byte_count >= scale:
            return f"{number(byte_count / scale)} {unit}"
    return f"{byte_count} B"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
