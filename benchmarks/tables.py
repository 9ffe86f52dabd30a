"""The docs' accuracy tables and figure, from the rows that `benchmarks.accuracy` writes."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.turbofans import SETS, markdown, spread

ROOT = Path(__file__).parents[1]
ROWS, PAGES = ROOT / "benchmarks/accuracy.csv", (ROOT / "README.md", ROOT / "docs/benchmarks.md")
LIVES = {
    "mit_batteries": "MIT cells",
    "tju_batteries": "TJU cells",
    "filters": "Filters",
    "femto_bearings": "FEMTO bearings",
    "paderborn_bearings": "Paderborn bearings",
    "coatings": "Coatings",
}
MODELS = ("rulray", "LightGBM", "CatBoost")
DRAWS = 2000


def _of(rows, model, figure, fleets):
    """[splits, fleets]"""
    return (
        rows[rows.model == model].pivot(index="split", columns="fleet", values=figure).reindex(columns=fleets)
    )


def ratio(rows, figure, fleets, model="rulray", rival="LightGBM"):
    """The geometric mean over fleets of the ratio of their means, with a 90% interval from drawing splits anew."""
    logs, random = [], np.random.default_rng(0)
    for fleet in fleets:
        both = (
            pd.concat([_of(rows, each, figure, [fleet]) for each in (model, rival)], axis=1)
            .dropna()
            .to_numpy()
        )
        if len(both):
            drawn = both[
                np.vstack([np.arange(len(both)), random.integers(len(both), size=(DRAWS, len(both)))])
            ].mean(1)
            logs.append(np.log(drawn[:, 0] / drawn[:, 1]))
    if not logs:
        return ""
    ratios = np.exp(np.mean(logs, 0))
    low, high = np.quantile(ratios[1:], [0.05, 0.95])
    return f"{ratios[0]:.2f}" if high - low < 1e-9 else f"{ratios[0]:.2f} ({low:.2f} to {high:.2f})"


def _means(rows, fleet):
    return rows[rows.fleet == fleet].drop(columns="fleet").groupby("model").mean()


def _table(records, *index):
    return markdown(pd.DataFrame(records).set_index(list(index))) if records else ""


def _errors(rows):
    records = []
    for fleet in (
        rows.fleet[rows.fleet.isin(LIVES)]
        .drop_duplicates()
        .sort_values(key=lambda names: names.map(list(LIVES).index))
    ):
        means = _means(rows, fleet)
        errors = {
            model: f"{means.rmse.get(model, np.nan):,.{4 if means.rmse.max() >= 1000 else 3}g}"
            for model in (*MODELS, "age alone")
        }
        ratios = {f"over {peer}": ratio(rows, "rmse", [fleet], rival=peer) for peer in MODELS[1:]}
        records.append({"Fleet": LIVES[fleet], **errors, **ratios, "CPU s": f"{means.cpu['rulray']:.0f}"})
    four = {f"over {peer}": ratio(rows, "rmse", list(LIVES)[:4], rival=peer) for peer in MODELS[1:]}
    return _table(records and [*records, {"Fleet": "the first four", **four}], "Fleet")


def _intervals(rows):
    records = []
    for fleet in (name for name in LIVES if (rows.fleet == name).any()):
        means = _means(rows, fleet).reindex(MODELS[:2])
        covers = {
            f"{model} covers": f"{own.coverage:.0%} ({own.late_coverage:.0%})"
            for model, own in means.iterrows()
        }
        scores = {"score over LightGBM's": "interval_score", "the same, last tenth": "late_interval_score"}
        records.append(
            {
                "Fleet": LIVES[fleet],
                **covers,
                **{name: ratio(rows, key, [fleet]) for name, key in scores.items()},
            }
        )
    return _table(records, "Fleet")


def _backblaze(rows):
    return (
        rows[rows.fleet.str.startswith("backblaze") & rows.model.isin(MODELS)]
        .groupby(["units", "model"])
        .mean(numeric_only=True)
    )


def _risks(rows, weeks, prefix=""):
    records = []
    for units, own in _backblaze(rows).groupby("units") if "units" in rows else ():
        own = own.droplevel(0).reindex(MODELS)
        record = {"Drives trained on": f"{units:,.0f}", "Failures": f"{own.failures['rulray']:,.0f}"}
        for name, key in (("skill", "skill"), ("precision", "average_precision")):
            record |= {f"{name}: {model}": f"{own[f'{prefix}{key}_{weeks}'][model]:.3f}" for model in MODELS}
        records.append(
            record | {"risk over observed": f"{own[f'{prefix}over_observed_{weeks}']['rulray']:.2f}"}
        )
    return _table(records, "Drives trained on")


def _costs(rows):
    seconds = _backblaze(rows).cpu.unstack().reindex(columns=MODELS) if "units" in rows else pd.DataFrame()
    return _table(
        [
            {"Drives trained on": f"{units:,.0f}", **own.map("{:.0f}".format)}
            for units, own in seconds.iterrows()
        ],
        "Drives trained on",
    )


def _drives(rows):
    records, means = [], _means(rows, "drives")
    for days, model in ((days, model) for days in (7, 30) for model in MODELS if model in means.index):
        keys = {
            "AUC": "auc",
            "average precision": "average_precision",
            "skill": "skill",
            "risk over observed": "over_observed",
        }
        figures = {name: f"{means[f'{key}_{days}'][model]:.3f}" for name, key in keys.items()}
        records.append({"Days ahead": days, "Model": model, **figures})
    return _table(records, "Days ahead")


def _turbofans(rows):
    records = []
    for (fleet, model), own in rows[rows.fleet.isin(SETS) & ~rows.model.str.startswith("without")].groupby(
        ["fleet", "model"]
    ):
        record = {"Set": fleet, "Model": model, "RMSE": spread(own.rmse), "PHM08": spread(own.phm08, 0)}
        if own.coverage.notna().any():
            record |= {
                "covers": f"{own.coverage.mean():.0%}",
                "mid-life RMSE": f"{own.midlife_rmse.mean():.1f}",
            }
            record["mid-life covers"] = f"{own.midlife_coverage.mean():.0%}"
        records.append(record | {"CPU s": f"{own.cpu.mean():.0f}"})
    records.sort(
        key=lambda record: (record["Set"], record["Model"] not in MODELS, record["Model"] != "rulray")
    )
    return _table(records, "Set")


def _ablation(rows):
    """Each figure is one that is better the lower it is."""
    measured = {"RMSE, " + name: ("rmse", [fleet]) for fleet, name in LIVES.items()} | {
        "RMSE, C-MAPSS": ("rmse", SETS)
    }
    for fleet, name, horizon in (
        ("drives", "2015 drives, 7 days", 7),
        ("backblaze", "Backblaze, 4 weeks", 4),
    ):
        if f"skill_{horizon}" in rows:
            rows = rows.assign(**{f"loss_{horizon}": 1 - rows[f"skill_{horizon}"]})
            measured[f"log loss, {name}"] = (f"loss_{horizon}", [fleet])
    records = [
        {"Figure": name}
        | {model: ratio(rows, *what, model, "rulray") for model in ("without trees", "without pretrained")}
        for name, what in measured.items()
        if what[0] in rows
    ]
    return _table([record for record in records if record["without trees"]], "Figure")


def tables_of(rows):
    return {
        "backblaze 4": _risks(rows, 4),
        "backblaze 26": _risks(rows, 26),
        "backblaze 26 full": _risks(rows, 26, "full_"),
        "backblaze seconds": _costs(rows),
        "drives": _drives(rows),
        "errors": _errors(rows),
        "intervals": _intervals(rows),
        "turbofans": _turbofans(rows),
        "ablation": _ablation(rows),
    }


def with_tables(text, tables):
    """A table lies between `<!-- table: NAME -->` and `<!-- end -->`."""
    return re.sub(
        r"(<!-- table: (.*?) -->\n).*?(<!-- end -->)",
        lambda found: f"{found[1]}\n{tables[found[2]]}\n{found[3]}",
        text,
        flags=re.S,
    )


def update_docs():
    rows = pd.read_csv(ROWS)
    for page in PAGES:
        page.write_text(with_tables(page.read_text(), tables_of(rows)))
    figure = Figure((8, 3.2), layout="constrained")
    for axes, weeks in zip(figure.subplots(1, 2), (4, 26)):
        skill = _backblaze(rows)[f"skill_{weeks}"].unstack().reindex(columns=MODELS)
        axes.plot(skill, marker="o", label=skill.columns)
        axes.set(xscale="log", xlabel="drives trained on", ylabel="skill", title=f"{weeks} weeks ahead")
        axes.set_xticks(skill.index, [f"{units:,.0f}" for units in skill.index])
        axes.minorticks_off()
    axes.legend()
    figure.savefig(ROOT / "docs/backblaze.svg", metadata={"Date": None})
