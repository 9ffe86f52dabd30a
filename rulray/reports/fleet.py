"""The data of the fleet report."""

from __future__ import annotations

import datetime as dt
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rulray.decisions.survival_curves import SurvivalCurves
from rulray.decisions.track_record import AlarmRule
from rulray.fleet.clock import DAY, Night, time_values
from rulray.models.basis import BASES
from rulray.models.curve import LEVELS
from rulray.models.judge import are_rare, replacements
from rulray.models.model import TrainedModel
from rulray.reports.measures import Measures
from rulray.reports.page import packed, render, rounded, size_of, whole
from rulray.reports.units import SMALLEST, HistoryDetail
from rulray.scoring.scales import time_scale, typical_life
from rulray.scoring.usage import DATES, USE, Usage

LIST_BYTES, PAGE_BYTES = 8_000_000, 9_700_000  # with the scripts and the model, a page stays under 10 MB
USUAL_BYTES = 3_000_000  # of histories, unless the fleet is so large that they need more
BESIDE = " / "  # between a unit and its part
MOST_CHANGES = 500
SHORTEST_CALENDAR = 3 * DAY  # of a life; dates say nothing about shorter ones
CURVES = ["step", "train_rmse", "validation_rmse"]


@dataclass(frozen=True)
class FleetReport:
    name: str
    model: TrainedModel
    night: dt.date
    # The RUL table, most at risk first, with each row's `label`, `risk`, `attention`, `silent` and `wanted`, and
    # the plan's `action`, `urgent`, `service_in` and `service_date`.
    rows: pd.DataFrame
    alarm: AlarmRule

    @cached_property
    def measures(self) -> Measures:
        return Measures.of(self.model.clock, self.model.layout, typical_life(self.model))

    @cached_property
    def has_calendar(self) -> bool:
        clock = self.model.clock
        return clock.has_dates and self.model.gives_rul and self.model.cap * clock.unit >= SHORTEST_CALENDAR

    @cached_property
    def listed(self) -> tuple[pd.DataFrame, dict[str, Any], int]:
        """The rows that the page has room for, their data, and its size."""
        rows = self.rows
        while (size := size_of(units := self._units(rows))) > LIST_BYTES:
            kept = np.arange(len(rows)) < 0.99 * len(rows) * LIST_BYTES / size
            if (rows.wanted | kept).all():
                break
            rows = rows[rows.wanted | kept]
        return rows, units, size

    @cached_property
    def told(self) -> tuple[pd.DataFrame, HistoryDetail]:
        """The rows that get a history, and in what detail."""
        rows, _, size = self.listed
        room = PAGE_BYTES - size
        rows = rows[rows.wanted | (np.arange(len(rows)) < room // SMALLEST)]
        return rows, HistoryDetail.within(
            min(room, max(USUAL_BYTES, 1.15 * SMALLEST * len(rows))) / len(rows)
        )

    def page(
        self, histories: dict[str, dict[str, Any]], changes: tuple[dt.date, pd.DataFrame] | None, **facts: Any
    ) -> bytes:
        """The report as HTML. `changes` are those since an earlier night. `facts` join the page's data."""
        model, rows, told, factor = self.model, self.rows, self.told[0], self.measures.factor
        running, reach = rows[rows.stopped_by.isna()], time_scale(model)
        if model.gives_rul:
            reach = max(reach, min(model.cap, np.nan_to_num(running.rul.quantile(0.9))))
        spread = factor * running.rul.clip(upper=reach) if model.gives_rul else 100 * running.health
        counts, edges = np.histogram(spread.dropna(), 20, (0, factor * reach if model.gives_rul else 100))
        data = {
            "night": Night(self.night).day,
            "newest": whole([self._seen(rows).max()])[0],
            "measures": self.measures.shown,
            "parts": list(model.parts),
            "beside": BESIDE,
            "hasRul": model.gives_rul,
            "hasCalendar": self.has_calendar,
            "cap": factor * model.cap,
            "horizon": factor * self.alarm.horizon,
            "threshold": self.alarm.threshold,
            "counts": {
                "rows": len(rows),
                "units": rows.unit.nunique(),
                "attention": int(running.attention.sum()),
                "alerts": int(running.alert.sum()),
                "flagged": int((running.status != "ok").sum()),
                "stale": int(running.status.str.contains("stale").sum()),
                "stopped": len(rows) - len(running),
                "urgent": int(rows.urgent.eq(True).sum()),
                "noRoom": int((rows.action == "no_room").sum()),
                "service": int((rows.action == "service").sum()),
            },
            "sensors": [name[:200] for name in model.columns.sensors],
            "hasAlerts": bool(model.normal) and not model.columns.no_sensors,
            "levels": LEVELS.tolist(),
            "units": self.listed[1],
            "histories": {
                int(place): histories.get(label, {"events": []}) | outlook
                for place, label, outlook in zip(self._places(told), told.label, self._outlooks(told))
            },
            "changes": changes and self._changes(*changes),
            "spread": {"edges": edges.tolist(), "counts": counts.tolist()},
            "model": _model(model, factor),
            "bases": BASES,
            "catches": self._catches(running),
        }
        return render(
            "fleet.js",
            f"{self.name}: remaining life",
            data | facts,
            ["time.js", "list.js", "unit.js", "sheet.js"],
        )

    def _catches(self, running: pd.DataFrame) -> list[float] | None:
        """Where few fail: a number of replacements, and the failures that are expected among them and in all."""
        facts, risk = self.model.training, running.risk[~running.status.str.contains("stale")].dropna()
        if risk.empty or not are_rare(facts["failures"], facts["failures"] + facts["censored"]):
            return None
        count = replacements(len(risk))[0]
        return [count, *rounded([risk.nlargest(count).sum(), risk.sum()])]

    def _places(self, rows: pd.DataFrame) -> np.ndarray:
        """Each row's place in the list; -1 for one that is not there."""
        return np.asarray(pd.Index(self.listed[0].label).get_indexer(rows.label))

    def _seen(self, rows: pd.DataFrame) -> np.ndarray:
        return self.measures.ticks(time_values(pa.chunked_array([pa.array(rows.time)])).to_numpy())

    def _days(self, dates: pd.Series) -> np.ndarray:
        """The days from the night to each date."""
        return np.asarray((pd.to_datetime(dates) - pd.Timestamp(self.night)).dt.days, float)

    def _units(self, rows: pd.DataFrame) -> dict[str, Any]:
        """A list for each column. Texts that many rows share are stored once, as `states`."""
        model, factor = self.model, self.measures.factor
        texts = (
            rows.filter(["status", "detail", "stopped_by", "action", "mode", "rests_on"])
            .fillna("")
            .assign(
                urgent=rows.urgent.eq(True),
                detail=rows.detail.str[:300],
                alert=rows.alert,
                atLeast=rows.at_least,
                openEnded=rows.rul_high >= model.cap * (1 - 1e-6),
                attention=rows.attention,
                silent=rows.silent,
            )
        )
        units = {
            "name": rows.label.tolist(),
            "state": texts.groupby(list(texts), sort=False).ngroup().tolist(),
            "states": texts.drop_duplicates().to_dict("records"),
        }
        if rows["rank"].notna().any() or not model.gives_rul:
            units |= {"health": whole(100 * rows.health), "rank": whole(rows["rank"].astype(float))}
        if not model.gives_rul:
            return units
        units |= {key: packed(factor * rows[key].to_numpy(), 4) for key in ("rul", "rul_low", "rul_high")}
        if self.has_calendar:
            units |= {key: whole(self._days(rows[key])) for key in DATES}
        due = rows.action == "service"
        by_date = self.has_calendar and bool(rows.service_date[due].notna().all())
        times = self._days(rows.service_date[due]) if by_date else factor * rows.service_in[due]
        return units | {
            "risk": _thousandths(rows.risk),
            "service": [np.flatnonzero(due).tolist(), rounded(times, 5)],
            "serviceByDate": by_date,
        }

    def _outlooks(self, rows: pd.DataFrame) -> list[dict[str, Any]]:
        """What a history takes from the unit's own row: when it was seen, its usage, its risk and its curve."""
        seen, factor = self._seen(rows), self.measures.factor
        shown: dict[str, Any] = {
            "seen": whole(seen),
            "reason": rows.alert_reason.astype("str").str[:200].fillna(""),
        }
        if self.model.gives_rul:
            curves = SurvivalCurves.of(rows)
            ahead = curves.times[:, 1:-1]
            if "mode_probability" in rows:
                shown["modeChance"] = whole(1000 * rows.mode_probability)
            shown["last"] = whole(1000 * curves.chances[:, -1])
            if self.has_calendar:
                week, today = rows[list(USE)].to_numpy(float), seen * self.measures.tick // DAY
                half_step = np.full(len(rows), self.model.clock.units_per_step / 2)
                ahead = Usage(today, half_step, week).day_of(ahead) - Night(self.night).day
                shown |= {
                    "use": rounded(factor * week.sum(1)),
                    "ahead": [[0, 0, *whole(row)] for row in ahead],
                }
            else:
                shown["ahead"] = [packed(factor * row) for row in ahead]
        return [dict(zip(shown, values)) for values in zip(*shown.values())]

    def _changes(self, since: dt.date, changes: pd.DataFrame) -> dict[str, Any]:
        shown = changes[self._places(changes) >= 0].groupby("change", sort=False).head(MOST_CHANGES)
        risks = (_thousandths(shown[key]) for key in ("previous_risk", "risk"))
        return {
            "since": Night(since).day,
            "counts": changes.change.value_counts().to_dict(),
            "rows": list(zip(self._places(shown).tolist(), shown.change, *risks, shown.why.fillna(""))),
        }


def _thousandths(risks: pd.Series) -> list[int | None]:
    """Risks as whole thousandths.

    Rounded down, so that the page's own rounding gives the percent that the true risk has.
    """
    return whole(np.floor(1000 * risks.to_numpy(float)))


def _model(model: TrainedModel, factor: float) -> dict[str, Any]:
    facts, reach = model.training, factor * model.cap
    history = pd.DataFrame(facts["history"], columns=CURVES) * [1, factor, factor]
    held, verdict = factor * pd.DataFrame(facts["held_out"]), facts.get("verdict") or {}
    covered = (held.low <= held.truth + 1e-3) & (held.truth <= held.high + 1e-3)
    bands = covered.groupby((4 * held.truth / reach + 1e-6).astype(int)).mean()
    errors = {
        "this model": facts["validation_rmse"],
        "age alone": verdict.get("rmse_by_age"),
        "linear regression": facts.get("linear_rmse"),
    }
    return {
        "id": model.id,
        "rests_on": model.rests_on,
        "calibrated": model.gives_interval,
        "verdict": verdict.get("text"),
        "helps": verdict.get("sensors_help"),
        **{key: facts[key] for key in ("units", "failures", "censored")},
        "errors": {name: factor * error for name, error in errors.items() if error is not None},
        "history": {key: rounded(history[key], 4) for key in CURVES},
        "held": {key: rounded(held[key]) for key in ("truth", "rul")},
        "coverage": [
            [reach * band / 4, reach * (band + 1) / 4 if band < 4 else None, 100 * share]
            for band, share in bands.items()
        ],
    }
