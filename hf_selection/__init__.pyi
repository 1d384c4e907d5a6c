from .comparison.compare import compare as compare
from .generation.augment import augment_with_generated as augment_with_generated
from .publishing.hub import push_to_hub as push_to_hub
from .publishing.report import report as report
from .scores.covariance import Covariance as Covariance
from .scores.entailment import Entailment as Entailment
from .scores.metric import TitleQuality as TitleQuality
from .scores.rouge import RougeRecall as RougeRecall
from .scores.score import score as score
from .scores.tfidf import Tfidf as Tfidf
from .selection.prune import prune as prune
from .selection.select import at_least as at_least
from .selection.select import select as select
from .selection.threshold import find_threshold as find_threshold
from .training.forgetting import ForgettingCallback as ForgettingCallback
from .training.resampling import ResamplingCallback as ResamplingCallback

__version__: str
