import multiprocessing
import os
import socket
import subprocess
import sys
from pathlib import Path

import datasets
import hypothesis
import pytest
import tiny

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
TESTS = Path(__file__).parent
multiprocessing.set_forkserver_preload(["oracle"])  # or each of a loader's workers would import transformers anew


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", str(TESTS))


@pytest.fixture
def corpus_folder():
    if "HF_SELECTION_DATA" not in os.environ:
        pytest.skip("needs the public corpora: set HF_SELECTION_DATA")
    return Path(os.environ["HF_SELECTION_DATA"])


@pytest.fixture
def corpus(corpus_folder):
    return lambda name, split="train": datasets.Dataset.from_json(str(corpus_folder / name / f"{split}.jsonl.gz"))


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """Folders of tiny models, by name."""
    root, labels = tmp_path_factory.mktemp("models"), dict(enumerate(["neutral", "ENTAILMENT", "contradiction"]))
    return {
        "bert": tiny.saved(root / "bert", initializer_range=0.02),
        "nli": tiny.saved(root / "nli", seed=4, id2label=labels, initializer_range=1.0),
        "bart": tiny.saved(root / "bart", "Seq2SeqLM", "bart"),
        "llama": tiny.saved(root / "llama", "CausalLM", "llama"),
    }


@pytest.fixture
def address():
    """The options of `accelerate launch` for a free port on the loopback address."""

    def options():
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            return ["--main_process_ip", "127.0.0.1", "--main_process_port", probe.getsockname()[1]]

    return options


@pytest.fixture
def python(address):
    """Run Python with these arguments, in one process or under `accelerate launch` in several."""

    def run(*arguments, processes=1, check=True, variables=None, **options):
        launcher = []
        if processes > 1:
            launcher = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", processes, *address()]
        environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
        environment |= variables or {}
        command = list(map(str, [sys.executable, *launcher, *arguments]))
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400, **options)
        assert not check or result.returncode == 0, result.stderr[-8000:]
        return result

    return run


@pytest.fixture
def command(capsys):
    """Run `hf-selection`, and return what it printed: its results, or with `fails` its error."""
    from hf_selection.cli.main import main

    def run(*arguments, fails=False):
        capsys.readouterr()
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        printed = capsys.readouterr()
        assert bool(status) == fails, printed.err
        return printed.err if fails else printed.out

    return run
