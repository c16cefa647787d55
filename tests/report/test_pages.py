import base64
import io
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from gputune_flow.report import compare, to_html, to_markdown, to_text
from gputune_flow.report.markdown import escape
from tests.report.examples import example, mix, shape

HOSTILE = '<i>|"$x^$ [b](u) *&amp;* `模`\\'
UNPRINTABLE = "a\nb\x1b[31m\x00\u202e"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.images, self.texts = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.images += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)

    def chart_texts(self):
        prefix = "data:image/svg+xml;base64,"
        assert all(image.startswith(prefix) for image in self.images)
        charts = (base64.b64decode(image.removeprefix(prefix)) for image in self.images)
        return [text for chart in charts for text in ElementTree.fromstring(chart).itertext()]


def rendered(markdown):
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    parser.validateLink = lambda url: True
    return parser.render(markdown)


def printed(renderable):
    console = Console(file=io.StringIO(), width=200)
    console.print(renderable)
    return console.file.getvalue()


@pytest.mark.parametrize("write", [to_html, lambda *reports: rendered(to_markdown(*reports))])
def test_names_stay_text_in_pages_and_their_charts(write):
    def page(text):
        report = example(text, shapes=[shape(text, text=text), shape("other")], mix=mix(text))
        return Page(write(report, [example(text, shapes=[shape(text)])]))

    plain, hostile = page("NAME"), page(HOSTILE + UNPRINTABLE)
    assert hostile.tags == plain.tags
    shown = HOSTILE + r"a\nb\x1b[31m\x00\u202e"
    assert hostile.texts == [text.replace("NAME", shown) for text in plain.texts]
    assert shown[:40] in hostile.chart_texts()


@pytest.mark.parametrize("text", ["# a", "1. a", "- a", "+ a", "> a", "~~a~~", "![a](b)", "---"])
def test_escaped_text_starts_no_markdown_block(text):
    page = Page(rendered(escape(text)))
    assert (page.tags, "".join(page.texts).strip()) == (["p"], text)


def test_names_stay_text_in_the_terminal():
    text = printed(to_text(example("[red]x[/red]:smile:" + UNPRINTABLE), details=True))
    assert r"[red]x[/red]:smile:a\nb\x1b[31m" in text
    assert "\x1b" not in text


def test_markdown_has_the_verdict_first_and_fits_a_narrow_column():
    markdown = to_markdown(example(day=3), [example(day=1), example(day=2)])
    assert markdown.split("\n\n")[1].startswith("**Faster: 2.00x")
    assert re.findall("### (.*)", markdown) == [
        "Latency",
        "Accuracy",
        "Change since the last run",
        "Trend",
        "Heaviest tasks",
        "Throughput",
        "Fallback nodes",
        "Tuning",
        "This run",
    ]
    for words in ("worst is sample 7", "depends on data", "/bundles/name", "Best: 2 streams"):
        assert words in markdown
    assert max(line.count(" | ") for line in markdown.splitlines()) <= 4
    assert "and 12 more" in markdown and "<svg" not in markdown
    assert {"03-01 02:00", "03-03 02:00"} <= set(Page(rendered(markdown)).chart_texts())


def test_tasks_that_lose_the_most_above_their_floor_come_first():
    report = example()
    profile = report.shapes[0].profile
    profile[0] = profile[0].model_copy(update={"floor_us": 39.0})
    profile[1] = profile[1].model_copy(update={"floor_us": 2.0})
    texts = Page(to_html(report)).texts
    assert texts.index("conv 2") < texts.index("conv 20") < texts.index("conv 1")


def test_html_is_self_contained_and_leaves_no_row_out():
    page = Page(to_html(example()))
    assert not {"script", "link"} & set(page.tags)
    assert "conv 20" in page.texts
    assert {"0.300 ms", "0.600 ms", "compiling", "20"} <= set(page.chart_texts())


def test_a_mix_shows_its_curve_and_each_layer():
    report = example(precision="fastest", mix=mix("first"))
    page = Page(to_html(report))
    assert {"Chosen", "Tolerance"} <= set(page.chart_texts())
    assert {"first", "int4 gain", "over the tolerance", "1.30x (1.30 to 1.30)"} <= set(page.texts)
    summary = "The fastest mix within the tolerance of 0.05 has 1 in int8, of 2 layers."
    assert summary in printed(to_text(report)) and summary in rendered(to_markdown(report))


def test_compare_says_what_moved_and_what_changed():
    before = example(shapes=[shape(tuned=0.3), shape("gone")])
    after = example(
        day=2,
        shapes=[shape(tuned=0.36)],
        config="gemm tile=128",
        versions=before.versions | {"driver": "590.2"},
        model=vars(before.model) | {"sha256": "b" * 64},
    )
    comparison = compare(before, after)
    assert list(comparison.changed) == ["model", "shapes", "driver"]
    assert [task.label for task in comparison.tasks] == ["conv 1"]
    text = printed(comparison.to_text())
    for words in ("Slower than before", "+20.0%", "580.1 → 590.2"):
        assert words in text
    same = printed(compare(before, before).to_text())
    assert "About the same" in same and "nothing" in same
    assert "no input shape in common" in printed(
        compare(before, example(shapes=[shape("x")])).to_text()
    )
