import re
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from disks import disks
from nights import night, orders
from playwright.sync_api import expect, sync_playwright

import rulray
from benchmarks.components import machines
from examples import bearing_snapshots, work_orders
from pumps import IMPORT, changed, save
from rulray.cli import main
from rulray.engine.cluster import off_ray
from rulray.fleet.clock import DAY, Clock
from rulray.fleet.simulator import simulate
from rulray.reports import fleet as fleet_report
from rulray.reports.search import search_page
from rulray.training.trials import Trial, trial_table

pytestmark = pytest.mark.slow

MARKUP = '</script><img src=x onerror="window.ran=1">'
END = "2026-06-30"  # a Tuesday
PHONE = {"width": 360, "height": 700}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not path:
        pytest.skip("put chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path, args=[*QUIET, "--host-resolver-rules=MAP * ~NOTFOUND"]
        )


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a file. The test fails on any console error or request, or if the page is wider than a phone."""
    page, faults = browser.new_page(), []
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))
    page.set_default_timeout(20_000)

    def open_page(name, address=""):
        page.goto((tmp_path / name).as_uri() + address)
        page.locator("svg text").first.wait_for(state="attached")
        assert not re.search(
            r"NaN|null|undefined|Infinity|Invalid|\[object", page.locator("main").inner_text()
        )
        return page

    yield open_page
    page.set_viewport_size(PHONE)
    page.wait_for_function("() => document.documentElement.scrollWidth <= 360", timeout=5000)
    assert not faults and page.evaluate("window.ran") is None
    page.close()


def names(page, table="units"):
    return page.locator(f"#{table} tbody td:first-child").all_inner_texts()


def focused(page):
    return page.evaluate("document.activeElement.innerText").split()[0]


def written(date):
    """A pattern, since browsers write both Sep and Sept."""
    return rf"{date.day} {date:%b}t? {date.year}"


def on_working_days(frame):
    before = frame.groupby("unit").time.transform("max") - frame.time
    return frame.assign(time=pd.to_datetime(np.busday_offset(END, -before)) + pd.Timedelta(hours=6))


@pytest.fixture(scope="module")
def plant(model, tmp_path_factory):
    """The report of pumps that run on working days, with the table, the plan and the log behind it.

    P-001 is in its second life and P-002 failed this morning. The sensor of P-003 that was showing its wear has
    died, as has the pressure of P-004 just long enough ago to be news. P-005 is retired.
    """
    folder, fleet = tmp_path_factory.mktemp("plant"), simulate(30, seed=2, life=60, running=True)
    worn = simulate(3, seed=7, life=60)
    earlier = worn.readings.query("unit == 'P-001'").assign(time=lambda rows: rows.time - rows.time.max())
    log = pd.concat(
        [earlier, fleet.readings.query("unit != 'P-003'"), worn.readings.query("unit == 'P-003'")]
    )
    log = on_working_days(log.replace("P-007", MARKUP).reset_index(drop=True))
    dead = worn.truth.sensor[2]
    log.loc[(log.unit == "P-003") & (log.time > "2026-06-12"), dead] = np.nan
    log.loc[(log.unit == "P-004") & (log.time > "2026-06-17"), "pressure"] = np.nan
    failed, today = log.time[len(earlier) - 1] + pd.Timedelta(hours=3), pd.Timestamp(f"{END} 09:00")
    events = pd.DataFrame(
        {
            "unit": ["P-001", "P-002", "P-005"],
            "time": [failed, today, today],
            "event": ["failure"] * 2 + ["retired"],
        }
    )
    changed(model, Clock("local", DAY, DAY, idle_after=2.5)).save(folder / "model")
    save(log, folder / "log.parquet")
    save(events, folder / "events.parquet")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        given = f"--events events.parquet --date {END}"
        for line in (
            f"score model log.parquet table {given} --explain",
            "plan table plan.csv --period 4 --capacity 2",
            f"report model log.parquet report.html {given} --plan plan.csv",
        ):
            assert main.run(line.split()) == 0
    table, plan = pd.read_parquet(folder / "table").set_index("unit"), pd.read_csv(folder / "plan.csv")
    return SimpleNamespace(
        page=folder / "report.html", table=table, plan=plan, log=log, dead=dead, failed=failed
    )


def test_the_report_gives_the_tables_dates_and_says_what_they_count(plant, visit):
    page, table = visit(plant.page), plant.table
    risks = [float(re.sub(r"[^\d.]", "", cell)) for cell in page.locator("#units td.risk").all_inner_texts()]
    urgent = plant.plan.urgent.sum()
    assert (
        risks[urgent:] == sorted(risks[urgent:], reverse=True)
        and table.rul[names(page)].median() < table.rul.median()
    )
    expect(page.locator(".lead").first).to_contain_text("30 Jun 2026. Life left counts only days of running")
    unit = table.query("status == 'ok' and onset.notna() and failure_date_high.notna() and rul > 2").index[0]
    row, said = table.loc[unit], visit(plant.page, f"#unit={unit}").locator("#detail")
    for words in (
        rf"around {row.failure_date:%a},? {written(row.failure_date)}, as likely before as after",
        f"On average it has {row.rul:.0f} days of running",
        "This rests on sensors that foretold",
        f"between {written(row.failure_date_low)} and {written(row.failure_date_high)}",
        f"stray from its normal behaviour at about {written(row.onset)}",
        "5 days a week",
        "The chance that it is still running",
    ):
        expect(said).to_contain_text(re.compile(words))
    expect(page.locator("main")).to_contain_text("from age alone")


def test_the_report_tells_of_failures_past_and_present(plant, visit):
    said = visit(plant.page, "#unit=P-001").locator("#detail")
    expect(said).to_contain_text(re.compile(f"This life began after a failure on {written(plant.failed)}"))
    expect(said.locator("svg text.mark", has_text="failure")).to_have_count(1)
    said.get_by_text("Show only the latest life").click()
    expect(said.get_by_text("Show earlier lives too")).to_be_visible()
    for unit, words in (("P-002", "Failed"), ("P-005", "Was retired")):
        said = visit(plant.page, f"#unit={unit}").locator("#detail")
        expect(said).to_contain_text(f"{words} on 30 Jun 2026, and has not run since")
        expect(said).not_to_contain_text(re.compile("Expected|current life"))
    changes = said.page.locator("#changes")
    for words in ("29 Jun 2026", "P-002: failed", "P-004: dead sensor (pressure)"):
        expect(changes).to_contain_text(words)
    expect(changes).not_to_contain_text("P-003: dead")


def test_a_dead_sensor_is_a_gap_and_is_never_blamed(plant, visit):
    row, page = plant.table.loc["P-003"], visit(plant.page, "#unit=P-003")
    assert row.status == "dead_sensor" and row.top_sensors and plant.dead not in row.top_sensors
    expect(page.locator("#detail")).to_contain_text(f"No readings are coming from {plant.dead}.")
    sensor = page.locator(".sensor", has=page.get_by_role("heading", name=plant.dead))
    expect(sensor.locator("p")).to_have_text("No usable reading since 11 Jun 2026.")
    sensor = sensor.locator(".chart").first
    width, chart = sensor.locator("svg").bounding_box()["width"], sensor.locator("svg")
    line = sensor.locator("polyline").last.get_attribute("points").split()
    assert float(line[-1].split(",")[0]) < 0.9 * width
    chart.hover(position={"x": width - 2, "y": 40})
    expect(sensor.locator(".tip")).to_have_text("30 Jun 2026: no usable reading")
    chart.hover(position={"x": 2, "y": 40})
    first = plant.log.query("unit == 'P-003'").iloc[0]
    shown = re.match(
        rf"{written(first.time)}: ([\d.]+), expected [\d.]+$", sensor.locator(".tip").inner_text()
    )
    assert float(shown[1]) == pytest.approx(first[plant.dead], abs=0.01)


def test_no_sensor_is_blamed_where_no_wear_shows(plant, visit):
    unit = plant.table.query("status == 'ok' and onset.isna()").index[0]
    said = visit(plant.page, f"#unit={unit}").locator("#detail")
    expect(said).to_contain_text("Its sensors read as expected.")
    expect(said).not_to_contain_text("off the life")


def test_an_alert_is_told_listed_and_drawn_against_what_was_expected(plant, visit):
    raised = plant.table[plant.table.alert]
    page = visit(plant.page, f"#only=alerts&unit={raised.index[0]}")
    assert set(names(page)) == set(raised.index) and 0 < len(raised) < 15
    expect(page.locator("#detail")).to_contain_text(f"Alert: {raised.alert_reason.iloc[0]}.")
    sensor = raised.alert_sensors.iloc[0].split(", ")[0]
    expect(
        page.get_by_role("img", name=sensor, exact=True).locator("polyline[stroke*=good]").first
    ).to_be_visible()
    expect(page.get_by_role("img", name=f"{sensor} less what is expected")).to_be_visible()


def test_a_bearings_fault_is_named_and_its_spectrum_drawn(run, visit):
    bearing_snapshots.write("fans")
    run("import fans/snapshots fleet --waveform x --sample-rate 12800 --units fans/units.csv")
    run("train fleet model"), run("report model fleet report.html")
    page = visit("report.html", "#unit=F2")
    expect(page.locator("#detail")).to_contain_text("Alert: outer race, 105 Hz: ")
    chart = page.get_by_role("img", name="Envelope spectrum")
    expect(chart).to_contain_text("outer race")
    early, late = (
        np.array(re.findall(r"[\d.]+", line.get_attribute("points")), float).reshape(-1, 2)
        for line in chart.locator("polyline").all()
    )
    peak = late[late[:, 1].argmin()]  # a page's y runs downwards
    assert 640 * (peak[0] - late[0, 0]) / np.ptp(late[:, 0]) == pytest.approx(105, abs=6)
    assert peak[1] < early[:, 1].min() - 30


def test_the_pages_of_a_plant_with_no_sensors(run, visit):
    orders, units = work_orders.plant()
    units = units.replace("B", MARKUP)
    found = rulray.lifetimes(orders, units=units, page="lifetimes.html")
    page = visit("lifetimes.html")
    expect(page.locator("main")).to_contain_text(found["facts"]["make"]["text"])
    expect(page.get_by_role("img", name="Probability plot")).to_contain_text("10%")
    expect(page.get_by_role("img", name="Cost against interval")).to_contain_text("cheapest")
    rulray.import_fleet(orders, "fleet", units=units, no_sensors=True, date=work_orders.END)
    rulray.report(rulray.train("fleet"), "fleet", "report.html", date=work_orders.END)
    page = visit("report.html")
    expect(page.locator("#demand tbody tr")).to_have_count(6)
    expect(page.locator("#detail")).not_to_contain_text("Its sensors")


def test_the_calendar_is_the_plan(plant, visit):
    page, due = visit(plant.page), plant.plan.query("action == 'service'")
    days = [cell.split("\n") for cell in page.locator("#plan .busy").all_inner_texts()]
    expected = [(pd.Timestamp(date), set(rows.unit)) for date, rows in due.groupby("service_date")]
    assert len(expected) > 2
    assert [(int(day[0].split()[1]), set(day[1:])) for day in days] == [(at.day, on) for at, on in expected]
    page.locator("#plan a").last.click()
    expect(page.locator("#detail h2")).to_have_text(days[-1][-1])
    page.locator("#plan").get_by_role("link", name="due").click()
    assert set(names(page)) == set(plant.plan.query("action == 'no_room'").unit)


def test_a_reload_keeps_the_selection_search_and_sort_and_back_undoes_a_choice(plant, visit):
    page = visit(plant.page)
    page.get_by_role("button", name="Unit").click()
    assert names(page)[1:4] == ["P-001", "P-002", "P-003"]
    page.get_by_role("button", name="Unit").click()
    page.get_by_role("searchbox").fill("p-01")
    for unit in ("P-012", "P-015"):
        page.locator("#units").get_by_role("link", name=unit).click()
    page.reload()
    assert names(page) == [f"P-0{n}" for n in range(19, 9, -1)]
    expect(page.get_by_role("searchbox")).to_have_value("p-01")
    expect(page.locator(".list h3")).to_have_text("Units, by name, backwards")
    expect(page.locator("#detail h2")).to_have_text("P-015")
    page.go_back()
    expect(page.locator("#detail h2")).to_have_text("P-012")
    page.get_by_role("searchbox").fill("onerror")
    address = page.locator("#units a").get_attribute("href")
    expect(visit(plant.page, address).locator("#detail h2")).to_have_text(MARKUP)
    expect(visit(plant.page, "#unit=gone&sort=x&page=99&only=y").locator("#detail")).to_contain_text(
        "no unit gone"
    )


def test_the_rows_not_to_trust_are_found_by_their_tile_and_by_the_sensor(plant, visit):
    page = visit(plant.page)
    page.get_by_role("link", name="not to trust").click()
    assert set(names(page)) == set(plant.table.query("status != 'ok' and stopped_by.isna()").index)
    page.get_by_role("searchbox").fill("pressure")
    assert "P-004" in names(page)


def test_the_keyboard_works_the_list(plant, visit):
    page = visit(plant.page)
    first, title = names(page), page.locator("#detail h2")
    page.get_by_role("searchbox").press("ArrowDown")
    page.keyboard.press("ArrowDown")
    assert focused(page) == first[1] == title.inner_text()
    page.keyboard.press("PageDown")
    assert focused(page) == names(page)[1] and not set(names(page)) & set(first)
    page.get_by_role("button", name="Previous").press("Enter")
    assert names(page) == first and focused(page) == "Previous"
    page.locator("#units tbody tr").nth(4).press("Space")
    expect(title).to_have_text(first[4])
    page.get_by_role("searchbox").fill("p-021")
    page.keyboard.press("Enter")
    expect(title).to_have_text("P-021")


def test_enter_moves_into_the_panel_where_the_keys_work(plant, visit):
    page = visit(plant.page)
    row, panel = page.locator("#units tbody tr").nth(1), page.locator("#detail")
    row.press("Enter")
    expect(panel).to_be_focused()
    page.keyboard.press("PageDown")
    page.wait_for_function("() => document.querySelector('#detail').scrollTop > 0")
    page.keyboard.press("Escape")
    expect(row).to_be_focused()
    row.press("Enter"), page.keyboard.press("Tab")
    expect(panel).not_to_be_focused()


def test_the_panel_follows_the_search_which_finds_the_plans_words(plant, visit):
    page, plan = visit(plant.page, "#unit=P-002"), plant.plan
    page.get_by_role("searchbox").fill("no room")
    assert set(names(page)) == set(plan.unit[plan.action == "no_room"])
    expect(page.locator("#detail h2")).to_have_text(names(page)[0])
    expect(page.locator("#plan .loud").first).to_contain_text(f"{names(page)[0]} has no room, at a risk of")


def test_the_sheet_has_all_that_needs_action_in_black_whatever_is_open(plant, visit):
    page, plan = visit(plant.page, "#unit=P-010&q=p-01"), plant.plan
    page.emulate_media(media="print", color_scheme="dark")
    assert 1 <= len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) <= 2
    printed = page.locator("body").inner_text()
    for words in (
        *plan.unit[plan.action.isin(["service", "no_room", "check"])],
        "30 Jun 2026",
        "What changed",
        "dead sensor",
    ):
        assert words in printed
    assert "Its sensors" not in printed
    expect(page.locator("#sheet p").first).to_have_css("color", "rgb(0, 0, 0)")
    page.emulate_media(media="screen")


def test_a_phone_shows_whole_rows_and_a_way_back_and_a_double_click_opens_one_unit(plant, visit):
    page = visit(plant.page)
    page.locator("#plan a").last.dblclick()
    expect(page.locator("#detail h2")).to_have_text(page.locator("#plan a").last.inner_text())
    page.set_viewport_size(PHONE)
    page = visit(plant.page, "#only=flagged")
    row = page.locator("#units tbody tr", has_text="P-004")
    status = row.get_by_text("dead sensor (pressure)").bounding_box()
    assert row.bounding_box()["height"] >= 44 and status["x"] + status["width"] < 360
    row.dblclick()
    expect(page.locator("#detail h2")).to_have_text("P-004")
    expect(page.locator("#detail h2")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.get_by_role("link", name="Back to the list").click()
    expect(row).to_be_in_viewport()
    expect(row).to_be_focused()


def test_a_report_compares_with_the_tables_last_night_and_refuses_what_is_not_there(run, with_model, visit):
    frame = simulate(3, life=60).readings
    save(frame[frame.time < 15], "log.parquet")
    run("score model log.parquet table --date 2026-06-20")
    save(frame[(frame.time < 16) | (frame.unit == "P-002")], "log.parquet")
    run(f"report model log.parquet report.html --table table --date {END}")
    page = visit("report.html")
    expect(page.locator("#changes")).to_contain_text(re.compile(r"20 Jun 2026.*need of attention: 1P-002"))
    expect(page.locator("#detail")).to_contain_text("Its latest data is from cycle")
    assert "no unit P-9" in run.error("report model log.parquet report.html --history P-9")
    assert "is not a plan" in run.error("report model log.parquet report.html --plan log.parquet")


def test_life_is_not_counted_in_steps(run, model, today, visit):
    save(today.readings.assign(time=today.readings.time * 2000), "log.parquet")
    scaled = changed(model, Clock("number", 2000, 2000)).save("model")
    run("report model log.parquet report.html")
    page = visit("report.html")
    unit = names(page)[3]
    left = 2000 * scaled.predict(pd.read_parquet("log.parquet")).set_index("unit").rul[unit]
    shown = re.search(
        r"after about ([\d,]+) time units", visit("report.html", f"#unit={unit}").inner_text("#detail")
    )
    assert int(shown[1].replace(",", "")) == pytest.approx(left, abs=10)


def test_the_histories_of_5000_units_fit_and_a_larger_fleet_has_any_on_request(
    run, with_model, monkeypatch, visit
):
    """At a hundredth of the size: 50 units, and then 400, in a hundredth of the room."""
    for name in ("LIST_BYTES", "PAGE_BYTES", "USUAL_BYTES"):
        monkeypatch.setattr(fleet_report, name, getattr(fleet_report, name) // 100)
    sizes = {}
    for count, flags in ((1, ""), (50, ""), (400, "--history P-new")):
        frame = simulate(
            count, seed=3, life=60, running=count < 50, prefix="site-north/line-4/pump-"
        ).readings
        save(pd.concat([frame, frame[:9].assign(unit="P-new")][: 1 + bool(flags)]), "log.parquet")
        sizes[count] = run(f"report model log.parquet {count}.html {flags}")["bytes"]
    assert max(sizes.values()) - sizes[1] < 97_000
    assert visit("50.html").evaluate("Object.values(DATA.histories).filter((one) => one.steps).length") == 50
    page = visit("400.html", "#sort=-risk")
    page.locator("#units tbody tr").nth(1).click()
    expect(page.locator("#detail")).to_contain_text("--history")
    expect(visit("400.html", "#unit=P-new").locator("#detail .sensor").first).to_be_visible()


def test_inspection_says_what_is_wrong_by_unit_and_sensor(run, visit):
    frame = on_working_days(simulate(12, life=60).readings)
    frame["Duty"] = pd.cut(frame.pop("speed"), 3, labels=["low", "normal", "high"])
    frame["flow"] = frame.flow.mask(frame.index % 4 == 0)
    frame.loc[(frame.unit == "P-004") & (frame.time > "2026-05-21"), "pressure"] = np.nan
    frame.loc[(frame.unit == "P-006") & (frame.time > "2026-06-01"), "vibration"] = 2.5
    frame.loc[frame.query("unit == 'P-002'").index[[3, 20, 30]], ["seal_leak", "supply_voltage"]] = 9999
    save(frame.drop(columns="load").rename(columns={"current": MARKUP}), "log.csv")
    run("import log.csv fleet --settings Duty --run-to-failure")
    run("inspect fleet page.html")
    page = visit("page.html")
    for words in (
        "P-004: pressure is dead: it has had no value from 21 May 2026 on",
        "P-006: vibration is stuck: it has read 2.5 from 1 Jun 2026 on",
        "6 readings of 9999, in seal_leak, supply_voltage",
        "supply_voltage is flat",
    ):
        expect(page.locator("#wrong")).to_contain_text(words)
    expect(page.locator("#enough")).to_contain_text("Yes, though more would help. The fleet has 12 failures")
    expect(page.locator("#sensors")).to_contain_text("flow25%none")
    assert set(page.locator(".bars span:nth-child(3n + 1)").all_inner_texts()) == {
        f"Duty {level}" for level in ("low", "normal", "high")
    }
    expect(page.get_by_role("heading", name=MARKUP)).to_be_visible()
    assert names(page)[:3] == ["P-004", "P-006", "P-002"]
    page.locator("#sensors").get_by_role("link", name="seal_leak").click()
    page.get_by_role("searchbox").press("Enter")
    page.reload()
    assert names(page) == ["P-002"]
    expect(page.locator("#detail")).to_contain_text("seal_leak had 3 readings of 9999")


def test_inspection_of_a_sound_fleet_with_no_failures(run, visit):
    save(simulate(5, life=60).readings.drop(columns="supply_voltage"), "log.parquet")
    run("import log.parquet fleet")
    run("inspect fleet page.html")
    page = visit("page.html")
    expect(page.locator("#wrong")).to_contain_text("No dead, stuck or flat sensor")
    expect(page.locator("#enough")).to_contain_text("Only for a ranking")


def test_the_search_page_shows_every_trial_and_finds_the_setting_that_matters(tmp_path, visit):
    params = [
        {"dropout": n / 40, "kernel_size": 2 + n % 3, "model": ["mlp", "dcnn"][n % 2]} for n in range(12)
    ]
    trials = [
        Trial(n, p, *(("finished", *[[9 + n] * 3] * 2) if n < 4 else ("stopped", [9 + n], [9 + n])), 1, n)
        for n, p in enumerate(params)
    ]
    trials.append(Trial(12, params[1], "failed", [], [], 0, 0, MARKUP))
    (tmp_path / "search.html").write_bytes(
        search_page(trial_table(trials), trials[0], "The verdict.", "cycles")
    )
    page = visit("search.html")
    expect(page.locator(".card", has_text="Which settings mattered").locator("span").first).to_have_text(
        "dropout"
    )
    assert names(page, "trials") == list(map(str, range(13)))
    rows = page.locator("#trials tbody tr")
    assert rows.first.locator("td").all_inner_texts()[1:] == [
        "finished, the winner, the defaults",
        "9",
        "mlp",
        "2",
        "0",
    ]
    expect(rows.nth(5)).to_contain_text("stopped at 5%")
    for title in ("Progress", "dropout", "model"):
        chart = page.locator(".card", has=page.get_by_role("heading", name=title, exact=True))
        expect(chart.locator("circle[opacity='0.6']")).to_have_count(12)
    rows.first.press("End")
    page.reload()
    expect(page.locator("#detail").get_by_text(MARKUP)).to_be_visible()


def test_report_of_a_model_with_no_failure_ranks_by_health(run, visit, today):
    save(today.readings, "today.csv")
    run("import today.csv fleet --settings speed,load")
    run("train fleet model")
    run("report model fleet report.html")
    page = visit("report.html")
    left = today.truth.set_index("unit").rul
    assert left[names(page)[:3]].max() < left.median()
    assert not re.search(r"NaN|null|undefined|Life left over", page.locator("main").inner_text())


def test_report_of_a_model_with_one_failure_says_what_it_rests_on(run, visit, today):
    save(simulate(1, life=60).readings, "log.csv")
    save(today.readings, "today.csv")
    run(f"import log.csv fleet {IMPORT}")
    run("train fleet model")
    run("report model today.csv report.html")
    text = visit("report.html").locator("main").inner_text()
    assert "pretrained on simulated fleets" in text and not re.search("NaN|null|undefined", text)


def test_where_few_fail_the_report_leads_with_an_urgent_check_and_what_replacements_catch(run, visit):
    with off_ray():
        rulray.train(*disks(320, 0), steps=200).save("model")
    readings = disks(80, 1)[0]
    save(
        readings.assign(errors=readings.errors.mask((readings.unit == "D8") & (readings.time > 84))),
        "log.parquet",
    )
    run("report model log.parquet page.html")
    page = visit("page.html")
    assert names(page)[0] == "D8" and "typical error, against" not in page.locator("main").inner_text()
    for words in ("check now", "Check 1 first", "would be caught by replacing the 1 riskiest"):
        expect(page.locator("main")).to_contain_text(words)


def test_the_backtest_page_looks_up_what_was_said_before_each_failure(run, visit):
    names = [MARKUP, *(f"P-{n}" for n in range(19))]
    for day in range(0, 40, 5):
        night(day, unit=names, risk=[0.8 * (n % 2 == 0 and 0 < 2 * n + 2 - day <= 10) for n in range(20)])
    save(orders(*((name, 2 * n + 2, "failure") for n, name in enumerate(names))), "events.csv")
    run("audit table --events events.csv --page audit.html")
    page = visit("audit.html")
    expect(page.locator(".tiles")).to_contain_text("10 of 20")
    expect(page.locator("#detail h2")).to_have_text(MARKUP)
    page.get_by_role("searchbox").fill("missed")
    expect(page.locator("#failures tbody tr")).to_have_count(10)
    page.get_by_role("searchbox").fill("p-11")
    page.locator("#failures tbody tr").click()
    expect(page.locator("#detail")).to_contain_text("Failed at 2025-01-27: caught 6 days ahead")
    assert page.locator("#detail tbody tr").first.locator("td").all_inner_texts()[:3] == [
        "2025-01-26",
        "1",
        "80%",
    ]
    page.reload()
    expect(page.locator("#detail h2")).to_have_text("P-11")


def test_each_part_has_its_own_row_and_history(run, visit):
    readings, events, _ = machines(6, 100, 0, 0.25)
    save(readings, "log.parquet")
    events.loc[events.component == "impeller", ["event", "mode"]] = "maintenance", None
    save(events, "events.parquet")
    run("import log.parquet fleet --events events.parquet")
    with off_ray():
        rulray.train("fleet", steps=20, members=1, output="model")
    run("report model fleet report.html")
    unit = readings.unit[0]
    page = visit("report.html", f"#unit={unit}&q={unit}")
    assert set(names(page)) == {f"{unit} / {part}" for part in ("bearing", "seal", "impeller")}
    expect(page.locator("#detail h2")).to_have_text(names(page)[0])
    page = visit("report.html", f"#unit={unit} / impeller")
    expect(page.locator("#detail")).to_contain_text("Its health is")
    page.locator("#detail").get_by_role("link", name="bearing").click()
    last = events.query("unit == @unit and component == 'bearing'").time.max()
    expect(page.locator("#detail")).to_contain_text(f"at cycle {last:g}")
    run("inspect fleet data.html")
    said = visit("data.html", f"#unit={unit}").locator("#detail")
    expect(said).to_contain_text(f"{(readings.unit == unit).sum()} readings")
