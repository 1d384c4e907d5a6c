import oracle
import pytest
import tiny
import torch
from datasets import Dataset

import hf_selection as hfs

TASKS = {
    "classes": (lambda: tiny.model(num_labels=3), oracle.rows(), oracle.judge_class),
    "causal": (lambda: tiny.model("CausalLM", "gpt2"), oracle.rows(lambda ids, _: ids), oracle.judge_next_tokens),
    "seq2seq": (
        lambda: tiny.model("Seq2SeqLM", "bart"),
        oracle.rows(lambda ids, _: ids[1:4]),
        lambda outputs, batch, row: oracle.judge_targets(outputs.logits[row], batch["labels"][row], 0.5),
    ),
}


@pytest.mark.parametrize("task", TASKS)
def test_a_plain_loop_that_is_resumed_halfway(tmp_path, task):
    build, rows, judge = TASKS[task]
    model, tracker, looks = build(), hfs.Tracker(len(rows)), []
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for step, ids in enumerate(torch.cat([torch.randperm(len(rows)) for _ in range(3)]).split(1)):
        if step == 50:
            torch.save(tracker.state_dict(), tmp_path / "state")
            tracker = hfs.Tracker(len(rows))
            tracker.load_state_dict(torch.load(tmp_path / "state", weights_only=True))
        batch = oracle.collate([rows[int(ids)]])
        outputs = model(**batch)
        tracker.update(ids, outputs, batch["labels"])
        with torch.no_grad():
            looks.append((step, int(ids), judge(outputs, batch, 0)))
        outputs.loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    oracle.assert_agrees(tracker, looks, rows)
    tracker.save(tmp_path)
    oracle.assert_agrees(hfs.Tracker.load(tmp_path), looks, rows)


def tracked_by_count(rows, ids):
    tracker = hfs.Tracker(len(rows))
    labels = torch.tensor(rows["label"][:])
    tracker.update(ids, torch.nn.functional.one_hot(labels) * torch.tensor(rows["uid"][:])[:, None].float(), labels)
    return tracker


def test_a_tracker_that_knows_only_the_count_checks_the_order_by_the_labels():
    rows = Dataset.from_dict({"label": [0, 0, 1, 0, 1, 1, 1, 0] * 3, "uid": range(24), "row_id": range(24)})
    shuffled = rows.shuffle(seed=0)
    for ids in (range(24), shuffled["row_id"][:]):
        assert tracked_by_count(shuffled, ids).add_columns(shuffled)["margin"][:] == pytest.approx(shuffled["uid"][:])
    with pytest.raises(ValueError, match="labels in another order"):
        tracked_by_count(rows, range(24)).add_columns(shuffled.remove_columns("row_id"))
    with pytest.raises(ValueError, match="nothing shows which were the ids"):
        tracked_by_count(rows, range(24)).add_columns(shuffled.remove_columns("label"))


def test_mistakes_are_named():
    logits, labels = torch.zeros(2, 2), torch.tensor([0, 1])
    with pytest.raises(hfs.TrackingError, match="from 0 to 2"):
        hfs.Tracker(3).update([-1, 1], logits, labels)
    with pytest.raises(hfs.TrackingError, match="one a row"):
        hfs.Tracker(3).update([0], logits, labels)
    with pytest.raises(hfs.TrackingError, match="shift=True"):
        hfs.Tracker(3).update([0], torch.zeros(1, 2, 5000), labels[None])
    with pytest.raises(hfs.TrackingError, match="has 3 rows, not 4"):
        hfs.Tracker(3).load_state_dict(hfs.Tracker(4).state_dict())
