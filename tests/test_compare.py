import numpy as np
import oracle
import pytest
import tiny
import torch
from datasets import Dataset
from sklearn.linear_model import LogisticRegression

import hf_selection as hfs
from hf_selection.comparison.result import Comparison, Run, Subset


def points(count, seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=count)
    return Dataset.from_dict({"x": rng.normal(size=(count, 8)) + labels[:, None] * 0.8, "label": labels})


FULL, HELD_OUT = points(400, 0), points(2000, 1).to_dict()


def train(dataset, seed):
    rows = dataset.to_dict()
    return {
        "loss": 1,
        "accuracy": LogisticRegression().fit(rows["x"], rows["label"]).score(HELD_OUT["x"], HELD_OUT["label"]),
        "runtime": 3,
    }


def test_random_subsets_are_within_noise_and_a_bad_one_is_worse(tmp_path):
    bad = FULL.filter(lambda row: (sum(row["x"]) > 3.2) != row["label"] or abs(sum(row["x"]) - 3.2) < 0.3)
    lucky = {f"draw {seed}": hfs.select(FULL, fraction=0.2, seed=seed) for seed in range(30)}
    result = hfs.compare({"bad": bad, **lucky}, full=FULL, train=train, selection_seconds={"bad": 100})
    assert (result.metric, result.verdict("bad"), result.verdict("bad", "all")) == ("accuracy", "worse", "worse")
    assert [result.verdict(name) for name in lucky].count("within noise") >= 28
    assert result.runs["random rows (80)"][0].rows == 80
    assert float(result.table()[1][2]) >= 100
    assert "bad: worse against random rows" in str(result) and "`max_steps`" in str(result)
    result.plot(tmp_path / "plot.html")
    assert "random rows (80)" in (tmp_path / "plot.html").read_text()


def test_the_interval_is_students():
    def runs(*values):
        return [Run(1, 1, 1, {"loss": value}) for value in values]

    subsets = {"ours": Subset({"all": "all rows"}, 0, False)}
    result = Comparison("loss", False, [0, 1, 2], {"ours": runs(1, 2, 3), "all rows": runs(5, 7, 9)}, subsets)
    assert result.difference("ours", "all") == pytest.approx((-5, 4.303 / 3**0.5), abs=1e-3)
    assert result.verdict("ours", "all") == "better"


def test_steps_are_counted_and_finished_runs_are_kept(tmp_path):
    log = tmp_path / "log"

    def trained(dataset, seed, max_steps=-1):
        with log.open("a") as lines:
            print(len(dataset), max_steps, file=lines)
        if len(log.read_text().splitlines()) == 4:
            raise KeyboardInterrupt
        return oracle.trainer(tmp_path, dataset, seed=seed, max_steps=max_steps, num_train_epochs=1).train().metrics

    def compare():
        return hfs.compare({"first": lambda seed: oracle.rows().take(12)}, full=oracle.rows(), train=trained, seeds=2)

    with pytest.raises(KeyboardInterrupt):
        compare()
    result = compare()
    assert log.read_text().splitlines() == ["12 -1"] * 5 + ["37 3"] * 2 + ["37 -1"] * 2
    assert [line[:3] for line in result.table()[3:]] == [["all rows, 3 steps", "37", "3"], ["all rows", "37", "10"]]
    assert (result.metric, result.greater_is_better) == ("train_loss", False)


def test_a_changed_function_is_run_again():
    def compare(value):
        return hfs.compare({"half": FULL.take(200)}, full=FULL, train=lambda dataset, seed: value, seeds=1)

    assert [compare(value).estimate("half").mean for value in (1, 2)] == [1, 2]
    assert "One seed" in str(compare(1))
    with pytest.raises(ValueError, match="did not return 'f1'"):
        hfs.compare({"half": FULL.take(200)}, full=FULL, train=train, metric="f1")


def test_a_notebook_gets_a_table_in_which_names_stay_text():
    page = hfs.compare({"<b>": FULL.take(200)}, full=FULL, train=lambda _, seed: seed, seeds=2)._repr_html_()
    assert "<tr><td>&lt;b&gt;</td><td>200</td>" in page and "<b>" not in page


def test_a_finished_comparison_is_reused_only_from_a_named_folder(tmp_path, monkeypatch):
    def imported(dataset, seed):
        return len(tiny.words("a b"))

    def compare(**options):
        return (
            hfs.compare({"half": FULL.take(200)}, full=FULL, train=imported, seeds=1, **options).estimate("half").mean
        )

    assert compare() == compare(folder=tmp_path / "runs") == 2
    monkeypatch.setattr(tiny, "split", list)
    assert (compare(), compare(folder=tmp_path / "runs")) == (3, 2)
    assert not list(tmp_path.glob("cache/hf_selection/comparisons/*"))


def test_an_interrupted_comparison_is_not_taken_up_with_other_settings():
    def compare(rate, interrupted):
        def train(dataset, seed):
            if interrupted and len(dataset) == len(FULL):
                raise KeyboardInterrupt
            return rate

        return hfs.compare({"half": FULL.take(200)}, full=FULL, train=train, seeds=1)

    with pytest.raises(KeyboardInterrupt):
        compare(0.1, True)
    assert compare(0.2, False).estimate("half").mean == 0.2


def test_steps_are_counted_when_each_group_of_weights_has_its_own_call():
    def train(dataset, seed, max_steps=-1):
        """As DeepSpeed's ZeRO-1 and -2 step."""
        optimizer = torch.optim.SGD([{"params": [torch.zeros(1)]}, {"params": [torch.zeros(1)]}])
        for group in optimizer.param_groups * (max_steps if max_steps > 0 else len(dataset) // 100):
            optimizer.param_groups = [group]
            optimizer.step()
        return seed

    result = hfs.compare({"half": FULL.take(200)}, full=FULL, train=train, seeds=1)
    assert result.subsets["half"].controls["steps"] == "all rows, 2 steps"
