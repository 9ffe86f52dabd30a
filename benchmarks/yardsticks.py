"""The real fleets, their split by unit, and what the model is measured against. Times are in steps."""

from typing import NamedTuple

import lightgbm
import numpy as np
import pandas as pd

from rulray.features.lifetimes import survival

HELD_OUT, FOLDS, ROUNDS = 0.3, 4, 150
SHARED = {"feature_fraction": 0.5, "max_bin": 63, "num_threads": 1, "verbose": -1}
FOR_LIFE = SHARED | {"learning_rate": 0.06, "num_leaves": 15, "min_data_in_leaf": 20}
FOR_RISK = SHARED | {"objective": "binary", "learning_rate": 0.03, "num_leaves": 7, "min_data_in_leaf": 200}
FOR_RISK |= {"lambda_l2": 50}
FOR_COUNTERS = SHARED | {"objective": "binary", "learning_rate": 0.04, "max_bin": 255, "max_delta_step": 1}
FOR_COUNTERS |= {"min_sum_hessian_in_leaf": 5, "lambda_l2": 50}


class RealFleet(NamedTuple):
    rows: pd.DataFrame  # with `age`, `failed`, and `left` until the failure or the last reading
    events: pd.DataFrame
    sensors: list


def load(folder):
    rows = pd.read_parquet(f"{folder}/readings.parquet").sort_values(["unit", "time"], ignore_index=True)
    events = pd.read_csv(f"{folder}/events.csv", dtype={"unit": str})
    events = events.astype({"time": rows.time.dtype if rows.time.dtype.kind == "M" else float})
    times, failure = rows.groupby("unit").time, rows.unit.map(events.set_index("unit").time)
    step = times.diff().median()
    left = (failure.fillna(times.transform("max")) - rows.time) / step
    labelled = rows.assign(
        age=(rows.time - times.transform("min")) / step, failed=failure.notna(), left=left.clip(0)
    )
    return RealFleet(labelled, events, [name for name in rows if name not in ("unit", "time")])


def split(rows, seed):
    units = np.random.default_rng(seed).permutation(sorted(set(rows.unit)))
    held = rows.unit.isin(units[: round(HELD_OUT * len(units))])
    return tuple(rows[part].reset_index(drop=True) for part in (~held, held))


def _features(rows, sensors, width):
    """Age, and for each sensor its value, rolling mean, distance from its early median, and two slopes."""
    values = rows.groupby("unit")[sensors]
    short, long = (values.rolling(size, min_periods=1).mean().droplevel(0) for size in (width, 5 * width))
    early = (
        values.head(2 * width)
        .groupby(rows.unit)
        .expanding()
        .median()
        .droplevel(0)
        .reindex(rows.index)
        .ffill()
    )
    slopes = [mean.groupby(rows.unit).diff(size) for mean, size in ((short, width), (long, 5 * width))]
    by_sensor = np.stack([rows[sensors], short, short - early, *slopes], -1)
    return np.column_stack([rows.age, by_sensor.reshape(len(rows), -1)]).astype(np.float32)


