"""GPU profiles: the ones in gpus/, a reader's saved one, and damaged ones."""

import json
import re

import pytest

from course import lessons, paths
from course.goals import cards
from course.pages import card_table
from course.pages.page import STALE, Page
from course.running import profiles
from course.transcripts import planning
from course.verdict import Invalid
from support import binary_of, last_line, run_binary

SAVED = paths.ROOT / "tests/released/profile-format-1/saved.json"
# GB/s, from each card's specification.
BANDWIDTHS = {"t4": 320, "a100": 1555, "rtx3090": 936, "rtx4090": 1008, "l4": 300}
BANDWIDTHS |= {"h100": 3350, "h200": 4800, "b200": 7700, "rtx5090": 1792}


def plan_for(tmp_path, text, lesson="01", *args):
    (tmp_path / "card.json").write_text(text, newline="")
    return run_binary(lesson, *args, "--gpu", tmp_path / "card.json")


def without(*keys):
    return json.dumps({k: v for k, v in json.loads(SAVED.read_text()).items() if k not in keys})


@pytest.mark.parametrize("profile", profiles.every(), ids=lambda profile: profile.name)
def test_a_profile_plans_and_has_its_cards_bandwidth(profile):
    fields = json.loads(profile.json)
    if width := fields.get("memoryBusWidth"):
        bandwidth = 2 * fields["memClockRateKHz"] * width / 8 / 1e6
        assert bandwidth == pytest.approx(BANDWIDTHS[profile.name], rel=0.01)
    done = run_binary("01", "--x", "1,64,8,8", "--gpu", profile.name)
    assert last_line(done).startswith("VERDICT: PLANNED")
    assert ("assumed memoryBusWidth" in done.stdout) == (width is None)


@pytest.mark.parametrize(
    "text",
    [
        SAVED.read_text(),
        "\ufeff" + SAVED.read_text().replace("\n", "\r\n").replace(": ", " :\t"),
        without("deviceName", "maxThreadsPerBlock"),  # as cuDNN 9.8 saves it
    ],
    ids=["released", "windows", "cudnn-9.8"],
)
def test_a_saved_profile_gets_what_newer_releases_need(tmp_path, text):
    done = plan_for(tmp_path, text)
    assert "with an assumed memoryBusWidth of 5120" in done.stdout
    assert last_line(done).startswith("VERDICT: PLANNED")


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [
        ('H200"\n', 'H200",\n', "deviceName"),
        ('  "warpSize": 32,\n', "", "warpSize"),
        ('"warpSize": 32', '"warpSize": "32"', "warpSize"),
        ('"warpSize": 32,', '"warpSize": 32', "warpSize"),
        ('"warpSize": 32', '"warpSize": 32.5', "warpSize"),
        ('"warpSize": 32', '"warpSize": 32, "warpSize": 32', "warpSize"),
        ('"multiProcessorCount": 132', '"multiProcessorCount": 0', "multiProcessorCount"),
        ('"deviceVer": 900', '"deviceVer": 9.0', "deviceVer"),
        ('"isTccDriver": 0', '"isTccDriver": false', "isTccDriver"),
        ("[1024, 1024, 64]", "[1024, 1024]", "maxBlockSize"),
        ('"NVIDIA H200"\n}', '"NVIDIA', "deviceName"),
    ],
)
@pytest.mark.parametrize("command", ["01", "25 conv --x 1,8,8,8 --w 8,8,3,3"])
def test_a_malformed_profile_is_invalid_by_file_and_key(tmp_path, command, old, new, key):
    assert old in SAVED.read_text()
    done = plan_for(tmp_path, SAVED.read_text().replace(old, new), *command.split())
    assert done.returncode == 2
    assert re.match(rf'VERDICT: INVALID .*card\.json .*"{key}"', last_line(done))


def test_the_scripts_name_a_malformed_profile_too(tmp_path):
    (tmp_path / "card.json").write_text(without("deviceVer"))
    with pytest.raises(Invalid, match=r"card\.json .*deviceVer"):
        profiles.read(tmp_path / "card.json")


def cells(table, lesson):
    heading, *rows = (line.strip("| ").split(" | ") for line in table.splitlines())
    row = next(row for row in rows if lesson.name in row[0])
    return {
        re.sub(r"\[(.*)\].*", r"\1", name): cell for name, cell in zip(heading, row, strict=True)
    }


def test_cards_and_versions_keep_planned_apart_from_ran_and_notice_changes(monkeypatch, tmp_path):
    lesson, l4, page = lessons.find("01"), profiles.find("l4"), Page(tmp_path / "cards.md")
    released = paths.ROOT / "tests/released/transcript-format-1/01-first-conv.txt"  # of an H100
    monkeypatch.setattr(paths, "EVIDENCE", tmp_path / "evidence")
    paths.write_text(paths.EVIDENCE / "h100-cudnn9.19.0" / released.name, released.read_text())
    monkeypatch.setattr(planning, "CARDS", planning.Table(tmp_path / "cards.json"))
    monkeypatch.setattr(planning, "VERSIONS", planning.Table(tmp_path / "versions.json"))
    binary_of("01")
    planned = {"sources": planning.sources_of(lesson, l4), "outcome": cards.plan(lesson, l4)}
    planning.CARDS.put(lesson, "l4", planned)
    planning.CARDS.put(lesson, "t4", {"sources": "older", "outcome": "skipped"})
    planning.VERSIONS.put(lesson, "9.8.0", {"sources": "older", "outcome": "planned"})

    by_card = cells(card_table.table(page), lesson)
    assert (by_card["l4"], by_card["t4"], by_card["a100"]) == ("planned", f"skipped{STALE}", "-")
    assert [card for card, cell in by_card.items() if "**ran**" in cell] == ["h100"]
    by_version = cells(card_table.versions(page), lesson)
    assert list(by_version)[1:] == ["9.8.0", "9.19.0"]
    assert by_version["9.8.0"] == f"planned{STALE}"
    assert "**ran**" in by_version["9.19.0"]


def test_a_skip_on_a_gpu_shows_in_the_table_of_versions(monkeypatch, tmp_path):
    released = paths.ROOT / "tests/released/transcript-format-1/01-first-conv.txt"
    skipped = released.read_text().replace("VERDICT: PASS", "VERDICT: SKIP")
    monkeypatch.setattr(paths, "EVIDENCE", tmp_path / "evidence")
    paths.write_text(paths.EVIDENCE / "h100-cudnn9.14.0" / released.name, skipped)
    by_version = cells(card_table.versions(Page(tmp_path / "cards.md")), lessons.find("01"))
    assert by_version["9.14.0"].startswith("[skipped](")
