"""Made-up fleets of every kind, each with its own laws of life and wear and its own sensors.

No reading is simulated, only the mean of each stretch of a life, so every example can be new.
All randomness comes from torch's generator. Times are in steps.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from rulray.features.kernel import FILTERS
from rulray.features.state import EARLY, FASTEST, SLOWEST
from rulray.models.pretrained.context import MIDDLES, SHARES, ReferenceLives, count_survivors, typical_life
from rulray.models.pretrained.windows import Levels, levels_of

POPULATION = 96  # lives from which a context, or the histories asked about, are drawn
GROUPS = 3  # fault modes, models or duties
WINDOWS = 18  # of a history, from whose means its state is worked out
SHOWN = 4  # censored lives whose sensors the context shows


@dataclass(frozen=True)
class Population:
    """The simulated lives. Arrays are [fleets, lives]."""

    group: Tensor
    luck: Tensor  # standard normal; the greater, the longer the life
    length: Tensor  # from new until worn out
    entry: Tensor  # its age when its log began
    span: Tensor  # from then until it failed, which a sudden failure brings forward

    def take(self, index: Tensor) -> Population:
        return Population(*(getattr(self, field.name).gather(1, index) for field in fields(self)))


class Fleets:
    """What the lives of a fleet share. A value is [fleets, 1] unless it says otherwise."""

    def __init__(self, count: int, sensors: int) -> None:
        self.count, self.sensors = count, sensors
        # Faults of data come together: a test rig has none of them, and a plant many.
        self.mess = self.uniform(-0.65, 1.2).clamp(0, 1)
        self._draw_lifetimes()
        self._draw_wear()
        self._draw_sensors()

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return low + (high - low) * torch.rand(self.count, *(shape or (1,)))

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(self.count, *(shape or (1,)))

    def chance(self, chance: float | Tensor, *shape: int) -> Tensor:
        return self.uniform(0, 1, *shape) < chance

    def fault(self, most: float, chance: float = 0.7) -> Tensor:
        """The size of something that only messy fleets have."""
        return self.mess * self.uniform(0, most) * self.chance(chance)

    def _draw_lifetimes(self) -> None:
        self.life = (5.4 + (0.55 + 0.6 * self.mess) * self.normal()).clamp(2.7, 8).exp()
        self.spread = (-1.7 + 0.35 * self.mess + (0.3 + 0.55 * self.mess) * self.normal()).clamp(max=0).exp()
        several = torch.cat(
            [self.chance(1), self.chance(0.45 + 0.25 * self.mess), self.chance(0.6 * self.mess)], 1
        )
        self.shares = several * self.uniform(0.3, 1, GROUPS)
        self.group_life = self.normal(GROUPS) * (self.uniform(0, 0.35) + self.fault(0.7))
        self.sudden, self.midlife = self.fault(0.6, 0.2), self.fault(1.2, 0.25)

    def _draw_wear(self) -> None:
        mess = self.mess
        # Log share of life.
        self.decline = (-1.4 - 0.3 * mess + (0.4 + 1.0 * mess) * self.normal()).clamp(-5, 0.7)
        self.group_decline = self.normal(GROUPS) * (0.1 + self.fault(0.6))
        self.stretches = self.uniform(0, 2).clamp(max=1)  # how far a long life also has a long decline
        self.decline_spread = self.uniform(0, 0.2) + self.fault(0.7)
        self.bend = ((0.15 + 0.35 * mess) * self.normal()).exp()
        self.hinge = torch.where(self.chance(0.25), self.uniform(0.8, 3), 0)
        self.steady = (self.uniform(-0.25, 0.1) + self.fault(1.8)).clamp(0, 1)
        self.steady_power = self.uniform(-0.8, 0.5).exp()
        self.worn = self.uniform(-0.15, 0.65).clamp(min=0)  # at birth
        self.worn_shortens = self.uniform(-0.2, 0.95).clamp(min=0)
        self.end_spread = self.uniform(0, 0.33) ** 2 + self.fault(0.8)
        self.waver = self.uniform(0, 0.2) ** 2 + self.fault(0.35)

    def _draw_sensors(self) -> None:
        sensors, mess = self.sensors, self.mess[..., None]
        responds = self.chance(self.uniform(0.3, 1.4), sensors) | (torch.arange(sensors) == 0)
        strength = (responds * (self.normal(sensors) * (0.3 + 0.5 * self.mess)).exp())[:, None]
        sign = self.normal(1, sensors).sign()
        unlike = self.uniform(0, 1.6)[..., None] * self.uniform(0.3, 1, GROUPS, 1)
        wear = strength * (sign + unlike * self.normal(GROUPS, sensors)) / (1 + unlike**2).sqrt()
        self.unruly = (self.normal(1, sensors) * 0.8 - 0.2).exp()  # [fleets, 1, sensors]

        def loading(size: Tensor, by_group: float = 0.5) -> Tensor:
            return (
                size[..., None]
                * self.unruly
                * (self.normal(1, sensors) + by_group * self.normal(GROUPS, sensors))
            )

        # [fleets, GROUPS, causes, sensors], in the order of `causes` in `observe`.
        self.loadings = torch.stack(
            [
                wear,
                loading(self.uniform(0, 0.1) + self.fault(1.0)),
                loading(self.fault(1.2)),
                loading(self.fault(0.5)),
                loading(self.fault(0.5, 0.4)),
                loading(self.fault(1.5, 0.6), 1),
                loading(self.uniform(-0.5, 0.7).clamp(min=0), 0) * responds[:, None],
                loading(self.uniform(0, 0.03) + self.fault(0.3), 0),
                loading(self.fault(0.4, 0.5), 0),
                loading(self.fault(0.3, 0.5), 0),
            ],
            2,
        )
        self.own_wear = (self.uniform(0, 0.25) ** 2 + self.fault(0.6))[..., None] * self.unruly * strength
        self.own_offset = (self.uniform(0, 0.2) ** 2 + self.fault(0.5))[..., None] * self.unruly
        self.wander = self.fault(0.3)[..., None] * self.unruly
        level = -1.5 + 0.6 * self.normal() + self.mess * (1.2 * self.normal() - 0.5)
        self.noise = level.exp()[..., None] * ((0.2 + mess) * self.normal(1, sensors)).exp()
        self.bursts = self.fault(0.9)
        # A counter stays at zero in most lives, and has next to no noise.
        self.counter = self.chance(self.fault(0.9, 0.15), sensors)[:, None] & (torch.arange(sensors) > 0)
        self.noise = torch.where(self.counter, 0.01, self.noise)
        # The last sensor may be a duty that the operators switch, and that says nothing of wear.
        self.logs_duty = self.chance(0.25 * self.mess.sqrt() * (sensors > 1))
        self.noise[:, :, -1] *= torch.where(self.logs_duty, self.uniform(-3, 0).exp(), 1)
        # Failure may be the first sensor reaching a limit.
        self.limit = self.chance(0.1 + 0.5 * self.mess.sqrt())
        self.noise[:, :, 0] *= torch.where(self.limit, self.uniform(-2.5, 0).exp(), 1)
        self.linear_range = self.uniform(-1.2, 1, 1, sensors).exp() * (strength + 3 * self.noise)

    def lives(self, count: int) -> Population:
        group, luck = torch.multinomial(self.shares, count, replacement=True), self.normal(count)
        early = self.chance(self.fault(0.1), count) * self.uniform(0, 1.5, count)
        length = self.life * (self.spread * luck + self.group_life.gather(1, group) - early).exp()
        end = length * torch.where(self.chance(self.sudden, count), self.uniform(0.05, 1, count), 1)
        entry = end * self.chance(self.midlife + 0.004, count) * self.uniform(0, 0.8, count)
        span = (end - entry).round().clamp(min=3)
        return Population(group, luck, torch.maximum(length, entry + span), entry, span)

    def _waves(self, times: Tensor, slowest: float, fastest: float) -> Tensor:
        """A smooth random function of `times` [fleets, lives, points], of about unit size."""
        lives = times.shape[1]
        pace, phase = self.uniform(slowest, fastest, lives, 1, 2), self.uniform(0, 2 * math.pi, lives, 1, 2)
        return torch.sin(times[..., None] * pace + phase).sum(-1)

    def _damage(self, lives: Population, age: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[fleets, lives, points], each from 0 to 1: the wear, its steady part, and its last decline."""
        count, length = age.shape[1], lives.length[..., None]
        logs = (
            self.decline
            + self.group_decline.gather(1, lives.group)
            + self.decline_spread * self.normal(count)
        )
        decline = (self.life * (logs + self.stretches * (lives.length / self.life).log()).exp())[..., None]
        share = (age / length).clamp(1e-4, 1)
        waver = self.waver[..., None] * self._waves((1 - share).sqrt(), 2, 14)
        left = torch.cat([length, length * (1 - share) * waver.exp()], -1) / decline + 1e-4
        hinged = (1 - left / 2.5).clamp(min=1e-6) ** self.hinge[..., None]
        last = torch.where(
            self.hinge[..., None] > 0, hinged, torch.exp(-(left ** self.bend[..., None]).clamp(max=20))
        )
        last = (last[..., 1:] - last[..., :1]) / (1 - last[..., :1]).clamp(min=1e-3)
        steady = share ** self.steady_power[..., None]
        return torch.lerp(last, steady, self.steady[..., None]), steady, last

    def observe(self, lives: Population, middle: Tensor, readings: Tensor) -> Tensor:
        """[fleets, lives, points, sensors] means of that many `readings` around each `middle`, a rising age."""
        count, points = middle.shape[1:]
        age = lives.entry[..., None] + middle
        damage, steady, last = self._damage(lives, age)
        frail = (1 - self.worn_shortens**2).sqrt() * self.normal(count) - self.worn_shortens * lives.luck
        worn = torch.lerp(damage, torch.ones(()), (self.worn * torch.special.ndtr(frail))[..., None])
        size, lived = (self.end_spread * self.normal(count)).exp()[..., None], age / self.life[..., None]
        harshness = (0.6 * self.normal(count) - 0.8 * lives.luck)[..., None].expand_as(age)
        causes = [
            worn * size,
            (last.clamp(min=0) ** 3 - damage) * size,  # sensors that respond sooner or later than the rest
            steady - damage,
            torch.exp(-lived / self.uniform(-4.5, -1.5)[..., None].exp()),  # running in
            lived,  # ageing that harms nothing
            torch.ones_like(age),  # the group's level
            worn * self.normal(count, 1),  # a fault that is a mix of two
            harshness,
            self._waves(lived, 1, 25),  # operating conditions that drift
            self._waves(lived, 10, 120) / (1 + 30 * readings / self.life[..., None]),
        ]
        loadings = self.loadings[torch.arange(self.count)[:, None], lives.group]
        loadings[:, :, 0] += self.own_wear * self.normal(count, self.sensors)
        loadings[:, :, 5] += self.own_offset * self.normal(count, self.sensors)
        x = torch.stack(causes, -1) @ loadings
        elapsed = lived.diff(dim=-1, prepend=lived[..., :1]).clamp(min=0).sqrt()
        x += (self.normal(count, points, self.sensors) * elapsed[..., None]).cumsum(2) * self.wander[:, None]
        if self.counter.any():
            since = self.uniform(-0.2, 2, count, 1, self.sensors) * self.uniform(0.5, 2, count, 1, 1)
            x = torch.where(self.counter[:, None], (4 * (damage[..., None] - since)).clamp(0, 1), x)
        duty = (self._waves(lived, 0, 30) + 2 * self.normal(count, 1)).sign() / 2
        x[..., -1] = torch.where(self.logs_duty[..., None], duty, x[..., -1])
        gauge = worn + (1 - damage) * loadings[:, :, 5, :1].clamp(-1, 0.6) / 2
        x[..., 0] = torch.where(self.limit[..., None], gauge, x[..., 0])

        burst = self.bursts[..., None] * (self.normal(count, points) + self.normal(count, 1) + damage)
        noise = (burst.exp() / readings.clamp(min=1).sqrt())[..., None] * self.noise[:, None]
        x += noise * self.normal(count, points, self.sensors)
        # As the scaler does, which is linear over a sensor's usual range and flatter beyond.
        x -= 0.25 * self.loadings[:, :1, None, 0]
        return x * (1 + (x / self.linear_range[:, None]).square()).rsqrt().sqrt()

    def context(self, failures: int) -> ReferenceLives:
        """Either lives taken at random, or a fleet as it stands on a day soon after its first failures."""
        lives, order = self.lives(POPULATION), torch.arange(POPULATION)
        units = (failures + self.uniform(0, math.log(POPULATION - failures)).exp()).floor()
        start = self.uniform(0, 1, POPULATION) * self.life * self.uniform(-0.5, 2.5).clamp(min=0)
        on_a_day = self.chance(0.3)
        end = torch.where(on_a_day, start + lives.span, order).masked_fill(order >= units, math.inf)
        ends, by_end = end.sort(1)
        today = torch.lerp(ends[:, failures - 1, None], ends[:, failures, None], self.uniform(0, 1))
        cut = lives.span * self.uniform(0, 1, POPULATION) ** self.uniform(0.3, 1.2) * self.chance(0.3)
        seen = (torch.where(on_a_day, today - start, cut).floor().clamp(min=0) * (order < units)).gather(
            1, by_end
        )
        lives, failed = lives.take(by_end), (order < failures).expand_as(seen)
        span = torch.where(failed, lives.span, seen)
        typical = typical_life(span, failed)[:, None]

        longest = failures + seen[:, failures:].topk(SHOWN).indices
        index = torch.cat([order[:failures].expand(self.count, -1), longest], 1)
        shown = span.gather(1, index)[..., None]
        means = self.observe(lives.take(index), MIDDLES * shown, SHARES * shown)
        survivors = count_survivors(span[:, failures:] / typical)
        return ReferenceLives(means, shown[..., 0] / typical, failures, typical[:, 0], survivors)

    def histories(self, count: int, typical: Tensor) -> tuple[Levels, Tensor]:
        """Readings of other lives, each as likely as any other, and the life left at them in typical lives."""
        population, typical = self.lives(POPULATION), typical[:, None]
        lives = population.take(torch.multinomial(population.span, count, replacement=True))
        age = (self.uniform(0, 1, count) * lives.span).floor() + 1
        # The median life, which sets the filters, is another estimate.
        life = typical * (0.25 * self.normal()).exp()
        early = torch.minimum((EARLY * life).round().clamp(min=2), age)
        back = ((age - early)[..., None] * torch.linspace(1, 0, WINDOWS) ** 2.5).round()
        stop = age[..., None] - back
        start = torch.cat([torch.zeros_like(stop[..., :1]), stop[..., :-1]], -1)

        # An outage blanks a run of windows before the latest; a dead sensor, those from some time on.
        window, patchy = torch.arange(WINDOWS), self.chance(0.2)
        first, length = self.uniform(1, WINDOWS, count, 1), self.uniform(0, 2.5, count, 1) ** 2
        outage = self.chance(0.4 * patchy, count)[..., None] & (window >= first) & (window < first + length)
        share = torch.where(self.chance(0.1), self.uniform(0.3, 1), 1)[..., None]
        readings = ((stop - start) * share * ~outage + self.uniform(0, 1, count, WINDOWS)).floor()
        readings = torch.where(
            (start == 0) | (back == 0), readings.maximum((stop - start).clamp(max=1)), readings
        )
        dies = self.chance((self.uniform(0, 1, count) ** 2 * patchy)[..., None], count, self.sensors)
        dead = dies[:, :, None] & (window >= self.uniform(-2, WINDOWS, count, 1))[..., None]
        means = self.observe(lives, (start + stop) / 2, readings)
        # A unit may run on, for a moment, well past the level at which others failed.
        overruns = (age > 0.97 * lives.span) * self.uniform(-4, 1.5, count).clamp(min=0)
        means += overruns[..., None, None] * (means - means[:, :, :1])
        fastest, slowest = (FASTEST * life).clamp(min=0.1), (SLOWEST * life).clamp(min=6)
        lags = fastest * (slowest / fastest) ** torch.linspace(0, 1, FILTERS)
        filtered, unread = _filtered(means, readings[..., None] * ~dead, stop - start, lags)
        baseline = torch.where(unread.isnan(), torch.nan, means[:, :, 0])
        levels = levels_of(filtered, baseline, unread / typical[..., None], age / typical, lags / typical)
        return levels, (lives.span - age + self.uniform(0, 1, count)) / typical


def _filtered(means: Tensor, readings: Tensor, steps: Tensor, lags: Tensor) -> tuple[Tensor, Tensor]:
    """The state's means [fleets, histories, filters, sensors], and the steps since each sensor was read, if ever.

    From the `means` of so many `readings` [fleets, histories, windows, sensors], each window of so many `steps`.
    """
    fading = (1 / lags).log1p()[:, None, :, None]
    filtered, seen, unread = torch.zeros(()), torch.zeros(()), torch.zeros(())
    for mean, count, length in zip(
        *(x[:, :, :, None].unbind(2) for x in (means, readings, steps[..., None]))
    ):
        seen, unread = seen + count, unread + length
        rate = torch.maximum(-torch.expm1(-unread * fading), count / seen.clamp(min=1)) * (count > 0)
        filtered, unread = filtered + rate * (mean - filtered), unread * (count == 0)
    return filtered, torch.where(seen > 0, unread, torch.nan)[:, :, 0]
