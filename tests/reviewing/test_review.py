import json
import re
import shutil
import signal
import subprocess
import sys
from functools import partial

import openpyxl
import psutil
import pytest
import tiny
from datasets import concatenate_datasets, load_dataset
from playwright.sync_api import expect, sync_playwright

import hf_selection as hfs
from hf_selection.pipelines.review import ReviewedFolder

HOSTILE = "=1+1 <img src=x onerror=window.hit=1> ${window.hit=1} {{value}} **b** "


@pytest.fixture
def folder(tmp_path, models):
    rows = tiny.mislabelled().map(lambda row: {"text": HOSTILE + row["text"] * 3})
    rows = concatenate_datasets([rows.select([5]), rows])
    hfs.audit(rows, model=models["bert"], fix=True).save(tmp_path / "out")
    return tmp_path / "out"


@pytest.fixture
def browse(models):
    """Serve a folder's page and open it in Chromium, where an error or a request to another host fails the test."""
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on the PATH")
    served, problems = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser, args=["--disable-background-networking"]).new_page()
        page.on("pageerror", problems.append)
        page.route(
            lambda url: not url.startswith("http://127.0.0.1:"),
            lambda route: problems.append(route.request.url) or route.abort(),
        )

        def open_page(folder):
            served.append(hfs.review(folder, model=models["bert"]))
            page.goto(served[-1].url)
            expect(page.locator("#row")).to_be_visible(timeout=60_000)
            return page

        yield open_page
    for one in served:
        one.close()
    assert problems == []


def press(page, key):
    """Returns the key of the row that it was for."""
    row = page.get_attribute("#row", "data-key")
    page.keyboard.press(key)
    expect(page.locator("#row")).not_to_have_attribute("data-key", row, timeout=20_000)
    return row


def logged(folder):
    return [json.loads(line) for line in (folder / "verdicts.jsonl").read_text().splitlines()]


def test_each_key_in_a_browser(folder, browse):
    page = browse(folder)
    assert page.inner_text("#row .main .text").startswith(HOSTILE)
    assert page.locator(".similar .text").count() == 4
    expected = []
    for key, shown in [("k", "#label"), ("a", "#suggestion")]:
        expected.append(page.inner_text(shown))
        press(page, key)
        assert [entry["label"] for entry in logged(folder)] == expected
    press(page, "2")
    skipped = press(page, "s")
    press(page, "u")
    assert page.get_attribute("#row", "data-key") == skipped
    page.keyboard.press("c")
    page.keyboard.type("cat")
    press(page, "Enter")
    assert [entry["label"] for entry in logged(folder)][2:] == ["dog", None, None, "cat"]
    press(page, "s")

    page.click("#write")
    expect(page.locator("#summary textarea")).to_have_value(re.compile("Wrote"), timeout=60_000)
    rows = load_dataset(str(folder))["train"].filter(lambda row: row["verdict"])
    assert sorted(rows["label"]) == sorted(rows["verdict"]) == sorted([*expected, "dog", "cat"])
    assert page.evaluate("window.hit") is None


def test_tags_in_a_browser(tmp_path, models, browse):
    hfs.audit(tiny.tagged().add_item(tiny.tagged()[1]), model=models["bert"]).save(tmp_path / "out")
    page = browse(tmp_path / "out")
    press(page, "a")
    words = page.locator("#row .main .words > span").count()
    page.fill("#other input", "O")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text(f"needs {words} tags")
    page.fill("#other input", " ".join(["B-PER"] * words))
    press(page, "Enter")
    assert logged(tmp_path / "out")[1]["label"] == ["B-PER"] * words
    ReviewedFolder(tmp_path / "out", models["bert"]).write()
    assert ["B-PER"] * words in load_dataset(str(tmp_path / "out"))["train"]["tags"][:]


def test_a_spreadsheet_goes_out_and_comes_back(folder, models, command, tmp_path):
    review = "review", folder, "--model", models["bert"]
    before = load_dataset(str(folder))["train"]
    truth = dict(zip(before["text"], before["truth"]))
    command(*review, "--export", tmp_path / "rows.xlsx", "--rows", 60)
    assert "exists" in command(*review, "--export", tmp_path / "rows.xlsx", fails=True)
    workbook = openpyxl.load_workbook(tmp_path / "rows.xlsx")
    lines = list(workbook.active.iter_rows(min_row=2))
    assert {line[1].data_type for line in lines} == {"s"}
    for line in lines:
        line[4].value = truth[line[1].value].upper()
    lines[-1][4].value = "bird"
    workbook.save(tmp_path / "rows.xlsx")
    assert "'bird' is none of 'cat', 'dog'" in command(*review, "--verdicts", tmp_path / "rows.xlsx", fails=True)
    assert not (folder / "verdicts.jsonl").exists()

    lines[-1][4].value = None
    workbook.save(tmp_path / "rows.xlsx")
    for _ in range(2):  # the second time changes nothing
        printed = command(*review, "--verdicts", tmp_path / "rows.xlsx")
        after = load_dataset(str(folder))["train"]
        assert (after["row_id"][:], after["label"][:]) == (before["row_id"][:], before["truth"][:])
        assert after["original_label"][:] == before["original_label"][:]
        assert after.column_names.count("verdict") == 1 and "review_verdict" not in after.column_names
        assert len(load_dataset(str(folder), "removed")["train"]) == 1
    by_person = after["relabelled_by"][:].count("person")
    assert "Took 59 verdicts" in printed and "drawn at random" in printed
    assert f"A model changed {20 - by_person} labels, and a person {by_person}" in (folder / "README.md").read_text()


def test_a_review_goes_on_after_a_crash(folder, models):
    session = ReviewedFolder(folder, models["bert"]).session
    session.record([(session.key_of(row), "cat") for row in session.next_rows(3)])
    with (folder / "verdicts.jsonl").open("a") as log:
        log.write('{"row": "row-12')
    resumed = ReviewedFolder(folder, models["bert"]).session
    assert resumed.next_rows(5).tolist() == session.next_rows(5).tolist()
    resumed.undo()
    assert ReviewedFolder(folder, models["bert"]).session.verified.sum() == 2


def test_a_folder_without_labels_is_refused(tmp_path, command):
    hfs.curate(tiny.pairs()).save(tmp_path / "out")
    assert "holds no checked labels" in command("review", tmp_path / "out", fails=True)


def test_the_command_serves_on_the_loopback_address_until_it_is_interrupted(folder, models):
    words = [sys.executable, "-m", "hf_selection", "review", folder, "--model", models["bert"]]
    heed_interrupts = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores them
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, preexec_fn=heed_interrupts) as served:
        try:
            assert served.stdout.readline().startswith("Open http://127.0.0.1:")
            sockets = psutil.Process(served.pid).net_connections()
            assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} == {"127.0.0.1"}
            served.send_signal(signal.SIGINT)
            assert "verdicts are saved" in served.communicate(timeout=60)[0]
        finally:
            served.kill()
