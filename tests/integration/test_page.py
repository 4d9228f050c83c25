"""The report as a page."""

import re
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest
from harness import IMAGE, load, save, save_pruned, stage, target

HOSTILE = '<script>document.write("<p id=injected>")</script><img src=x>&amp;"'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.sections, self.rows = set(), {}, []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "section":
            self.sections[dict(attributes)["id"]] = ""
        if tag == "tr":
            self.rows.append([])
        if "bar" in dict(attributes).get("class", "").split():
            self.rows[-1].append(float(re.search(r"[\d.]+", dict(attributes)["style"])[0]))

    def handle_data(self, text):
        if self.sections:
            self.sections[list(self.sections)[-1]] += text
        if self.rows and text.strip():
            self.rows[-1].append(text)


def as_a_browser_sees_it(path):
    flags = "--headless", "--no-sandbox", "--disable-background-networking", "--user-data-dir=profile", "--dump-dom"
    return subprocess.run(
        ["chromium", *flags, path.resolve().as_uri()], check=True, capture_output=True, text=True
    ).stdout


@pytest.mark.parametrize("read", [Path.read_text, pytest.param(as_a_browser_sees_it, marks=pytest.mark.system)])
def test_the_page(kiln, net, read):
    pruning = stage("prune", pruning_fn="l1_unstructured", amount=0.25, layers_to_prune=["head.0"])
    targets = [
        target(HOSTILE, pruning, stage("benchmark"), save_pruned("<b>.pt")),
        target("stopped", stage("quantize", max_error=1), save("b.pt", max_error=0)),
    ]
    result = kiln.attempt(load(), target=targets, name=HOSTILE, input=IMAGE, flags=["--report", "page.html"])
    page, [artifact] = Page(read(Path("page.html"))), result.report["artifacts"]
    assert not page.tags & {"script", "img", "b", "link", "a"}
    assert list(page.sections)[:2] == ["failure", "artifacts"]
    assert result.report["error"] in page.sections["failure"]

    header, row = page.rows[:2]
    assert (row[0], row[header.index("drift")]) == (f"{HOSTILE}: <b>.pt", f"{artifact['drift']:.4g}")
    assert row[header.index("median ms")] == f"{artifact['median_ms']:.3g} ({artifact['reference_median_ms']:.3g})"
    assert ["head.0.weight", 25.0, "25.0%"] in [row[:3] for row in page.rows]
    layer, error = next(iter(result.metrics("quantize")["sensitivity"].items()))
    assert [layer, 100.0, f"{error:.2g}"] in [row[:3] for row in page.rows]
    assert "stopped: quantize" in page.sections["stages"]


def test_a_page_for_a_pipeline_that_cannot_be_read_and_for_merged_reports(kiln):
    Path("p.toml").write_text("<b>")
    assert kiln.call("run", "p.toml", "--report=a.html", "--report=a.json").status == 2
    kiln.call("report", "merge", "a.json", "-o", "b.html")
    assert ["1 | <b>" in Page(Path(name).read_text()).sections["failure"] for name in ("a.html", "b.html")] == [
        True,
        True,
    ]
