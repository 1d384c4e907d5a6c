"""The defaults that `--help` names. This imports nothing, so that it can be read before torch loads."""

from typing import Any

THRESHOLD = 0.8  # Glazkova's best
CANDIDATES = 5  # her number of beams
FRACTION = 0.5

ENTAILMENT_MODEL = "FacebookAI/roberta-large-mnli"
ENGLISH_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SMALL_GENERATOR = "google-t5/t5-small"

# All Glazkova's, but for the learning rate, which she does not give.
FINETUNING: dict[str, Any] = {"epochs": 3, "batch_size": 4, "learning_rate": 4e-5, "max_length": 256}
CLASSIFYING: dict[str, Any] = {"batch_size": 32, "learning_rate": 1e-4, "max_length": 128}
