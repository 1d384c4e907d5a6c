"""The trainers of TRL and sentence-transformers on tiny models, each with an oracle that reads one raw row at a time.

Nothing is learned, so every look at a row gives the same values, however rows are batched, shared or resumed.
"""

import os
from functools import cache

import tiny
import torch
import trl

ARGUMENTS = {
    "learning_rate": 0.0,
    "num_train_epochs": 2,
    "per_device_train_batch_size": 3,
    "report_to": "none",
    "use_cpu": True,
    "bf16": False,
    "save_strategy": "epoch",
    "disable_tqdm": True,
}


def llama(seed=0, task="CausalLM", **settings):
    return tiny.model(task, "llama", seed=seed, **settings).eval()


@torch.no_grad()
def token_losses(model, prompt, answer):
    logits = model(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1]
    return torch.nn.functional.cross_entropy(logits, torch.tensor(answer), reduction="none")


def sft(folder, callback, rows=None, **options):
    tokenizer = tiny.chat_tokenizer()
    options = {"packing": True, "max_length": 48, "assistant_only_loss": True, "shuffle_dataset": True} | options
    config = trl.SFTConfig(str(folder), **ARGUMENTS | options)
    raw = tiny.chats()
    trainer = trl.SFTTrainer(
        llama(), config, train_dataset=rows or raw, processing_class=tokenizer, callbacks=[callback]
    )

    def oracle(row):
        prompt = tokenizer.apply_chat_template(row["messages"][:1], add_generation_prompt=True)["input_ids"]
        answer = tokenizer.apply_chat_template(row["messages"])["input_ids"][len(prompt) : options["max_length"]]
        if not answer:
            return {"loss": None, "opening_loss": None}
        losses = token_losses(llama(), prompt, answer)
        return {"loss": losses.mean().item(), "opening_loss": losses[:8].mean().item()}

    return trainer, raw, oracle


def implicit_reward(prompt, answer):
    tokens = [tiny.chat_tokenizer().encode(text) for text in (prompt, f"{answer} </s>")]
    return 0.1 * (token_losses(llama(1), *tokens).sum() - token_losses(llama(), *tokens).sum()).item()


def dpo(folder, callback, **options):
    raw = tiny.exchanges()
    raw = raw.map(lambda _, row: {"prompt": raw[row // 2]["prompt"]}, with_indices=True)  # two pairs for each prompt
    config = trl.DPOConfig(str(folder), **ARGUMENTS | options)
    trainer = trl.DPOTrainer(
        llama(), llama(1), config, train_dataset=raw, processing_class=tiny.chat_tokenizer(), callbacks=[callback]
    )
    return (
        trainer,
        raw,
        lambda row: {
            "margin": implicit_reward(row["prompt"], row["chosen"]) - implicit_reward(row["prompt"], row["rejected"])
        },
    )


def kto(folder, callback, **options):
    raw = tiny.exchanges().remove_columns("rejected").rename_column("chosen", "completion")
    raw = raw.add_column("label", [row % 2 == 0 for row in range(len(raw))])
    config = trl.KTOConfig(str(folder), **ARGUMENTS | options)
    trainer = trl.KTOTrainer(
        llama(), llama(1), config, train_dataset=raw, processing_class=tiny.chat_tokenizer(), callbacks=[callback]
    )
    return (
        trainer,
        raw,
        lambda row: {"margin": implicit_reward(row["prompt"], row["completion"]) * (1 if row["label"] else -1)},
    )


def reward(folder, callback, **options):
    tokenizer = tiny.chat_tokenizer()
    raw = tiny.exchanges().remove_columns("prompt")
    model = llama(task="SequenceClassification", num_labels=1)
    config = trl.RewardConfig(str(folder), **ARGUMENTS | options)
    trainer = trl.RewardTrainer(model, config, train_dataset=raw, processing_class=tokenizer, callbacks=[callback])

    def score(text):
        return model(torch.tensor([tokenizer.encode(f"{text} </s>")])).logits.item()

    return trainer, raw, lambda row: {"margin": score(row["chosen"]) - score(row["rejected"])}


@cache
def saved_encoder(folder):
    """Call it before any trainer is made: from then on, only the main process saves."""
    return tiny.saved(folder / f"encoder-{os.getpid()}", hidden_dropout_prob=0, attention_probs_dropout_prob=0)


def sentences(folder, callback, **options):
    """Every batch of one process holds all the distinct answers, so that a row's negatives are known."""
    import sentence_transformers as st
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    model = st.SentenceTransformer(saved_encoder(folder.parent), device="cpu")
    raw = tiny.exchanges().remove_columns("rejected")
    raw = raw.map(lambda _, row: {"chosen": raw[row % 4]["chosen"]}, with_indices=True)

    def in_order(dataset, batch_size, **_):
        return torch.utils.data.BatchSampler(range(len(dataset)), batch_size, drop_last=False)

    options |= {"per_device_train_batch_size": 4}
    config = st.SentenceTransformerTrainingArguments(str(folder), **ARGUMENTS | options)
    trainer = st.SentenceTransformerTrainer(
        model, config, raw, loss=MultipleNegativesRankingLoss(model), callbacks=[callback]
    )
    trainer.get_batch_sampler = in_order

    def oracle(row):
        answers = [row["chosen"], *(one for one in raw["chosen"][:4] if one != row["chosen"])]
        scores = 20 * model.similarity(model.encode([row["prompt"]]), model.encode(answers))[0]
        return {"margin": (scores[0] - scores[1:].max()).item()}

    return trainer, raw, oracle


ALL = [sft, dpo, kto, reward, sentences]


def check(callback, raw, oracle):
    tracked = callback.add_columns(raw.shuffle(seed=3))
    for row in tracked:
        for name, expected in oracle(row).items():
            assert row[name] is None if expected is None else abs(row[name] - expected) < 2e-3, (name, row, expected)
    return tracked
