import json
import shutil
import signal
from pathlib import Path

import pytest
import tiny
from datasets import load_dataset, load_from_disk

SCRIPTS = Path(__file__).parent / "scripts"
STEPS = SCRIPTS / "distributed_steps.py"


def test_steps_give_one_result_in_any_number_of_processes_and_after_a_kill(tmp_path, python, models):
    def outputs(count):
        return [json.loads((tmp_path / f"{rank}-of-{count}.json").read_text()) for rank in range(count)]

    def assert_as_alone(count):
        first, *others = (output["result"] for output in outputs(count))
        assert others == [first] * (count - 1) and first.keys() == alone["result"].keys()
        for name, values in first.items():  # a model's last bit can differ from one process to the next
            assert values == pytest.approx(alone["result"][name], abs=1e-5), name

    def forget():
        shutil.rmtree(tmp_path / "cache")
        load_from_disk(tmp_path / "rows").cleanup_cache_files()

    tiny.pairs(47).save_to_disk(tmp_path / "rows")
    python(STEPS, tmp_path, models["nli"], "")
    (alone,) = outputs(1)
    assert alone["generated"] == sum(alone["result"]["generated"]) == 16

    forget()
    python(STEPS, tmp_path, models["nli"], "", processes=3)
    assert_as_alone(3)
    shares = [output["generated"] for output in outputs(3)]
    assert sum(shares) == 16 and min(shares) >= 4

    forget()
    assert python(STEPS, tmp_path, models["nli"], "kill", check=False).returncode == -signal.SIGKILL
    python(STEPS, tmp_path, models["nli"], "trainer first", processes=2)
    assert_as_alone(2)
    assert 0 < sum(output["generated"] for output in outputs(2)) <= 14


def test_an_error_in_one_process_ends_them_all(tmp_path, python, models):
    tiny.pairs(47).save_to_disk(tmp_path / "rows")
    result = python(STEPS, tmp_path, models["nli"], "error", processes=2, check=False)
    assert result.returncode != 0 and "only here" in result.stderr
    assert not list(tmp_path.glob("*.json"))


def test_the_callbacks_in_two_processes(tmp_path, python):
    assert python(SCRIPTS / "distributed_training.py", tmp_path, processes=2).stdout.count("agreed") == 2


def test_the_command_prints_and_writes_once(tmp_path, python, models):
    tiny.pairs().to_json(tmp_path / "rows.jsonl")
    options = ["--regenerate", models["bart"], "--epochs", 1, "--on-unsupported", "replace"]
    result = python(
        "-m", "hf_selection", "curate", tmp_path / "rows.jsonl", "--out", tmp_path / "out", *options, processes=2
    )
    assert result.stdout.count("rows in") == 1
    assert sum(load_dataset(str(tmp_path / "out"), split="train")["generated"]) == 8
