"""The directives that show which lesson planned for which card or cuDNN, and which really ran."""

from course import lessons, paths
from course.lessons import Lesson
from course.pages.page import STALE, Page, markdown_table
from course.running import profiles
from course.running.profiles import Profile
from course.transcripts import planning, transcript
from course.transcripts.planning import Result
from course.transcripts.transcript import Transcript


def _ran(page: Page, recorded: Transcript) -> str:
    return page.link_to_run("**ran**", recorded)


def _planned(result: Result | None, lesson: Lesson, profile: Profile) -> str:
    if result is None:
        return "-"
    return result["outcome"] + STALE * (result["sources"] != planning.sources_of(lesson, profile))


def _card_cell(page: Page, lesson: Lesson, profile: Profile, result: Result | None) -> str:
    recorded = transcript.best(lesson.name, profile.card)
    if recorded and recorded.passed and recorded.header["gpu"] == profile.card:
        return _ran(page, recorded)
    return _planned(result, lesson, profile)


def table(page: Page) -> str:
    cards, results = profiles.every(), planning.CARDS.load()
    rows = [["Lesson", *(page.link(card.name, card.path) for card in cards)]]
    for lesson in lessons.every():
        known = results.get(lesson.name, {})
        cells = [_card_cell(page, lesson, card, known.get(card.name)) for card in cards]
        rows.append([page.link(lesson.name, lesson.folder / "README.md"), *cells])
    return markdown_table(rows)


def _version_cell(page: Page, lesson: Lesson, version: str, result: Result | None) -> str:
    files = sorted(paths.EVIDENCE.glob(f"*-cudnn{version}/{lesson.name}.txt"))
    found = [Transcript.read(file) for file in files]
    if passed := [each for each in found if each.passed]:
        return _ran(page, min(passed, key=lambda each: each.stale))
    if found:
        return page.link_to_run("skipped", found[0])
    return _planned(result, lesson, profiles.find(profiles.DEFAULT))


def versions(page: Page) -> str:
    results = planning.VERSIONS.load()
    known = {folder.name.partition("-cudnn")[2] for folder in paths.EVIDENCE.glob("*-cudnn*")}
    known |= {version for row in results.values() for version in row}
    columns = sorted(known, key=lambda version: [int(part) for part in version.split(".")])
    rows = [["Lesson", *columns]]
    for lesson in lessons.every():
        planned = results.get(lesson.name, {})
        cells = [_version_cell(page, lesson, each, planned.get(each)) for each in columns]
        rows.append([page.link(lesson.name, lesson.folder / "README.md"), *cells])
    return markdown_table(rows)
