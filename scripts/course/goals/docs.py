"""`make docs`: the Markdown as a site, through MkDocs. Any warning fails the build."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from course import lessons, paths
from course.goals.request import Request
from course.lessons import Lesson
from course.verdict import CourseError

SITE = paths.BUILD / "site"
DOCS = paths.ROOT / "docs"
OVERVIEW = DOCS / "overview.md"

# Code is matched too, so that a C++ lambda's `](` is not taken for a link.
CODE_OR_LINK = re.compile(r"```.*?```|`[^`\n]*`|\]\((?!https?:|#)([^)#]+)", re.DOTALL)
LANGUAGES = {".cu": "cuda", ".h": "cpp", ".cpp": "cpp", ".py": "python", ".json": "json"}
CPP = (".cu", ".h", ".cpp")
HIGHLIGHTED_INCLUDE = re.compile(r'<span class="cpf">&quot;(.*?)&quot;</span>')

# The lessons' pages quote the sources, whose listings would only crowd them out of a search.
UNSEARCHED = "---\nsearch:\n  exclude: true\n---\n"
LEADS_SEARCHES = "---\nsearch:\n  boost: 4\n---\n"

SETTINGS = {
    "site_name": "cuDNN Graph Course",
    "use_directory_urls": False,
    "theme": {
        "name": "material",
        "font": False,  # the site loads nothing from elsewhere
        "features": ["navigation.footer", "content.code.copy"],
    },
    "extra_css": ["site.css"],
    "plugins": [{"search": {"separator": r"[\s\-_,:.()\[\]]+"}}],  # finds parts of enum names
    "markdown_extensions": [
        {"pymdownx.highlight": {"anchor_linenums": True, "pygments_lang_class": True}},
        "pymdownx.superfences",
        "md_in_html",
        {"toc": {"permalink": True}},
    ],
    "validation": {"anchors": "warn", "absolute_links": "warn", "unrecognized_links": "warn"},
}


def _title(page: Path) -> str:
    return paths.read_text(page).partition("\n")[0].removeprefix("# ")


def _section(folder: Path) -> list[str]:
    pages = sorted(folder.glob("*.md"), key=lambda p: (p.name != "README.md", _title(p).lower()))
    return [paths.shown(page) for page in pages]


def _readmes(members: list[Lesson]) -> list[str]:
    return [paths.shown(lesson.folder / "README.md") for lesson in members]


def _navigation() -> list[object]:
    return [
        {"Start": "README.md"},
        paths.shown(OVERVIEW),
        *({title: _readmes(members)} for title, members in lessons.parts().items()),
        {"Glossary": _section(DOCS / "glossary")},
        {"Tolerances": _section(DOCS / "tolerances")},
        {"Look-up": [each for each in _section(DOCS) if each != paths.shown(OVERVIEW)]},
        {"Changelog": "CHANGELOG.md"},
    ]


def _page_for(target: Path) -> Path:
    """A linked source file, transcript or folder is shown as a page of its own."""
    if target.is_dir():
        return target / "README.md"
    return target if target.suffix in (".md", ".svg") else target.with_name(f"{target.name}.md")


def _markdown_of(target: Path) -> str:
    if target.suffix == ".md":
        text = paths.read_text(target).replace("<details>", "<details markdown>")
        return LEADS_SEARCHES * (target == DOCS / "troubleshooting.md") + text
    heading = f"{UNSEARCHED}# {paths.shown(target)}\n\n"
    if target.is_dir():
        names = sorted(each.name for each in target.iterdir() if not each.name.startswith("."))
        return heading + "".join(f"- [{name}]({name})\n" for name in names)
    language = LANGUAGES.get(target.suffix)
    options = f'{language} linenums="1"' if language else "text"
    return f"{heading}````{options}\n{paths.read_text(target).rstrip()}\n````\n"


def _stage(target: Path, folder: Path) -> None:
    """Copies `target` to its place under `folder`, and then all that it links to."""
    staged = folder / _page_for(target).relative_to(paths.ROOT)
    if staged.exists():
        return
    staged.parent.mkdir(parents=True, exist_ok=True)
    if target.suffix == ".svg":
        shutil.copy(target, staged)
        return
    here, linked = _page_for(target).parent, []

    def relinked(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        file = Path(os.path.normpath(here / match[1]))
        if not (file.exists() and file.is_relative_to(paths.ROOT)):
            raise CourseError(f"{paths.shown(target)} links to {match[1]}, which is not there")
        linked.append(file / "README.md" if (file / "README.md").exists() else file)
        return f"]({os.path.relpath(_page_for(file), here)}"

    text = _markdown_of(target)
    is_listing = target.suffix != ".md" and target.is_file()
    staged.write_text(text if is_listing else CODE_OR_LINK.sub(relinked, text), encoding="utf-8")
    if target.suffix in CPP:
        linked += lessons.sources_of(target)
    for file in linked:
        _stage(file, folder)


def _link_includes(site: Path) -> None:
    """Markdown has no links inside code, so they are added to the finished pages."""
    for page in (page for suffix in CPP for page in site.rglob(f"*{suffix}.html")):
        html = HIGHLIGHTED_INCLUDE.sub(r'<a href="\1.html">\g<0></a>', paths.read_text(page))
        page.write_text(html, encoding="utf-8")


def build(site: Path) -> None:
    """The earlier site stays until the new one is whole."""
    site.parent.mkdir(parents=True, exist_ok=True)
    with paths.locked(site), tempfile.TemporaryDirectory(dir=site.parent) as name:
        work = Path(name)
        for page in paths.every_page():
            _stage(page, work / "docs")
        shutil.copy(DOCS / "site.css", work / "docs")
        config = work / "mkdocs.yml"
        config.write_text(json.dumps({**SETTINGS, "nav": _navigation()}))  # JSON is YAML too
        command = [sys.executable, "-m", "mkdocs", "build", "--strict", "-f", str(config)]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode != 0:
            print(done.stdout + done.stderr, end="")
            raise CourseError("MkDocs refused the pages; its reasons are above")
        _link_includes(work / "site")
        if site.exists():
            site.rename(work / "earlier")
        (work / "site").rename(site)


def main(_: Request) -> int:
    build(SITE)
    print(f"wrote {paths.shown(SITE)}; read it with: python3 -m http.server -d build/site")
    return 0
