from datetime import datetime

import pandas as pd
import pytest

from rulray.core.errors import RulrayError
from rulray.readers.events import events_from_frame, read_events, read_truth
from rulray.readers.facts import read_alarms, read_unit_facts
from rulray.readers.layout import Layout


def test_work_orders_need_not_share_the_column_names_of_the_logs(saved):
    file = saved(
        "Work orders\nPump;Date;Event;Remark\n007;13.03.2024;FAILURE;seal\n7;1.4.2024; Maintenance;\n"
    )
    assert read_events(file, Layout(unit="Line", time="Stamp", tag="t", value="v")).to_pydict() == {
        "unit": ["007", "7"],
        "time": [datetime(2024, 3, 13), datetime(2024, 4, 1)],
        "failed": [True, False],
        "retired": [False, False],
        "component": [None, None],
        "mode": [None, None],
    }


def test_work_orders_may_retire_a_unit_and_name_a_component_and_a_mode(saved):
    file = saved("unit,time,event,Component,Mode\nA,5,failure,seal,leak\nA,9,Retired,,\n")
    assert read_events(file, Layout()).drop_columns(["unit", "time"]).to_pylist() == [
        {"failed": True, "retired": False, "component": "seal", "mode": "leak"},
        {"failed": False, "retired": True, "component": None, "mode": None},
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("unit,time,event\nA,1,failure\nA,2,inspection\n", "row 3: 'inspection'"),
        ("unit,time,event\nA,1,\n", "row 2: event is missing"),
        ("unit,time,event\nA,,failure\nB,2,failure\n", "row 2: time is missing"),
        ("time,event\n1,failure\n", "needs the columns"),
        ("unit,time,part\nA,1,seal\n", "Add a column named event"),
        ("unit,time,failed\nA,1,1\nA,2,0\n", "--event-codes '0="),
        (
            "unit,Opened,Closed,type\nA,2024-01-01,2024-01-02,failure\nA,2024-02-01,2024-02-02,failure\n",
            "--event-columns time=",
        ),
    ],
)
def test_a_bad_work_order_is_named(saved, content, message):
    with pytest.raises(RulrayError, match=message):
        read_events(saved(content), Layout())


@pytest.mark.parametrize("header", ["", "RUL\n"])
def test_line_n_belongs_to_the_unit_numbered_n(saved, header):
    units = sorted(str(number) for number in range(1, 13))
    file = saved(header + "".join(f"{10 * number} \n" for number in range(1, 13)), "truth.txt")
    assert read_truth(file, units).tolist() == [10 * int(unit) for unit in units]


def test_a_truth_table_goes_by_name(saved):
    assert read_truth(saved("RUL;Unit\n1,5;7\n20;007\n3;X\n"), ["007", "7"]).tolist() == [20, 1.5]


@pytest.mark.parametrize(
    ("content", "units", "message"),
    [
        ("5\n6\n7\n", ["1", "2"], "3 values.*2 units"),
        ("5\n6\n", ["1", "P-2"], "P-2"),
        ("5\n6\n", ["1", "01"], "once each"),
        ("5\n-6\n", ["1", "2"], "row 2"),
        ("1,112\n2,98\n", ["1", "2"], "header"),
        ("unit,rul\n1,5\n", ["1", "2"], "no rul for the units 2"),
        ("unit,rul\n1,5\n1,6\n", ["1"], "second, different"),
    ],
)
def test_truth_that_does_not_fit_the_fleet_is_refused(saved, content, units, message):
    with pytest.raises(RulrayError, match=message):
        read_truth(saved(content), units)


def test_work_orders_may_come_in_a_frame():
    frame = pd.DataFrame({"unit": [7], "time": [30], "event": ["Failure"]})
    events = events_from_frame(frame, Layout()).select(["unit", "time", "failed"])
    assert events.to_pylist() == [{"unit": "7", "time": 30, "failed": True}]


@pytest.mark.parametrize(
    ("content", "mode"),
    [
        ("unit,time\nA,5\n", None),
        ("Asset,failure_time,remark\nA,5,x\n", None),
        ("unit,time,Failure\nA,5,seal\n", "seal"),
    ],
)
def test_a_plain_list_is_of_failures(saved, content, mode):
    (event,) = read_events(saved(content), Layout()).to_pylist()
    assert (event["unit"], event["time"], event["failed"], event["mode"]) == ("A", 5, True, mode)


def test_a_list_of_services_is_not_taken_for_failures(saved):
    file = saved("unit,time,comp\nA,5,seal\n", "maintenance.csv")
    with pytest.raises(RulrayError, match="no event column"):
        read_events(file, Layout())
    (event,) = read_events(file, Layout(event_codes="*=maintenance")).to_pylist()
    assert (event["failed"], event["component"]) == (False, "seal")


def test_work_orders_keep_their_own_columns_and_codes(saved):
    file = saved("No,Tag,Class,Raised,Done\n1,A,Brk,1,2\n2,A,LUBE,3,\n3,B,ovh,5,6\n4,B,Scrap,7,8\n")
    codes = "BRK=failure, OVH=maintenance, scrap=retired, *=ignore"
    events = read_events(file, Layout(event_columns="unit=Tag,time=done,event=Class", event_codes=codes))
    assert [tuple(event.values())[:4] for event in events.to_pylist()] == [
        ("A", 2, True, False),
        ("B", 6, False, False),
        ("B", 8, False, True),
    ]


def test_facts_about_units_are_numbers_or_categories(saved):
    rows = (
        "Fleet list\nMachine ID;Make;Load;Age at start;Built\n;;kW;h;\n007;Acme;7,5;0;13.03.2020\n8;?;;120;\n"
    )
    assert read_unit_facts(saved(rows + "8;?;;120;\nTotal;;7,5;120;\n"), Layout()).to_pydict() == {
        "unit": ["007", "8"],
        "Make": ["Acme", None],
        "Load": [7.5, None],
        "age_at_start": [0, 120],
        "Built": ["2020-03-13", None],
    }


def test_facts_come_in_the_type_that_a_model_learnt():
    frame = pd.DataFrame({"unit": [7], "MAKE": [300], "load": ["n/a"]})
    facts = read_unit_facts(frame, Layout(), ["Load"], ["make"])
    assert facts.to_pylist() == [{"unit": "7", "make": "300", "Load": None}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("unit,make\nA,x\nA,y\n", "different rows for the unit A"),
        ("unit,age_at_start\nA,-3\n", "row 2.*not an age"),
        ("make,load\nx,1\n", "no unit column"),
    ],
)
def test_bad_facts_are_named(saved, content, message):
    with pytest.raises(RulrayError, match=message):
        read_unit_facts(saved(content), Layout())


@pytest.mark.parametrize("code", ["code", "errorID", "AlarmRule No", "what"])
def test_alarms_have_a_unit_a_time_and_a_code(saved, code):
    file = saved(f"datetime,machineID,{code}\n2024-03-04 09:00,7,012\n")
    assert read_alarms(file, Layout()).to_pylist() == [
        {"unit": "7", "time": datetime(2024, 3, 4, 9), "code": "012"}
    ]
