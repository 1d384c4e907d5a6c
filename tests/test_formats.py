"""What a release stored must open in every later one. The files under formats/ are never regenerated."""

import json
import shutil
from pathlib import Path

import oracle
import pytest
import tiny

import hf_selection as hfs
from hf_selection.data import recipe
from hf_selection.pipelines.review import ReviewedFolder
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


@pytest.mark.parametrize("version", [1, 2])
def test_a_checkpoint_loads_and_resumes_with_its_draws(tmp_path, version):
    stored = FORMATS / f"checkpoint-{version}"
    expected = json.loads((stored / "expected.json").read_text())
    assert hfs.ForgettingCallback.load(stored).add_columns(oracle.rows())["loss"][:] == expected["loss"]

    oracle.trainer(tmp_path, save_strategy="steps", save_steps=15).train()  # for the weights, which are not frozen
    shutil.copytree(stored, tmp_path / "checkpoint-15", dirs_exist_ok=True)
    callbacks = [hfs.ResamplingCallback(), forgetting := hfs.ForgettingCallback()]
    resumed = oracle.trainer(tmp_path, callbacks=callbacks, save_strategy="steps", save_steps=15)
    resumed.train(resume_from_checkpoint=str(tmp_path / "checkpoint-15"))
    assert [row for step, row, _ in resumed.looks if step == 15] == expected["next_rows"]
    assert sum(forgetting.add_columns(oracle.rows())["times_seen"]) == 3 * 37
    assert (tmp_path / "checkpoint-30/trainer_state.json").stat().st_size < 3000


def test_tracking_state_1_refuses_rows_whose_order_it_cannot_confirm():
    callback = hfs.ForgettingCallback.load(FORMATS / "tracking-1")
    for rows in (oracle.rows().shuffle(seed=0), tiny.labelled(37).remove_columns("label")):
        with pytest.raises(ValueError, match="format 1"):
            callback.add_columns(rows)
    raw = oracle.rows().map(lambda row: {"text": "word " * len(row["input_ids"])}, remove_columns="input_ids")
    assert callback.add_columns(raw)["forgetting_events"][:] == EXPECTED["forgetting_events"]


@pytest.mark.parametrize("version", [1, 2])
def test_a_recipe_with_generation(version):
    rows = tiny.pairs(1)
    rows.info.description = json.loads((FORMATS / f"checkpoint-{version}/expected.json").read_text())["description"]
    scoring, generation = recipe.steps_of(rows)
    assert (scoring.settings["stem"], generation.settings.on_unsupported) == (False, "drop")
    assert generation.options == {"num_beams": 5, "do_sample": False, "max_new_tokens": 3}
    assert "concatenated" not in recipe.as_code(recipe.steps_of(hfs.select(rows, fraction=1)))


@pytest.mark.parametrize("version", [1, 2])
def test_a_pruned_folder_with_a_comparison(tmp_path, command, models, version):
    folder = shutil.copytree(FORMATS / f"pruned-{version}", tmp_path / "folder")
    manifest = read_manifest(folder)
    assert (manifest.task.text, manifest.task.training.epochs, manifest.license) == (["text"], 2, "mit")
    assert manifest.comparison.runs["selected"][1].rows == 18
    assert "all rows, 2 steps" in command("compare", folder, "--model", models["bert"], "--seeds", 1)
    assert (read_manifest(folder).steps, len(load_folder(folder)["train"])) == (manifest.steps, 20)


def test_an_audited_folder_with_its_verdicts(tmp_path):
    folder = shutil.copytree(FORMATS / "audited-2", tmp_path / "folder")
    manifest = read_manifest(folder)
    assert [step.call for step in manifest.steps] == ["check_labels", "relabel", "audit"]
    assert manifest.relabelling.estimate.rows >= 10
    labels = load_folder(folder)["train"]["label"][:]
    reviewed = ReviewedFolder(folder)
    assert (reviewed.session.verified.sum(), reviewed.session.verdicts_of_other_rows) == (44, 0)
    reviewed.write()
    assert load_folder(folder)["train"]["label"][:] == labels
