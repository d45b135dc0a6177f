"""Run Sphinx on the site's source files, with offline maths and the links that Jupyter understands."""

import io
import posixpath
import re
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from html import unescape
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.util.docutils import docutils_namespace, patch_docutils
from sphinx.util.osutil import relative_uri
from sphinx.writers.html5 import HTML5Translator

from labkit.support import templating
from labkit_teach.course import markup, trees

POLICY = "default-src 'self' file: data: blob: 'unsafe-inline' 'unsafe-eval'"
CONFIG = {
    "extensions": [
        "myst_nb",
        "sphinx.ext.autodoc",
        "sphinx.ext.napoleon",
        "sphinx.ext.githubpages",
        __name__,
    ],
    "nb_execution_mode": "off",
    "nb_merge_streams": True,
    "myst_enable_extensions": ["dollarmath", "amsmath", "html_image", "strikethrough"],
    "myst_disable_syntax": ["html_block"],  # so that Markdown and maths work inside <details>
    "myst_dmath_double_inline": True,
    "myst_dmath_allow_digits": False,  # "$5 and $6" is money
    "myst_all_links_external": True,  # Links.resolve handles them
    "smartquotes": False,
    "highlight_language": "none",
    "default_role": "code",
    "autodoc_default_options": {"members": True},
    "autodoc_inherit_docstrings": False,
    "autodoc_preserve_defaults": True,
    "autodoc_member_order": "bysource",
    "python_use_unqualified_type_names": True,
    "maximum_signature_line_length": 100,
    "html_theme": "furo",
    "html_math_renderer": "mathml",
    "html_static_path": ["_static"],
    "html_css_files": ["page.css", "site.css"],
    "html_js_files": ["page.js"],
    "html_copy_source": False,
    "html_show_copyright": False,
    "html_use_index": False,
    "html_domain_indices": False,
    "html_scaled_image_link": False,
}


def _key(heading: str) -> str:
    """Return what a heading has in common with its anchors in Jupyter and on GitHub."""
    return re.sub(r"[\W_]", "", heading.lower())


@dataclass
class Links:
    """Resolves links to notebooks, the manual and downloads. A link to anything else becomes plain text."""

    glossary: Sequence[tuple[str, str, str]]
    downloads: Collection[str]
    anchors: dict[str, dict[str, str]] = field(default_factory=dict)  # by page, then by the heading's key

    def read(self, app: Sphinx, tree: nodes.document) -> None:
        """Record a page's anchors, and make a search for a glossary term lead to the section that teaches it."""
        sections = {_key(each[0].astext()): each for each in reversed(list(tree.findall(nodes.section)))}
        self.anchors[app.env.docname] = {key: section["ids"][0] for key, section in sections.items()}
        for term, page, anchor in self.glossary:
            if page == app.env.docname and (section := sections.get(_key(anchor))):
                names = filter(None, map(str.strip, re.split(r"[(),]", term.replace("`", ""))))
                # The search matches the start of an entry, so the plural finds the singular too.
                entries = [("single", f"{name}s", section["ids"][0], "main", None) for name in names]
                section.append(addnodes.index(entries=entries))

    def _page(self, file: str, here: str) -> str:
        if file.endswith(".ipynb"):
            name = posixpath.basename(file).removesuffix(".ipynb")
            return "overview" if name == "index" and "overview" in self.anchors else name
        path = posixpath.normpath(posixpath.join(posixpath.dirname(here), file)).removeprefix("../")
        return f"{path}/README" if file.endswith("/") else re.sub(r"\.(md|rst)$", "", path)

    def resolve(self, app: Sphinx, tree: nodes.document, here: str) -> None:
        for link in list(tree.findall(nodes.reference)):
            address = unquote(unescape(link.get("refuri", "")))
            if link.get("internal") or not address or re.match(r"https?://|mailto:", address):
                continue
            file, _, heading = address.partition("#")
            page = self._page(file, here) if file else here
            if file in self.downloads:
                link["refuri"] = quote(file)
            elif page in self.anchors:
                anchor = self.anchors[page].get(_key(heading))
                link["refuri"] = relative_uri(here, quote(f"{page}.html")) + (f"#{anchor}" if anchor else "")
                link["internal"] = True
            else:
                link.replace_self(nodes.inline("", "", *link.children))


def _keep_readable(app: Sphinx, tree: nodes.document) -> None:
    """Show a token such as <eos>, and the address of a remote picture, as text."""
    for raw in list(tree.findall(nodes.raw)):
        if isinstance(raw.parent, nodes.TextElement):
            raw.replace_self(nodes.raw("", markup.inline_html(raw.astext(), {}), format="html"))
    for image in list(tree.findall(nodes.image)):
        if re.match(r"(https?:)?//|attachment:", image["uri"]):
            image.replace_self(nodes.literal("", f"[a picture that is not on this site: {image['uri']}]"))
        elif not image["uri"].startswith("data:"):
            image["uri"] = unquote(image["uri"])  # Sphinx takes it as a file's name


def _name_functions(*event: Any) -> tuple[str, str | None] | None:
    """Show a default such as `<function greedy>` by its name, because Sphinx could not parse the signature."""
    *_, signature, returns = event
    return (re.sub(r"<function (\w+)[^>]*>", r"\1", signature), returns) if signature else None


def _visit_math(writer: HTML5Translator, node: nodes.Element) -> None:
    is_block = isinstance(node, nodes.math_block)
    mathml = markup.typeset(node.astext().strip(), is_block)
    writer.body.append(f'<div class="math">{mathml}</div>' if is_block else mathml)
    raise nodes.SkipNode


def _forbid_network(app: Sphinx, page: str, template: str, context: dict[str, Any], tree: object) -> None:
    policy = f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
    context["metatags"] = context.get("metatags", "") + policy


def setup(app: Sphinx) -> None:
    """Register this module as a Sphinx extension."""
    app.add_html_math_renderer("mathml", (_visit_math, None), (_visit_math, None))
    app.connect("doctree-read", _keep_readable, priority=100)
    app.connect("autodoc-process-signature", _name_functions)
    app.connect("html-page-context", _forbid_network)


def render(
    title: str,
    files: Mapping[str, bytes],
    glossary: Sequence[tuple[str, str, str]],
    downloads: Collection[str],
) -> dict[str, bytes]:
    """Return the files of the site that Sphinx builds from these source files."""
    static = {
        f"_static/{name}": templating.render(__package__, name).encode()
        for name in ("page.css", "site.css", "page.js")
    }
    config = CONFIG | {"project": title, "html_title": title}
    with tempfile.TemporaryDirectory() as scratch, patch_docutils(), docutils_namespace():
        source, out, cache = (Path(scratch).resolve() / name for name in ("source", "html", "cache"))
        trees.add({**files, **static}, source)
        # Sphinx's warnings name temporary files, and concern Markdown that Jupyter accepts.
        app = Sphinx(source, None, out, cache, "html", config, status=None, warning=io.StringIO())
        links = Links(glossary, downloads)
        app.connect("doctree-read", links.read, priority=100)
        app.connect("doctree-resolved", links.resolve)
        app.build()
        return trees.read(out)
