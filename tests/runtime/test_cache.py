import errno
import os
import signal
from pathlib import Path

import datasets
import pytest
import tiny

import hf_selection as hfs
from hf_selection.runtime import cache


def all_calls(models):
    rows = hfs.score(tiny.pairs(6), hfs.Entailment(model=models["nli"]))
    rows = hfs.augment_with_generated(rows, tiny.model("Seq2SeqLM", "bart"), tiny.tokenizer(), max_new_tokens=2)
    return rows.to_dict(), hfs.compare({"few": rows.take(2)}, full=rows, train=lambda rows, _: len(rows)).verdict("few")


@pytest.mark.parametrize("mishap", ["no folder", "full disk"])
def test_calls_go_on_where_the_cache_takes_nothing(tmp_path, monkeypatch, models, caplog, mishap):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    wanted = all_calls(models)
    assert [path for path in cache.cache_folder().rglob("*") if path.is_file()] == []
    if mishap == "full disk":
        monkeypatch.setattr(Path, "write_bytes", full)
    else:
        (tmp_path / "file").touch()
        monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "file/cache")
    assert all_calls(models) == wanted
    assert "Progress cannot be saved" in caplog.text


def test_reading_a_file_names_the_remedy(tmp_path, monkeypatch):
    tiny.pairs().to_csv(tmp_path / "rows.csv")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "rows.csv/cache")
    with pytest.raises(OSError, match="set HF_DATASETS_CACHE"):
        hfs.curate(tmp_path / "rows.csv")


def test_scratch_of_a_killed_process_goes_and_that_of_a_live_one_stays(python):
    script = (
        "from hf_selection.runtime import cache; import os; cache.lasting_scratch_folder(); os.kill(os.getpid(), 9)"
    )
    with cache.scratch_folder() as live:
        assert python("-c", script, check=False).returncode == -signal.SIGKILL
        assert len([path for path in cache.cache_folder().iterdir() if path.is_dir()]) == 2
        with cache.scratch_folder() as new:
            assert {path for path in cache.cache_folder().iterdir() if path.is_dir()} == {live, new}
    assert list(cache.cache_folder().iterdir()) == []


def test_jobs_at_the_same_time_have_folders_of_their_own(python):
    script = """
from hf_selection.runtime import cache
with cache.job():
    print(cache.progress_folder("runs", "same"))
"""
    with cache.job():
        ours = cache.progress_folder("runs", "same")
        assert python("-c", script).stdout.strip() != str(ours)
        assert ours.exists()


def test_what_an_interrupted_job_left_is_found_again_and_goes_after_a_month():
    def interrupted(key):
        with pytest.raises(KeyboardInterrupt), cache.job():
            folders.append(cache.progress_folder("runs", key))
            raise KeyboardInterrupt

    folders = []
    for key in ("old", "new", "new"):
        interrupted(key)
        if key == "old":
            os.utime(folders[0], (0, 0))
    assert folders[1] == folders[2]
    assert [folder.exists() for folder in folders] == [False, True, True]
