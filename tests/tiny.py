"""Tiny real models and a tokenizer for them, built without a download."""

import numpy as np
import torch
import transformers
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers, processors

WORDS = [f"w{number}" for number in range(52)] + ["summarize", "Title", ":", "a", "1", ".", "\n"]
VOCABULARY = {token: number for number, token in enumerate(["<s>", "<pad>", "</s>", "<unk>", "<mask>", *WORDS])}
SIZE = len(VOCABULARY)
IDS = {"vocab_size": SIZE, "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
_LAYERS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
_SEQ2SEQ = {"d_model": 16, "max_position_embeddings": 128, "decoder_start_token_id": 2, "init_std": 0.5} | {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in {"layers": 2, "attention_heads": 2, "ffn_dim": 16}.items()
}
_T5 = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": 1}
_SHAPES = {
    **dict.fromkeys(["bert", "llama"], _LAYERS | {"max_position_embeddings": 128, "initializer_range": 0.3}),
    **dict.fromkeys(["t5", "mt5", "umt5"], _T5 | {"initializer_factor": 2.0}),
    "xglm": {"d_model": 16, "num_layers": 1, "attention_heads": 2, "ffn_dim": 16, "max_position_embeddings": 128},
    "nllb-moe": _SEQ2SEQ | {"num_experts": 2},
    "gpt2": {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 128, "initializer_range": 0.3},
}


split = str.split


def words(text):
    """A tokenizer that pickles as its name, and that a test can edit by replacing `split`."""
    return split(text)


def tokenizer():
    backend = Tokenizer(models.WordLevel(VOCABULARY, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    backend.post_processor = processors.TemplateProcessing("$A </s>", "$A </s> $B </s>", [("</s>", 2)])
    special = {
        "bos_token": "<s>",
        "pad_token": "<pad>",
        "eos_token": "</s>",
        "unk_token": "<unk>",
        "mask_token": "<mask>",
    }
    names = ["input_ids", "attention_mask"]
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, model_max_length=128, model_input_names=names, **special
    )


def model(task="SequenceClassification", kind="bert", seed=0, **settings):
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(kind, **IDS | _SHAPES.get(kind, _SEQ2SEQ) | settings)
    return getattr(transformers, f"AutoModelFor{task}").from_config(config)


def wide(task, kind):
    """Wide enough for the half-precision path, with weights small enough not to overflow there."""
    widths = {name: 128 for name in ("hidden_size", "d_model", "n_embd") if name in _SHAPES.get(kind, _SEQ2SEQ)}
    scales = {"init_std": 0.02, "initializer_range": 0.02, "initializer_factor": 1.0}
    return model(task, kind, **widths | scales).eval()


def saved(folder, *args, **settings):
    model(*args, **settings).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)


def pairs(count=23, seed=0):
    """Every third title shares no word with its abstract."""
    rng, rows = np.random.default_rng(seed), []
    for number in range(count):
        words = rng.permutation(WORDS[:52])
        length = rng.integers(20, 48)
        rows.append({"abstract": " ".join(words[:length]), "title": " ".join(words[:3] if number % 3 else words[-3:])})
    return Dataset.from_list(rows)


def labelled(count=120, seed=0):
    """Two classes that use different halves of the vocabulary."""
    rng = np.random.default_rng(seed)
    texts = [" ".join(rng.choice(WORDS[26 * (row % 2) :][:26], rng.integers(4, 12))) for row in range(count)]
    return Dataset.from_dict({"text": texts, "label": [["cat", "dog"][row % 2] for row in range(count)]})


def noisy(count=600, classes=3, flipped=0.1, seed=0):
    """Ready vectors in clear clusters, of whose labels some are flipped at random."""
    rng = np.random.default_rng(seed)
    truth = np.arange(count) % classes
    vectors = 4 * np.eye(classes, max(classes, 8))[truth] + rng.normal(size=(count, max(classes, 8))) * 0.6
    labels = np.where(rng.random(count) < flipped, (truth + rng.integers(1, classes, count)) % classes, truth)
    return Dataset.from_dict({"vector": vectors.astype(np.float32), "label": labels, "truth": truth})


def mislabelled(count=200):
    """`labelled`, with the other label in every tenth row."""
    rows = labelled(count)
    swap = {"cat": "dog", "dog": "cat"}
    labels = [swap[label] if row % 20 in (0, 11) else label for row, label in enumerate(rows["label"])]
    return rows.rename_column("label", "truth").add_column("label", labels)


def tagged(count=150, seed=0):
    """Sentences in which two of the first six words are a name. Every tenth sentence has lost its tags."""
    rng = np.random.default_rng(seed)
    rows = []
    for row in range(count):
        before, after = (rng.choice(WORDS[6:20], rng.integers(1, 4)).tolist() for _ in range(2))
        truth = ["O"] * len(before) + ["B-PER", "I-PER"] + ["O"] * len(after)
        tokens = [*before, *rng.choice(WORDS[:6], 2).tolist(), *after]
        rows.append({"tokens": tokens, "tags": truth if row % 10 else ["O"] * len(truth), "truth": truth})
    return Dataset.from_list(rows)


TEMPLATE = (
    "{% if tools %}summarize {% endif %}{% for message in messages %}"
    "{% if message.role in ('assistant', 'gpt') %}<mask> Title "
    "{% generation %}{{ message.content }} </s>{% endgeneration %} "
    "{% else %}<mask> {{ message.content }} </s> {% endif %}"
    "{% endfor %}{% if add_generation_prompt %}<mask> Title {% endif %}"
)


def chat_tokenizer():
    """It adds no token of its own, as those of causal models do not."""
    chatting = tokenizer()
    chatting.backend_tokenizer.post_processor = processors.TemplateProcessing("$A", "$A $B")
    chatting.chat_template = TEMPLATE
    return chatting


def exchanges(count=24, seed=0):
    """Prompts, each with a good and a bad answer."""
    rng = np.random.default_rng(seed)

    def text():
        return " ".join(rng.choice(WORDS[:52], rng.integers(3, 12)))

    return Dataset.from_list(
        [{"prompt": text(), "chosen": " " + text(), "rejected": " " + text()} for _ in range(count)]
    )


def chats(count=24):
    def as_chat(row):
        return {
            "messages": [{"role": "user", "content": row["prompt"]}, {"role": "assistant", "content": row["chosen"]}]
        }

    return exchanges(count).map(as_chat, remove_columns=["prompt", "chosen", "rejected"])
