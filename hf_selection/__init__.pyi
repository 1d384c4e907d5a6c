from .checks.labels import check_labels as check_labels
from .comparison.compare import compare as compare
from .comparison.result import Comparison as Comparison
from .pipelines.curate import curate as curate
from .pipelines.result import Result as Result
from .pipelines.track import track as track
from .publishing.hub import push_to_hub as push_to_hub
from .publishing.report import report as report
from .repair.augment import augment_with_generated as augment_with_generated
from .repair.relabel import relabel as relabel
from .scores.base import Scorer as Scorer
from .scores.covariance import Covariance as Covariance
from .scores.entailment import Entailment as Entailment
from .scores.metric import TitleQuality as TitleQuality
from .scores.pairs import PairScorer as PairScorer
from .scores.rouge import RougeRecall as RougeRecall
from .scores.score import score as score
from .scores.tfidf import Tfidf as Tfidf
from .selection.prune import prune as prune
from .selection.select import at_least as at_least
from .selection.select import select as select
from .selection.threshold import find_threshold as find_threshold
from .tracking.errors import TrackingError as TrackingError
from .tracking.forgetting import ForgettingCallback as ForgettingCallback
from .tracking.resampling import ResamplingCallback as ResamplingCallback
from .tracking.tracker import Tracker as Tracker

__version__: str
