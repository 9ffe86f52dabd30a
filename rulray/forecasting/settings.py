"""What to forecast with. None leaves a choice to the data."""

from __future__ import annotations

from dataclasses import dataclass, replace

from rulray.core.errors import RulrayError

CLASSICAL = ("naive", "seasonal-naive", "moving-average", "exponential", "arima")
NETWORKS = ("mlp", "lstm")
METHODS = ("smoothers", *CLASSICAL, "wear", *NETWORKS, "chronos")
MAX_HORIZON = 10_000
CHOICES = {
    "method": ("auto", *METHODS),
    "trend": ("none", "additive", "damped"),
    "seasonal": ("none", "additive", "multiplicative"),
    "strategy": ("recursive", "direct", "one-step"),
}
RANGES = {
    "horizon": (1, MAX_HORIZON),
    "season": (1, 100_000),
    "window": (1, 100_000),
    "alpha": (0.001, 1),
    "beta": (0, 1),
    "gamma": (0, 1),
    "hidden": (1, 1024),
    "lags": (1, 1000),
    "epochs": (0, 100_000),
    "seed": (0, 2**32 - 1),
}
# A flag that the method would ignore is refused, so that nobody believes it had an effect.
USED_BY = {
    **dict.fromkeys(["window"], ("moving-average",)),
    **dict.fromkeys(["alpha", "beta", "gamma", "trend", "seasonal"], ("exponential",)),
    **dict.fromkeys(["order", "seasonal_order"], ("arima",)),
    **dict.fromkeys(["log"], ("exponential", "arima", *NETWORKS)),
    **dict.fromkeys(["difference", "hidden", "lags", "strategy", "epochs"], NETWORKS),
    "model": ("chronos",),
}


@dataclass(frozen=True)
class ForecastSettings:
    """How to forecast. Lengths are in steps of the series."""

    horizon: int
    method: str = "auto"
    among: tuple[str, ...] = ()  # methods for `auto` to try, in place of its smoothers
    season: int | None = None  # 1 is no season
    calendar: tuple[int, ...] = ()  # the steps in a day, a week and a year, unless the season was given
    year: tuple[float, float] | None = None  # the share of its year at which the history ends, and a step's
    log: bool | None = None
    seed: int = 0
    despike: bool = False

    window: int | None = None

    alpha: float | None = None
    beta: float | None = None
    gamma: float | None = None
    trend: str | None = None
    seasonal: str | None = None

    order: tuple[int, ...] | None = None  # p, d, q
    seasonal_order: tuple[int, ...] | None = None  # P, D, Q
    constant: bool | None = None  # a mean, or after one difference a drift

    difference: bool | None = None
    hidden: int | None = None
    lags: int | None = None
    strategy: str | None = None
    epochs: int | None = None

    model: str | None = None
    device: str = "cpu"

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise RulrayError(f"{_flag(name)} cannot be {value}. Choose from {', '.join(choices)}.")
        for name, (low, high) in RANGES.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise RulrayError(f"{_flag(name)} cannot be {value}. Give a number from {low} to {high:,}.")
        if not set(self.among) <= set(METHODS):
            raise RulrayError(f"--among takes some of {','.join(METHODS)}.")
        for name, most in (("order", (24, 2, 24)), ("seasonal_order", (3, 1, 3))):
            order = getattr(self, name)
            if order is not None and (len(order) != 3 or not all(0 <= n <= m for n, m in zip(order, most))):
                raise RulrayError(f"{_flag(name)} takes three numbers like 1,1,1, each from 0 up to {most}.")
        if self.beta is not None and self.trend == "none":
            raise RulrayError("--beta smooths a trend, and --trend is none. Drop one of them.")
        if self.gamma is not None and self.seasonal == "none":
            raise RulrayError("--gamma smooths a season, and --seasonal is none. Drop one of them.")

    @property
    def methods(self) -> tuple[str, ...]:
        if self.method != "auto":
            return (self.method,)
        return self.among or (
            CLASSICAL if any(getattr(self, name) is not None for name in USED_BY) else ("smoothers",)
        )

    def towards_limit(self) -> ForecastSettings:
        """The settings for finding the time to a limit.

        A backtest cannot see that wear will speed up, so `auto` means `wear` unless flags ask for others.
        """
        free = self.method == "auto" and not self.among and self.methods != CLASSICAL
        return replace(self, method="wear" if free else self.method, despike=True)

    def refuse_unused(self) -> None:
        for name, users in USED_BY.items():
            if getattr(self, name) is not None and not set(users) & set(self.methods):
                raise RulrayError(f"{_flag(name)} needs --method {' or '.join(users)}.")
        if self.strategy == "one-step" and self.method == "auto":
            raise RulrayError("--strategy one-step needs --method mlp or lstm.")


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
