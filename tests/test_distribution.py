"""The course as it reaches a reader: the site, the tarball and a clone."""

import json
import re
import shutil
import subprocess
import tarfile

import pytest

from course import lessons, paths
from course.goals import dist, docs
from support import (
    SUCCESS,
    git,
    last_line,
    make,
    needs_package,
    with_our_objects,
    with_our_packages,
)


@pytest.fixture
def unpacked(tmp_path):
    assert make("dist").returncode == 0
    subprocess.run(
        ["tar", "xf", paths.BUILD / f"dist/{dist.NAME}.tar.gz"], cwd=tmp_path, check=True
    )
    return tmp_path / dist.NAME


def test_the_tarball_builds_from_nothing_in_a_path_with_a_space(unpacked):
    done = make("run", folder=with_our_packages(unpacked.rename(unpacked.with_name("my course"))))
    assert last_line(done).startswith(f"VERDICT: {SUCCESS}")


def test_the_tarball_leaves_out_a_readers_own_files(unpacked):
    for name in ("notes.txt", "exercises/mine.cu", "scripts/.secret"):
        paths.write_text(unpacked / name, "mine")
    assert make("dist", folder=unpacked).returncode == 0
    with tarfile.open(unpacked / f"build/dist/{dist.NAME}.tar.gz") as tarball:
        assert not re.search("notes.txt|exercises/|secret|pycache", " ".join(tarball.getnames()))
        assert {member.uname for member in tarball} == {""}


@pytest.mark.skipif(not (paths.ROOT / ".git").exists(), reason="needs a git checkout")
def test_the_tarball_has_every_tracked_file(unpacked):
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=paths.ROOT, text=True)
    present = [name for name in tracked.split("\0") if (paths.ROOT / name).is_file()]
    assert "Makefile" in present
    assert [name for name in present if not (unpacked / name).is_file()] == []


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_clone_runs_in_another_folder(unpacked, tmp_path):
    """Of a new repository, so that what is tested is the present files and not the last commit."""
    for words in (["init"], ["add", "."], ["commit", "--message=course"]):
        git(unpacked, *words)
    git(tmp_path, "clone", unpacked.as_uri(), "clone")
    done = make("run", folder=with_our_objects(with_our_packages(tmp_path / "clone")))
    assert last_line(done).startswith(f"VERDICT: {SUCCESS}")


@needs_package("material")
def test_the_site_has_every_page_with_search_and_highlighted_sources(tmp_path):
    docs.build(tmp_path / "site")
    index = json.loads((tmp_path / "site/search/search_index.json").read_text())
    searched = {entry["location"].partition("#")[0] for entry in index["docs"]}
    for page in paths.every_page():
        assert re.sub(r"README$", "index", paths.shown(page)[:-3]) + ".html" in searched
    boosted = {entry["location"].partition("#")[0] for entry in index["docs"] if "boost" in entry}
    assert boosted == {"docs/troubleshooting.html"}
    assert "evidence/index.html" not in searched  # a folder's listing
    for lesson in lessons.every():
        folder = tmp_path / "site/lessons" / lesson.name
        assert f'href="{lesson.source.name}.html"' in (folder / "index.html").read_text()
        listing = (folder / f"{lesson.topic}.cu.html").read_text()
        assert '<span class="k">return</span>' in listing
        assert f'href="#__codelineno-0-{len(lesson.source.read_text().splitlines())}"' in listing
        for name in lessons.LOCAL_INCLUDE.findall(lesson.source.read_text()):
            assert f'<a href="{name}.html">' in listing
            assert (folder / f"{name}.html").exists()


@needs_package("material")
@pytest.mark.parametrize("target", ["nowhere.md", "commands.md#nowhere"])
def test_a_dead_link_fails_the_site_and_spares_the_earlier_one(unpacked, target):
    paths.write_text(unpacked / "build/site/index.html", "earlier")
    for page in unpacked.rglob("*.md"):  # only titles are left, so that the site builds quickly
        page.write_text("# Title\n")
    paths.write_text(unpacked / "docs/new.md", f"# New\n\n[dead]({target})\n")
    done = make("docs", folder=with_our_packages(unpacked))
    assert "nowhere" in done.stdout
    assert last_line(done).startswith("VERDICT: FAIL")
    assert (unpacked / "build/site/index.html").read_text() == "earlier"
