import pickle
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nltk.stem.porter import PorterStemmer
from rouge_score.rouge_scorer import RougeScorer
from rouge_score.tokenizers import DefaultTokenizer

import hf_selection as hfs
from hf_selection.text import tokenizer as module
from hf_selection.text.tokenizer import Tokenizer

SUFFIXES = (
    "s ies sses ied eed ed ing y yy at bl iz ational tional enci anci izer bli alli entli eli ousli ization ation ator "
    "alism iveness fulness ousness aliti iviti biliti fulli logi icate ative alize iciti ical ful ness al ance ence "
    "er ic "
    "able ible ant ement ment ent ion ou ism ate iti ous ive ize e ll zz skies dying news inning howe proceed"
)
WORD = st.lists(st.sampled_from([*SUFFIXES.split(), *"abcdelostwxy1"]), min_size=1, max_size=5).map("".join)
MARKUP = "\\$<&"
ASCII = st.lists(
    WORD | st.text(st.characters(max_codepoint=127, exclude_characters=MARKUP), max_size=4), max_size=25
).map(" ".join)

# Model-written. In each language: titles, each with a sentence that supports it.
LANGUAGES = {
    "french": [
        "Réseaux de neurones légers|Nous étudions des réseaux de neurones très légers.",
        "Prévision des crues|La prévision des crues dépend de la pluie.",
        "Érosion côtière|On mesure l'érosion de la zone côtière.",
    ],
    "vietnamese": [
        "Hệ thống dịch máy|Chúng tôi xây dựng hệ thống dịch máy mới.",
        "Dự báo lũ lụt|Mô hình dự báo lũ lụt dùng số liệu mưa.",
        "Bệnh cây lúa|Ảnh lá giúp phát hiện bệnh trên cây lúa.",
    ],
    "russian": [
        "Нейронные сети для перевода|Мы обучаем нейронную сеть для переводов.",
        "Прогноз паводков|Прогнозы паводка строятся по осадкам.",
        "Болезни растений|Снимки выявляют болезнь растения.",
    ],
    "chinese": [
        "神经网络机器翻译|本文研究基于神经网络的机器翻译方法。",
        "洪水预报模型|利用降雨数据建立洪水的预报模型。",
        "水稻病害识别|通过叶片图像识别水稻的病害。",
    ],
    "japanese": [
        "ニューラルネットワークによる機械翻訳|本研究ではニューラルネットワークによる高速な機械翻訳を提案する。",
        "洪水の予測モデル|降雨データから洪水を予測するためのモデルを作る。",
        "イネの病気の検出|葉の画像からイネの病気の有無を検出した。",
    ],
    "korean": [
        "신경망을 이용한 기계 번역|본 논문은 신경망을 이용하여 기계번역을 수행한다.",
        "홍수 예측 모델|강우 자료로 홍수를 예측하는 모델을 만든다.",
        "작물 질병의 탐지|잎 사진에서 작물의 질병을 탐지한다.",
    ],
    "arabic": [
        "الترجمة الآلية العصبية|ندرس التَّرْجَمَة الآلية العصبية للنصوص.",
        "التنبؤ بالفيضانات|يعتمد التنبؤ بالفيضانات على المطر.",
        "أمراض النبات|تكشف الصور أمراض النبات مبكرا.",
    ],
    "hindi": [
        "मशीनी अनुवाद की विधि|हम मशीनी अनुवाद की नई विधियों का अध्ययन करते हैं।",
        "बाढ़ का पूर्वानुमान|वर्षा से बाढ़ का पूर्वानुमान होता है।",
        "पौधों के रोग|चित्रों से पौधों के रोगों की पहचान होती है।",
    ],
    "thai": [
        "การแปลภาษาด้วยเครื่อง|งานวิจัยนี้ศึกษาการแปลภาษาไทยด้วยเครื่องคอมพิวเตอร์",
        "การพยากรณ์น้ำท่วม|ข้อมูลฝนช่วยในการพยากรณ์ระดับน้ำท่วมได้ล่วงหน้า",
        "โรคของต้นข้าว|ภาพถ่ายใบช่วยตรวจหาโรคต่างๆของต้นข้าวในนา",
    ],
}


def recall(sources, targets, **options):
    return hfs.RougeRecall(**options)({"abstract": list(sources), "title": list(targets)})["rouge_recall"]


def reference(sources, targets, stem):
    scorer = RougeScorer(["rouge1"], use_stemmer=stem)
    return [scorer.score(target, source)["rouge1"].recall for source, target in zip(sources, targets)]


def assert_stems_as_nltk(words):
    stemmer = PorterStemmer()
    stems = [stemmer.stem(word) if len(word) > 3 else word for word in words]
    ours, theirs = Tokenizer()(pa.array(words)).values, Tokenizer(stem=False)(pa.array(stems)).values
    assert [word for word, same in zip(words, ours == theirs) if not same] == []


@settings(max_examples=150)
@given(st.lists(st.tuples(ASCII, ASCII), min_size=1, max_size=5), st.booleans())
def test_ascii_scores_equal_rouge_score(rows, stem):
    assert recall(*zip(*rows), stem=stem).tolist() == reference(*zip(*rows), stem)


def is_plain(text):
    return text.isascii() and not set(text) & set(MARKUP)


def test_every_short_chain_of_suffixes_stems_as_in_nltk():
    parts = ["", *SUFFIXES.split()]
    roots = ["", "a", "b", "y", "by", "ab", "hop", "hopp", "tray", "yey", "relat", "conflux", "controll", "geo"]
    assert_stems_as_nltk([word for root in roots for one in parts for two in parts if (word := root + one + two)])


