import importlib.util
import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import oracle
import pytest
import tiny
from datasets import Dataset, load_dataset
from transformers import AutoModelForCausalLM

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

    tiny.pairs(47).save_to_disk(tmp_path / "rows")
    python(STEPS, tmp_path, models["nli"], "")
    (alone,) = outputs(1)
    assert alone["generated"] == sum(alone["result"]["generated"]) == 16

    forget()
    python(STEPS, tmp_path, models["nli"], "", processes=3)
    assert_as_alone(3)
    shares = [output["generated"] for output in outputs(3)]
    assert sum(shares) == 16 and max(shares) < 16

    forget()
    assert python(STEPS, tmp_path, models["nli"], "kill", check=False).returncode == -signal.SIGKILL
    python(STEPS, tmp_path, models["nli"], "trainer first", processes=2)
    assert_as_alone(2)
    assert 0 < sum(output["generated"] for output in outputs(2)) <= 14
    assert not list(tmp_path.glob("cache/hf_selection/chunks/*"))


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


def test_long_work_main_process_first_and_other_rows_or_weights(tmp_path, python, models):
    assert python(SCRIPTS / "uneven_processes.py", tmp_path, models["nli"], processes=2).stdout.count("agreed") == 2


def test_the_example_of_a_plain_loop_in_two_processes_and_after_a_resume(tmp_path, python, models):
    texts = [f"w{row} w40 w{40 + row % 3}" for row in range(oracle.ROWS)]  # whose first token is the row's number
    Dataset.from_dict({"text": texts, "label": oracle.rows()["labels"][:]}).to_json(tmp_path / "rows.jsonl")
    model = tiny.saved(tmp_path / "model", num_labels=3)
    looks = []
    for epochs in (2, 4):
        options = "--model", model, "--out", tmp_path / "out", "--epochs", epochs, "--learning-rate", 0.03
        python(SCRIPTS / "watched_loop.py", tmp_path / "log", tmp_path / "rows.jsonl", *options, processes=2)
        for rank in (0, 1):
            looks += [((epochs, step), *rest) for step, *rest in json.loads((tmp_path / f"log.{rank}").read_text())]
    tracked = Dataset.from_json(str(tmp_path / "out/tracked.jsonl")).to_dict()
    for name, values in oracle.expected(looks).items():
        assert tracked[name] == pytest.approx(values, abs=1e-4), name
    assert min(tracked["times_seen"]) == 4 and sum(tracked["forgetting_events"]) > 0


def test_sharded_models(tmp_path, python, models):
    result = python(SCRIPTS / "sharded_training.py", tmp_path, models["llama"], models["bart"], processes=2)
    assert result.stdout.count("agreed") == 2


@pytest.fixture
def splits(tmp_path):
    tiny.pairs().to_json(tmp_path / "data/train.jsonl")
    tiny.pairs(8, seed=1).to_json(tmp_path / "data/validation.jsonl")
    return tmp_path / "data"


def test_the_commands_on_a_sharded_model(tmp_path, python, models, splits):
    out = tmp_path / "out"
    options = "--epochs", 1, "--shard"
    curate = "curate", splits, "--out", out, "--regenerate", models["llama"], "--on-unsupported", "replace"
    python("-m", "hf_selection", *curate, *options, processes=2)
    assert any(load_dataset(str(out), split="train")["generated"])
    saved, initial = (AutoModelForCausalLM.from_pretrained(name) for name in (out / "model", models["llama"]))
    assert 0 < (saved.lm_head.weight - initial.lm_head.weight).abs().max() < 1e-3
    compare = "compare", out, "--model", models["llama"], "--seeds", 1
    assert "against all rows" in python("-m", "hf_selection", *compare, *options, processes=2).stdout


def test_two_machines_with_their_own_disks_give_the_titles_of_one(tmp_path, python, address, models, splits):
    """At this learning rate the best epoch is not the last, so both machines must load it."""
    curate = "-m", "hf_selection", "curate", splits, "--out", "out", "--regenerate", models["llama"]
    curate += "--epochs", 6, "--learning-rate", 0.03, "--on-unsupported", "replace"
    launcher = "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", 2, "--num_machines", 2, *address()

    def machine(number):
        (home := tmp_path / f"machine-{number}").mkdir()
        variables = {"HF_DATASETS_CACHE": str(home / "cache")}
        return python(*launcher, "--machine_rank", number, *curate, cwd=home, variables=variables).stdout

    with ThreadPoolExecutor() as threads:
        assert ["rows in" in printed for printed in threads.map(machine, [0, 1])] == [True, False]
    python(*curate, cwd=tmp_path, processes=2)
    one, two = (load_dataset(str(tmp_path / name), split="train") for name in ("out", "machine-0/out"))
    assert two.to_dict() == one.to_dict() and any(one["generated"])
    assert not [file for file in (tmp_path / "machine-1").rglob("*") if file.is_file()]


def test_processes_without_a_launcher_that_hosts_the_store(tmp_path, python, address):
    """As under SLURM's srun. The main process then hosts it, and must not leave with the last message."""
    script = "import hf_selection as hfs, tiny; print(len(hfs.report(hfs.score(tiny.pairs(), hfs.RougeRecall())).html))"
    _, host, _, port = address()
    variables = {"MASTER_ADDR": host, "MASTER_PORT": str(port), "WORLD_SIZE": "2"}
    with ThreadPoolExecutor() as threads:
        first, second = threads.map(lambda rank: python("-c", script, variables=variables | {"RANK": rank}), "01")
    assert int(first.stdout) == int(second.stdout) > 0


@pytest.mark.skipif(
    not importlib.util.find_spec("deepspeed"), reason="needs deepspeed, and ninja to build its operators"
)
@pytest.mark.parametrize("stage", [2, 3])
def test_deepspeed(tmp_path, python, models, stage):
    script = SCRIPTS / "zero_training.py", tmp_path, models["llama"], stage
    assert python(*script, processes=2, variables={"DS_ACCELERATOR": "cpu"}).stdout.count("agreed") == 2
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "model").lm_head.weight.shape == (tiny.SIZE, 16)


def test_two_processes_audit_as_one_does(python, models, tmp_path):
    tiny.mislabelled().to_json(tmp_path / "rows.jsonl")
    errors = []
    for count in (2, 1):
        out = tmp_path / f"out-{count}"
        words = "-m", "hf_selection", "audit", tmp_path / "rows.jsonl", "--out", out, "--model", models["bert"]
        printed = python(*words, processes=count, variables={"HF_DATASETS_CACHE": f"{out}-cache"}).stdout
        assert printed.count("Took the 200 rows") == 1
        errors.append(load_dataset(str(out))["train"]["label_error"][:])
    assert errors[0] == errors[1]
