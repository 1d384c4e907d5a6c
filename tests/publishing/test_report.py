import re
import shutil

import numpy as np
import pytest
import tiny
from datasets import Dataset
from playwright.sync_api import expect, sync_playwright

import hf_selection as hfs
from hf_selection.publishing.report import with_comparison

HOSTILE = "</script><img src=x onerror=window.hit=1> {{ 7*7 }} **b** $$x$$"


@pytest.fixture
def show():
    """Open an HTML file in Chromium, offline, where any error or request fails the test."""
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        page, problems = playwright.chromium.launch(executable_path=browser).new_page(offline=True), []
        page.on("pageerror", problems.append)
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
        yield lambda path: page.goto(path.as_uri()) and page
        assert problems == []


def sections(page):
    return re.findall(r'<section id="([\w-]+)"', page.html)


def tracked(count, text="some text"):
    confidence = np.where(np.arange(count) % 10, 0.9, 0.1)
    columns = {
        "confidence": confidence,
        "variability": confidence / 10,
        "margin": confidence - 0.5,
        "times_seen": np.full(count, 3),
    }
    return Dataset.from_dict(
        {text: [text] * count, "label": [text, "other"] * (count // 2), "row_id": np.arange(count), **columns}
    )


def test_counts_slider_and_marks(tmp_path, show):
    rows = Dataset.from_dict({"abstract": ["cats sleep"] * 4, "title": ["Cat", "Cats fly", "Dogs", HOSTILE]})
    scored = hfs.score(rows, hfs.RougeRecall())
    hfs.report(hfs.select(scored, "rouge_recall", threshold=0.8), tmp_path / "report.html", full=scored)
    page = show(tmp_path / "report.html")
    assert re.findall(r"\d+", page.inner_text(".counts")) == ["4", "1", "0", "3"]
    expect(page.locator("#scores rect title").first).to_have_text("2 rows from 0")
    expect(page.locator("output")).to_contain_text("At 0.8 or more, 1 of 4 rows stay")
    page.locator("input[type=range]").fill("50")
    expect(page.locator("output")).to_contain_text("At 0.5 or more, 2 of 4 rows stay")
    assert page.locator("#scores line").get_attribute("x1").startswith("48.07")  # the last bar reaches to 1.04
    marked = page.locator("#pairs mark").all_inner_texts()
    assert "fly" in marked and "Cats" not in marked
    assert HOSTILE in page.inner_text("#pairs") and page.evaluate("window.hit") is None


def test_the_data_map_shows_hostile_text_as_text_on_hover(tmp_path, show):
    full = tracked(20, HOSTILE)
    kept = hfs.prune(full, 0.5, label="label")
    comparison = hfs.compare({HOSTILE: kept}, full=full, train=lambda rows, seed: {HOSTILE: len(rows) + seed})
    result = hfs.report(kept, tmp_path / "report.html", full=full, comparison=comparison)
    assert sections(result) == ["counts", "comparison", "suspects", "scores", "data-map", "classes", "recipe"]
    page = show(tmp_path / "report.html")
    (canvas := page.locator("#data-map canvas").first).scroll_into_view_if_needed()
    x, y = page.evaluate(
        """() => { const map = Bokeh.documents.map(d => d.get_model_by_name('data-map')).find(Boolean);
        const {frame} = Bokeh.index.find_one(map);
        return [frame.x_scale.compute(0.01), frame.y_scale.compute(0.1)] }"""
    )
    canvas.hover(position={"x": x, "y": y}, force=True)
    expect(page.locator(".bk-tooltip-content")).to_contain_text(HOSTILE)
    assert all(HOSTILE in page.inner_text(f"#{name}") for name in ("comparison", "suspects"))
    assert page.evaluate("window.hit") is None and page.locator("img").count() == 0


def test_a_comparison_that_is_added_later_brings_what_draws_it(tmp_path, show):
    rows = tiny.pairs(6)
    comparison = hfs.compare({"some": rows.take(3)}, full=rows, train=lambda rows, seed: len(rows) + seed)
    plain = hfs.report(rows).html
    once = with_comparison(plain, comparison)
    twice = with_comparison(once, comparison)
    assert len(plain) < 20_000 and len(twice) == pytest.approx(len(once), rel=0.01)
    (tmp_path / "report.html").write_text(twice)
    expect(show(tmp_path / "report.html").locator("#comparison canvas").first).to_be_visible()


def test_inline_in_a_notebook(tmp_path, show):
    (tmp_path / "notebook.html").write_text(hfs.report(hfs.score(tiny.pairs(), hfs.RougeRecall()))._repr_html_())
    frame = show(tmp_path / "notebook.html").frame_locator("iframe")
    expect(frame.locator("#scores rect").first).to_be_visible()


def test_only_what_the_columns_allow():
    rows = tiny.pairs(6)
    assert sections(hfs.report(rows)) == sections(hfs.report(rows.select([]), full=rows)) == ["counts", "recipe"]
    model = tiny.model("Seq2SeqLM", "bart")
    result = hfs.augment_with_generated(rows, model, tiny.tokenizer(), on_unsupported="replace", max_new_tokens=3)
    assert sections(hfs.report(result, full=rows)) == ["counts", "pairs", "regenerated", "scores", "recipe"]
    assert "not recorded, such as plain filter" in hfs.report(rows.take(2), full=rows).html


def test_the_size_does_not_follow_the_rows():
    assert len(hfs.report(tracked(50_000, "😀" * 200)).html.encode()) < 5_000_000