def boosted_life(train, test, sensors, cap=np.inf, library="LightGBM"):
    """The RUL, as the mean of four fits, and a 90% interval from the residuals of the units that each left out."""
    width = max(int(train.groupby("unit").size().median() / 50), 1)
    x, asked = _features(train, sensors, width), _features(test, sensors, width)
    y = train.left.clip(upper=cap).to_numpy()
    used = is_known(train, cap) & (train.index % max(len(train) // 20_000, 1) == 0)
    fold, answers, residuals = pd.factorize(train.unit)[0] % FOLDS, [], []
    for held in (fold == index for index in range(FOLDS)):
        if library == "LightGBM":
            trees = lightgbm.train(FOR_LIFE, lightgbm.Dataset(x[used & ~held], y[used & ~held]), ROUNDS)
        else:
            trees = _catboost("CatBoostRegressor").fit(x[used & ~held], y[used & ~held])
        answers.append(trees.predict(asked))
        if (used & held).any():
            residuals.append(y[used & held] - trees.predict(x[used & held]).clip(0, cap))
    life, margin = np.mean(answers, 0).clip(0, cap), np.quantile(np.abs(np.concatenate(residuals)), 0.9)
    return life, (life - margin).clip(0), (life + margin).clip(max=cap)


def _catboost(kind):
    """With its defaults."""
    import catboost

    return getattr(catboost, kind)(thread_count=1, verbose=0, allow_writing_files=False)


def is_known(rows, cap):
    """Whether each reading's life left is known, counted up to the cap."""
    return (rows.failed | (rows.left >= cap)).to_numpy()


def outcome(rows, horizon):
    """Whether the next `horizon` steps are known, and whether the unit failed in them."""
    soon = rows.left.to_numpy() <= horizon
    return rows.failed.to_numpy() | ~soon, rows.failed.to_numpy() & soon


def boosted_risk(train, test, sensors, horizon, library="LightGBM"):
    known, failed = outcome(train, horizon)
    x, asked = _features(train, sensors, 3)[known], _features(test, sensors, 3)
    if library == "LightGBM":
        return lightgbm.train(FOR_RISK, lightgbm.Dataset(x, failed[known]), ROUNDS).predict(asked)
    return _catboost("CatBoostClassifier").fit(x, failed[known]).predict_proba(asked)[:, 1]


def _counter_features(rows, sensors):
    """The meter and the make; each counter's value, its rise over 1, 4 and 16 readings, and how long it has rested."""
    position, row = rows.groupby("unit").cumcount().to_numpy(), np.arange(len(rows))
    columns = [rows.time, rows.make]
    for values in rows[sensors].to_numpy(np.float32).T:
        rises = [values - values[row - np.minimum(position, back)] for back in (1, 4, 16)]
        moved = np.maximum.accumulate(np.where((rises[0] != 0) & ~np.isnan(values), row, -1))
        columns += [values, *rises, np.where(moved > row - position, row - moved, 999)]
    return np.array(columns, np.float32).T


def boosted_risk_of_counters(train, test, sensors, horizon, library="LightGBM"):
    """From every reading before a failure, and a weighted sample of the rest that favours moving counters."""
    x = _counter_features(train, sensors)
    asked = _counter_features(test, sensors)
    known, failed = outcome(train, horizon)
    chance = np.where(failed, 1, np.where((x[:, 6::5] < 26).sum(1) > 1, 0.2, 0.04))
    taken = known & (np.random.default_rng(0).random(len(x)) < chance)
    if library == "LightGBM":
        data = lightgbm.Dataset(x[taken], failed[taken], weight=1 / chance[taken], categorical_feature=[1])
        return lightgbm.train(FOR_COUNTERS | {"num_leaves": 15 if len(x) < 1e6 else 31}, data, 200).predict(
            asked
        )
    x, asked = (pd.DataFrame(values).astype({1: int}) for values in (x[taken], asked))
    trees = _catboost("CatBoostClassifier").fit(
        x, failed[taken], cat_features=[1], sample_weight=1 / chance[taken]
    )
    return trees.predict_proba(asked)[:, 1]


def life_by_age(train, age, cap=np.inf):
    """The mean life left under the Kaplan-Meier curve, up to the cap or the longest life."""
    lives = train.groupby("unit").agg({"left": "max", "failed": "first"})
    times, alive = survival(lives.left.to_numpy(), lives.failed.to_numpy())
    ages, which = np.unique(age, return_inverse=True)
    reach = min(cap, times[-1])
    at = ages[:, None] + reach * np.append(0, np.arange(0.5, 200) / 200)
    lasts = np.append(1, alive)[np.searchsorted(times, at - 1e-9)]
    return (reach * lasts[:, 1:].mean(1) / np.maximum(lasts[:, 0], 1e-9))[which]


def skill(failed, risk):
    """The share by which the log loss lies under that of giving every reading the fleet's failure rate."""
    rate, chance = failed.mean(), np.clip(np.where(failed, risk, 1 - risk), 1e-6, 1 - 1e-6)
    return 1 - np.log(chance).mean() / (rate * np.log(rate) + (1 - rate) * np.log(1 - rate))
