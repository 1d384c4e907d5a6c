"""The defaults that `--help` names. This imports no library, so that it can be read before torch loads."""

from typing import Literal, NamedTuple

THRESHOLD = 0.8  # Glazkova's best
CANDIDATES = 5  # her number of beams
FRACTION = 0.5
OVERLAP = 0.75  # from which two rows are copies
SUSPECT = 0.5  # the `label_error` from which a label is more likely wrong than right

ENTAILMENT_MODEL = "FacebookAI/roberta-large-mnli"
ENGLISH_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL_GENERATOR = "google-t5/t5-small"

MANIFEST_FILE = "recipe.json"  # which marks an output folder

ScorerName = Literal["rouge", "rouge-idf", "similarity", "likelihood", "entailment"]
OnUnsupported = Literal["keep", "drop", "replace"]
Direction = Literal["highest", "lowest"]
TrackedMethod = Literal["soft", "clean", "most_forgotten", "forgotten"]
UntrackedMethod = Literal["covariance", "tfidf", "random"]


class Hyperparameters(NamedTuple):
    epochs: float
    batch_size: int
    learning_rate: float
    max_length: int


# All Glazkova's, but for the learning rate, which she does not give.
FINETUNING = Hyperparameters(epochs=3, batch_size=4, learning_rate=4e-5, max_length=256)
# These are the fewest epochs. A small dataset gets more.
CLASSIFYING = Hyperparameters(epochs=3, batch_size=32, learning_rate=1e-4, max_length=128)
