"""The manual's examples work, and its reference is whole."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer.main

import rulray
from rulray.cli.main import app
from rulray.fleet.simulator import simulate
from rulray.training import task

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = typer.main.get_command(app).commands
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def text_of(page):
    return (ROOT / "docs" / page).read_text()


def command_lines(code):
    return [shlex.split(line, comments=True) for line in code.replace("\\\n", " ").splitlines() if line]


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def flags_of(command):
    return flags_in(" ".join(name for param in command.params for name in param.opts + param.secondary_opts))


@pytest.fixture
def follow(run, monkeypatch):
    """Does what a page says, with short training. Returns what it printed and the names that its Python set."""
    monkeypatch.setattr(task, "STEPS", 150)

    def follow(page):
        printed, names = "", {}
        for language, code in BLOCK.findall(text_of(page)):
            if language == "python":
                exec(code, names)
            for program, *arguments in command_lines(code) if language == "sh" else ():
                if program == "python":
                    monkeypatch.setattr("sys.argv", arguments)
                    runpy.run_path(str(ROOT / arguments[0]), run_name="__main__")
                else:
                    printed += run.text("", *arguments)
        return printed, names

    return follow


@pytest.mark.slow
def test_the_first_hour_and_the_pages_that_go_on_from_it(follow):
    printed, _ = follow("walkthrough.md")
    assert dict(BLOCK.findall(text_of("walkthrough.md")))["text"] in printed
    as_written = {"dtype": {"unit": str}, "keep_default_na": False}
    actions = pd.read_csv("plan.csv", **as_written).set_index("unit").action
    assert actions["P-101"] == "check" and actions.iloc[0] == "service" and "later" in set(actions)
    assert len(actions) == 40 and {"007", "7", "NA"} <= set(actions.index)

    rows = pd.read_parquet("table/date=2026-06-30").set_index("unit")
    truth = pd.read_csv("plant/truth.csv", **as_written).set_index("unit").loc[rows.index]
    # Age alone at its best: the mean of what was left, at that age, to many more lives than the plant has had.
    lives = simulate(2000, 99, life=120).truth.life.to_numpy()
    by_age = np.array([(lives[lives >= age] - age).mean() for age in truth.age])
    assert np.linalg.norm(rows.rul - truth.rul) < 0.8 * np.linalg.norm(by_age - truth.rul)
    assert truth.rul.between(rows.rul_low, rows.rul_high).mean() >= 0.8

    assert Path("table/date=2026-07-01/_changes.csv").exists()
    assert "service" in set(pd.read_csv("wear-plan.csv").action)
    assert len(follow("table.md")[1]["nights"]) == 80


@pytest.mark.slow
def test_the_first_hour_with_no_failures(follow):
    printed, _ = follow("alerts.md")
    changes, plan = pd.read_csv("table/date=2025-03-31/_changes.csv"), pd.read_csv("plan.csv")
    assert list(changes.unit) == list(plan.unit[plan.action == "check"]) == ["M2"]
    assert changes.reason.item().startswith("bearing runs ") and "normal behaviour: 1, or" in printed


@pytest.mark.slow
def test_from_a_folder_of_snapshots_to_a_report(follow):
    follow("waveforms.md")
    raised = pd.read_csv("today.csv").query("alert")
    assert list(raised.unit) == ["F2"] and f"`{raised.fault.item()}`" in text_of("waveforms.md")


def test_from_work_orders_to_intervals_a_plan_and_spares(follow):
    printed, _ = follow("lifetimes.md")
    assert "Failures come from wear" in printed and "make matters" in printed
    assert (pd.read_csv("plan.csv").action == "service").any() and len(pd.read_csv("demand.csv")) == 4


def test_the_python_examples(follow):
    _, names = follow("python.md")
    assert len(names["table"]) == 10 and names["table"].failure_probability.between(0, 1).all()
    assert len(names["path"]) == len(names["today"].readings)
    np.testing.assert_allclose(names["rows"].rul, names["table"].rul, rtol=1e-4)


def test_the_command_reference_has_every_command_and_flag_and_no_other():
    groups, commands = (
        [row.split("|")[1:-1] for row in table.splitlines()[2:]]
        for table in text_of("commands.md").split("\n\n")[-2:]
    )
    groups = {name.strip(): flags_in(text) for name, text in groups}
    groups["reading"] = flags_in(text_of("files.md").split("\n## ")[1])
    described = {
        re.search(r"\w+", name)[0]: flags_in(own).union(
            ["--json"], *map(groups.get, re.findall(r"\w+", named))
        )
        for name, named, own in commands
    }
    described["forecast"] |= flags_in(text_of("forecasting.md"))
    assert described == {name: flags_of(command) for name, command in COMMANDS.items()}


def test_the_python_reference_has_every_public_name_and_no_other():
    assert set(re.findall(r"`rulray\.(\w+)", text_of("python.md"))) == set(rulray.__all__)


def test_the_table_reference_has_every_column(model, today):
    columns = model.predict(today.readings).columns
    named = set(re.findall(r"`(\w+)`", text_of("table.md")))
    assert {name for name in columns if not name.startswith(("rul_b", "use_"))} <= named


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_gives_commands_only_the_flags_that_they_have(page):
    for name, rest in re.findall(
        r"(?:^|`)rulray ([a-z]+) ([^`\n]*)", page.read_text().replace("\\\n", ""), re.M
    ):
        assert flags_in(rest) <= flags_of(COMMANDS[name]) if name in COMMANDS else not flags_in(rest), (
            name + rest
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings], (
                file + anchor
            )