def test_a_real_vocabulary_stems_as_in_nltk(corpus):
    assert_stems_as_nltk(sorted(set(DefaultTokenizer().tokenize(" ".join(corpus("arxiv")["abstract"][:])))))


@pytest.mark.parametrize("stem", [True, False])
def test_real_ascii_rows_equal_rouge_score(corpus, stem):
    rows = corpus("scitldr", "test").filter(lambda row: is_plain(row["abstract"] + row["title"]))[:]
    assert len(rows["title"]) > 400
    assert recall(rows["abstract"], rows["title"], stem=stem).tolist() == reference(
        rows["abstract"], rows["title"], stem
    )


@pytest.mark.parametrize("language", LANGUAGES)
def test_each_script_tells_own_titles_from_swapped_ones(language):
    titles, sources = zip(*(pair.split("|") for pair in LANGUAGES[language]))
    decomposed = [unicodedata.normalize("NFD", text) for text in titles]
    assert recall(sources, sources).tolist() == [1, 1, 1]
    assert recall(sources, titles).min() >= 0.8
    assert recall(sources, decomposed).tolist() == recall(sources, titles).tolist()
    everything_else = [" ".join(sources[:row] + sources[row + 1 :]) for row in range(3)]
    assert recall(everything_else, titles).max() < 0.5


@pytest.mark.parametrize(("name", "split", "least"), [("ru_sci", "all", 0.55), ("csl", "test", 0.75)])
def test_real_corpora_in_other_scripts(corpus, name, split, least):
    rows = corpus(name, split)[:]
    assert np.mean(recall(rows["abstract"], rows["title"]) >= 0.8) > least
    assert np.mean(recall(rows["abstract"], np.roll(rows["title"], 7).tolist()) >= 0.8) < 0.05


@settings(max_examples=300)
@given(st.text(max_size=30))
def test_any_text_supports_itself_in_either_normal_form(text):
    composed, decomposed = (unicodedata.normalize(form, text) for form in ("NFC", "NFD"))
    tokens = Tokenizer()(pa.array([composed, decomposed])).tolist()
    assert tokens[0] == tokens[1]
    assert recall([text], [text])[0] == bool(Tokenizer()(pa.array([text])).tolist()[0])


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("the cat", "the the", 0.5),
        ("ﬁnding ＢＥＲＴ Straße", "findings bert STRASSE", 1),
        ("hy\u00adphen", "hyphen", 1),
        ("résumé", "resume", 0),
        ("基于BERT的模型", "bert 模型", 1),
        ("a — b", "— …", 0),
        (None, "a", 0),
        ("a", None, 0),
    ],
)
def test_cases_worked_out_by_hand(source, target, expected):
    assert recall([source], [target])[0] == expected


def test_another_language_and_own_tokenizer():
    assert recall(["die Häuser"], ["Haus"])[0] == 0
    assert recall(["die Häuser"], ["Haus"], language="german")[0] == 1
    assert recall(["a-b C"], ["a-b c"], tokenizer=str.split)[0] == 0.5
    assert recall(["cats"], ["cat"], tokenizer=DefaultTokenizer(use_stemmer=True))[0] == 1
    with pytest.raises(ValueError, match="german"):
        hfs.RougeRecall(language="klingon")


def test_each_distinct_word_is_analyzed_once(monkeypatch):
    seen, analyze = [], module.analyze
    monkeypatch.setattr(module, "analyze", lambda words, *rest: seen.extend(words) or analyze(words, *rest))
    monkeypatch.setattr("hf_selection.runtime.chunks.thread_count", lambda: 1)  # two threads may meet a word at once
    monkeypatch.setattr("hf_selection.runtime.chunks._LARGEST_CHUNK", 10_000)
    recall(["сети и модели " * 50] * 2000, ["сети"] * 2000)
    assert sorted(seen) == ["и", "модели", "сети"]


def test_tokens_survive_growth_forgetting_and_pickling(monkeypatch):
    text = pa.array([" ".join(f"x{number}" for number in range(70_000)), "x5 x69999 한국어"])
    tokenizer = Tokenizer()
    first = tokenizer(text).tolist()
    assert len(set(first[0])) == 70_000
    assert first[1][:2] == [first[0][5], first[0][-1]]
    monkeypatch.setattr(module, "_MAX_REMEMBERED_WORDS", 10)
    assert tokenizer(text).tolist() == first == pickle.loads(pickle.dumps(tokenizer))(text).tolist()


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.text("aA0", max_size=20) | st.just("a" * 15), max_size=6).map("".join), max_size=8))
def test_a_row_has_the_same_tokens_with_and_without_a_character_outside_ascii(words):
    row = " ".join(words)
    plain, dashed, last = Tokenizer(stem=False)(pa.array([row, f"{row}\N{EM DASH}", row])).tolist()
    assert plain == dashed == last
    assert len(set(plain)) == len(set(row.lower().split()))


def test_words_that_are_too_many_to_remember_get_the_same_tokens():
    rows = pa.array([f"Running{number}s, бега{number}ми; cafés{number} 한국어{number}" for number in range(4000)])
    few_at_a_time = [row for start in range(0, 4000, 500) for row in Tokenizer()(rows.slice(start, 500)).tolist()]
    assert Tokenizer()(rows).tolist() == few_at_a_time
