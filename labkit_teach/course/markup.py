"""Convert a notebook's Markdown to sanitized HTML that needs no script and no network."""

import base64
import re
from collections.abc import Mapping
from functools import cache, lru_cache
from html import escape
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree

import nh3
from latex2mathml.converter import convert_to_element
from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markupsafe import Markup

PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp", "image/svg+xml")  # inert inside <img>
_MATHML = "math mrow mi mn mo ms mtext mspace msub msup msubsup mfrac msqrt mroot mover munder munderover"
_MATHML += " mtable mtr mtd mstyle mpadded menclose"
_MATHML_ATTRIBUTES = "display displaystyle mathvariant stretchy fence form accent columnalign linethickness"
_MATHML_ATTRIBUTES += " movablelimits largeop lspace rspace notation"
_HTML = "a b blockquote br code dd del details div dl dt em h1 h2 h3 h4 h5 h6 hr i img ins kbd li mark ol p"
_HTML += " pre small span strong sub summary sup table tbody td tfoot th thead tr u ul center font"
_TAGS = {*_HTML.split(), *_MATHML.split(), "s"}
_ATTRIBUTES = {tag: set(_MATHML_ATTRIBUTES.split()) for tag in _MATHML.split()}
_ATTRIBUTES |= {"mspace": {"width"}, "a": {"href"}, "img": {"src", "alt"}, "ol": {"start"}}
_ATTRIBUTES |= {"td": {"colspan", "rowspan"}, "th": {"colspan", "rowspan"}}
_SCHEMES = {"http", "https", "mailto", "data"}

# As Pandoc has it, `$5 and $6` is money: no digit follows the closing dollar, and no space stands just before it
# unless one follows the opening dollar too.
_MATHS = re.compile(
    r"""\$\$(?P<display>.+?)\$\$
    | \\\((?P<parenthesized>.+?)\\\)
    | \\\[(?P<bracketed>(?=(?:(?!\\\]).)*?(?:[\^_=+]|\\[a-z])).+?)\\\]  # but \[1\] is a citation
    | (?P<environment>\\begin\{(?P<name>[a-z]+\*?)\}.+?\\end\{(?P=name)\})
    | \$(?P<tight>(?!\s)(?:\\.|[^$\\`])+?)(?<!\s)\$(?!\d)
    | \$(?P<loose>\ (?!\d+\ [a-z]{2})(?:\\.|[^$\\`\n])+?\ )\$(?!\d)""",
    re.DOTALL | re.VERBOSE,
)


def to_html(markdown: str, attachments: Mapping[str, Any] | None = None) -> Markup:
    """Convert Markdown, with the cell's base64 `attachments` (by name, then by type), to HTML.

    Nothing is lost: broken TeX, forbidden tags and the addresses of remote pictures are shown as text.
    """
    if isinstance(attachments, Mapping) and attachments:
        return _rendered(markdown, attachments)
    return _plain(markdown)


@lru_cache(maxsize=4096)
def _plain(markdown: str) -> Markup:
    """Convert text without attachments. This is cached, because a class's notebooks share most of their text."""
    return _rendered(markdown, {})


def _rendered(markdown: str, attachments: Mapping[str, Any]) -> Markup:
    html = _parser().render(markdown.encode(errors="replace").decode(), {"attachments": attachments})
    clean = nh3.clean(html, _TAGS, attributes=_ATTRIBUTES, attribute_filter=_offline, url_schemes=_SCHEMES)
    return Markup(clean)


def picture(bundle: object) -> str | None:
    """Return the picture in an attachment or an output as a data URL."""
    for kind in PICTURES if isinstance(bundle, Mapping) else ():
        content = bundle.get(kind)  # type: ignore[attr-defined]
        content = "".join(map(str, content)) if isinstance(content, list) else content
        if not isinstance(content, str):
            continue
        if kind == "image/svg+xml" and "<" in content:
            content = base64.b64encode(content.encode(errors="replace")).decode()
        if re.fullmatch(r"[A-Za-z0-9+/=\s]+", content):
            return f"data:{kind};base64,{''.join(content.split())}"
    return None


def _is_inline_picture(address: str) -> bool:
    return address.startswith(tuple(f"data:{kind};base64," for kind in PICTURES))


def _offline(tag: str, attribute: str, value: str) -> str | None:
    if attribute == "src":
        return value if _is_inline_picture(value) else None
    if attribute == "href":
        return value if re.match(r"https?://|mailto:|[\w.#][^:]*$", value) else None
    return value


