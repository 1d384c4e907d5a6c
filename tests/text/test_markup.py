import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_selection.text.markup import without_markup
from hf_selection.text.tokenizer import Tokenizer


def tokens(text):
    return Tokenizer()(pa.array(["before", text, "after"])).tolist()[1]


@pytest.mark.parametrize(
    ("marked", "plain"),
    [
        ("<i>Bacillus</i> fixes CO<sub>2</sub>", "Bacillus fixes CO2"),
        ('<jats:p>one</jats:p><p class="x y">two<br/>three</P>', "one two three"),
        ("<a href=http://x.example/y>link</a>", "link"),
        ("Cold &amp; warm&nbsp;caf&eacute; &#233;t&#xE9; &amp;lt;", "Cold warm café été"),
        (r"\textit{Bacillus} {\em fixes} CO$_2$, $CO_{2}$, $H_2O$", "Bacillus fixes CO2 CO2 H2O"),
        (r"Schr\"{o}dinger Erd\H{o}s G{\"o}del Garc\'{\i}a Gau{\ss}", "Schrödinger Erdős Gödel García Gauß"),
        (r"\textbf{D}emonstration\footnote{note} $3\times4$ $\frac{a}{b}$", "Demonstration note 3 4 a b"),
        ("$L_0$ norm", "L_0 norm"),
    ],
)
def test_markup_is_no_words(marked, plain):
    assert tokens(marked) == tokens(plain)


@pytest.mark.parametrize(
    "text", ["a<b and c>d", "List<String>", "from $5 to $9, $1-$2", r"C:\Users\name", r"don\'t", "?a=1&copy=2", "R&D"]
)
def test_what_only_resembles_markup_stays(text):
    assert without_markup(pa.array([text], pa.large_string())).to_pylist() == [text]


@given(st.lists(st.text(list("\\${}_^\"'oiAs2é <>/b&;#")), max_size=5))
def test_any_text_stays_valid_and_each_row_is_treated_alone(rows):
    together = without_markup(pa.array(rows, pa.large_string()))
    together.validate(full=True)
    alone = [without_markup(pa.array([row], pa.large_string()))[0].as_py() for row in rows]
    assert together.to_pylist() == alone
