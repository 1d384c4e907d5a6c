"""What a release stored must open in every later one. The files under formats/ are never regenerated."""

import json
import shutil
from pathlib import Path

import oracle
import pytest

import hf_selection as hfs
from hf_selection.data import recipe
from hf_selection.publishing.folder import load_folder, read_manifest

FORMATS = Path(__file__).parent / "formats"
EXPECTED = json.loads((FORMATS / "tracking-1/expected.json").read_text())


def test_tracking_state_1():
    tracked = hfs.ForgettingCallback.load(FORMATS / "tracking-1").add_columns(oracle.rows())
    assert tracked["forgetting_events"][:] == EXPECTED["forgetting_events"]
    assert tracked[0]["confidence"] == EXPECTED["first_confidence"]


def test_recipe_1_and_a_newer_one():
    rows = oracle.rows()
    rows.info.description = EXPECTED["description"]
    assert recipe.maker_of(rows, "margin").settings.steps == 30
    rows.info.description = EXPECTED["description"].replace("recipe 1", "recipe 99")
    with pytest.raises(ValueError, match="Upgrade hf_selection"):
        recipe.steps_of(rows)


def test_output_folder_1(tmp_path, command):
    folder = shutil.copytree(FORMATS / "folder-1", tmp_path / "folder")
    assert read_manifest(folder).removed == {"rouge_recall under 0.8": 1, "no abstract": 1}
    assert [step.call for step in recipe.steps_of(load_folder(folder)["train"])] == ["RougeRecall", "select"]
    command("curate", FORMATS.parent / "inputs/clean.csv", "--out", folder, "--threshold", 0)
    assert len(load_folder(folder)["train"]) == 5
