import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from labkit_teach.course import Course
from labkit_teach.course.markup import to_html

PICTURE = {"my plot.png": {"image/png": ["AAAA\n", "BBBB"]}}


@pytest.mark.slow
def test_all_the_markdown_and_tex_of_our_notebooks_is_typeset():
    notebooks = [part.worked for part in Course.built_in().parts.values()]
    cells = [cell for notebook in notebooks for cell in notebook.cells if cell.cell_type == "markdown"]
    pages = [to_html(cell.source, cell.get("attachments")) for cell in cells]
    assert sum(page.count("<math") for page in pages) > 500
    left = r"\$|\\(?![xu][0-9a-f]{2})[a-z]{2}|&amp;#|&lt;/?(?:details|summary)|not in the notebook|\| ?---"
    assert not [page for page in pages if re.search(left, page)]


@pytest.mark.parametrize(
    ("markdown", "formulas"),
    [
        ("It costs $5, or $6 with $x_1$.", 1),
        (r"\$a\$ and `$b$`", 0),
        ("$ a + b $ and $a_1 * b_2 * c$", 2),
        ("text\n$$\n\\begin{aligned}a &= b\\\\\n- c &= d\\end{aligned}\n$$\nand $e$", 2),
        ("\\begin{equation}\nf = \\begin{cases}1 & x<0\\\\ 2 & x>0\\end{cases}\n\\end{equation}", 1),
        ("| a |\n|---|\n| $x$ |", 1),
        ("<details><summary>Hint $x$</summary>\n$y$\n</details>", 2),
    ],
)
def test_what_is_maths(markdown, formulas):
    assert to_html(markdown).count("<math") == formulas


@pytest.mark.parametrize(
    "text",
    [
        r"$\frac{a$",
        r"$\nosuch x$",
        "$x^$",
        "<s> a </s>",
        "<!-- mine -->",
        "a<b and c>d",
        "<script>f()</script>",
    ],
)
def test_what_cannot_be_shown_otherwise_is_shown_as_typed(text):
    assert to_html(text).striptags() == text


def test_pictures_are_inline_or_named():
    for markdown in ("![x](attachment:my%20plot.png)", '<img src="attachment:my plot.png" width=5>'):
        assert 'src="data:image/png;base64,AAAABBBB"' in to_html(markdown, PICTURE)
    elsewhere = to_html("![x](figures/a.png) <img src='b.png'>", PICTURE)
    assert "<img" not in elsewhere and "figures/a.png" in elsewhere and "b.png" in elsewhere


BITS = ["$", "$$", "\n", "\n\n", "<", ">", '"', "{", "}", "\\text{", "\\href{javascript:f()}{x}", "<script>"]
BITS += ["<img src=x onerror=f()>", "<a href=javascript:f()>", "[a](javascript:f())", "<div style=top:0>"]
BITS += ["<svg onload=f()>", "<math>", "</div>", "\\begin{cases}", "\\end{cases}", "> ", "- ", "|", "\ud800"]


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(BITS), max_size=12).map("".join))
def test_nothing_active_is_left(markdown):
    tags = " ".join(re.findall(r"<[^>]*>", to_html(markdown)))
    assert not re.search(r"script|svg|img| on\w+=|style=\"top", tags)
    assert tags.count("<div") == tags.count("</div")


def test_an_escaped_sign_in_a_formulas_text_loses_its_backslash():
    assert "<mtext>input_size</mtext>" in to_html(r"$\text{input\_size}$")
