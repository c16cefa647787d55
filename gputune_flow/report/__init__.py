"""One report object, and the JSON, Markdown and HTML that are made from it."""

from gputune_flow.report.model import Report

__all__ = ["Report"]