def typeset(tex: str, display: bool) -> str:
    """Convert TeX to MathML. The converter can fail in many ways, or pass an unknown command through."""
    try:
        source = re.sub(r"\\(begin|end)\{(?:equation\*?|displaymath)\}", "", tex)
        source = re.sub(
            r"\\(begin|end)\{(?:aligned|align|eqnarray\*?|gather\*?|gathered)\}", r"\\\1{align*}", source
        )
        source = re.sub(r"(?<!\\)%", r"\\%", source)  # TeX would drop the rest of `90% of it`
        # Only in braces does a letter become Unicode's bold or blackboard one, which is what browsers show.
        source = re.sub(r"(\\(?:math[a-z]+|boldsymbol)) +(\w)", r"\1{\2}", source)
        tree = convert_to_element(source, display="block" if display else "inline")
        known = not any(
            re.match(r"\\[A-Za-z]", each.text or "") for each in tree.iter() if each.tag != "mtext"
        )
    except Exception:
        known = False
    bare = re.sub(r"\\.", "", tex)
    if not known or bare.count("{") != bare.count("}"):
        dollars = "$$" if display else "$"
        return f"<code>{escape(dollars + tex + dollars)}</code>"
    for text in tree.iter("mtext"):
        text.text = re.sub(r"\\([_%&#${}])", r"\1", text.text or "")
    return re.sub(r"&amp;(#x[0-9A-Fa-f]+;)", r"&\1", ElementTree.tostring(tree, encoding="unicode"))


def _inline_maths(state: StateInline, silent: bool) -> bool:
    if not (found := _MATHS.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        token = state.push("maths", "", 0)
        token.content = found[found.lastgroup or 0]
        token.block = found.lastgroup in ("display", "bracketed", "environment")
    state.pos = found.end()
    return True


def _display_maths(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    """Keep a formula's lines together, even if one looks like a list item or a heading's underline."""
    start = state.bMarks[first] + state.tShift[first]
    if state.is_code_block(first) or not state.src.startswith(("$$", "\\begin{"), start):
        return False
    stop = next((line for line in range(first, end) if state.isEmpty(line)), end)
    text = state.getLines(first, stop, state.blkIndent, False).strip()
    if not (found := _MATHS.match(text)):
        return False
    if not silent:
        state.line = first + found[0].count("\n") + 1
        state.push("paragraph_open", "p", 1)
        token = state.push("inline", "", 0)
        token.content, token.children = found[0] + text[found.end() :].partition("\n")[0], []
        state.push("paragraph_close", "p", -1)
    return True


def _image(address: str, words: str, attachments: Mapping[str, Any]) -> str:
    name = address.removeprefix("attachment:").removeprefix("./")
    attached = attachments.get(name) or attachments.get(unquote(name))
    if source := address if _is_inline_picture(address) else picture(attached):
        return f'<img src="{escape(source)}" alt="{escape(words)}">'
    return f"<code>[a picture that is not in the notebook: {escape(words)} {escape(unquote(address)[:200])}]</code>"


def inline_html(html: str, attachments: Mapping[str, Any]) -> str:
    """Escape forbidden tags, so that `<s>`, `<script>` and `a<b and c>d` remain readable."""
    tag = re.fullmatch(r"""</?(\w+)(\s+(open|[\w-]+\s*=\s*("[^"]*"|'[^']*'|[^\s"']+)))*\s*/?>""", html)
    if not tag or tag[1].lower() not in _HTML.split():
        return escape(html)
    if tag[1].lower() == "img" and (source := re.search(r"""\bsrc\s*=\s*["']?([^"'>]+)""", html, re.I)):
        return _image(source[1].strip(), "", attachments)
    return html


def _is_structure(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    """Tell whether a line starts with a block tag. It then stands outside any paragraph."""
    line = state.src[state.bMarks[first] + state.tShift[first] : state.eMarks[first]]
    tags = "details|summary|div|center|table|thead|tbody|tr|td|th|ul|ol|li|p|h[1-6]|blockquote"
    if state.is_code_block(first) or not re.match(rf"</?({tags})[\s>]", line, re.I):
        return False
    if not silent:
        token = state.push("inline", "", 0)
        token.content, token.children, state.line = line + "\n", [], first + 1
    return True


def _render_token(renderer: object, tokens: Any, index: int, options: object, env: Mapping[str, Any]) -> str:
    token = tokens[index]
    if token.type == "maths":
        return typeset(token.content, token.block)
    if token.type == "image":
        return _image(token.attrs["src"], token.content, env["attachments"])
    return inline_html(token.content, env["attachments"])


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"]).disable(["html_block", "reference"])
    ends = {"alt": ["paragraph", "blockquote", "list"]}
    parser.block.ruler.before("table", "display_maths", _display_maths, ends)  # type: ignore[arg-type]
    parser.block.ruler.before("table", "structure", _is_structure, ends)  # type: ignore[arg-type]
    parser.inline.ruler.before("escape", "maths", _inline_maths)
    for kind in ("maths", "html_inline", "image"):
        parser.add_render_rule(kind, _render_token)
    return parser
