const UNIT = DATA.rul_unit, WITHIN = `within ${number(DATA.horizon)} ${UNIT}`, PAGE = 12;
const NAMES = { run_to_failure: "running to failure", fixed_interval: "a fixed interval", plan: "the plan", alarms: "service at each alarm" };
const figure = (value) => (value === null ? "unknown" : number(value));
const percent = (share) => (share === null ? "unknown" : `${number(100 * share)}%`);
const percents = (shares) => shares.map((share) => (share === null ? null : 100 * share));
const label = (failure) => [failure.unit, failure.component].filter(Boolean).join(", ");
const outcome = (failure) =>
  failure.caught ? `caught ${number(failure.warning_time)} ${UNIT} ahead` : failure.scored ? "missed" : "missed: not scored in time";

const view = { query: "", page: 0, selected: DATA.each_failure.find((failure) => failure.caught) ?? DATA.each_failure[0] };
const body = el("tbody"), pager = el("div", { class: "pager" });
const detail = el("section", { class: "card", id: "detail", "aria-live": "polite" });

function showList() {
  const found = DATA.each_failure.filter((failure) => `${label(failure)} ${failure.time} ${outcome(failure)}`.toLowerCase().includes(view.query));
  const start = view.page * PAGE, shown = found.slice(start, start + PAGE);
  const turn = (text, by, possible) =>
    el("button", { ...(possible ? {} : { disabled: "" }), onclick: () => { view.page += by; showList(); } }, text);
  body.replaceChildren(...shown.map((failure) => {
    const choose = (event) => {
      for (const row of body.children) row.setAttribute("aria-selected", row === event.currentTarget);
      showFailure(failure);
      detail.scrollIntoView({ block: "nearest" });
    };
    return el("tr", { tabindex: 0, "aria-selected": failure === view.selected, onclick: choose, onkeydown: (event) => event.key === "Enter" && choose(event) },
      el("td", {}, label(failure)), el("td", {}, failure.time), el("td", { class: failure.caught ? "" : "warn" }, outcome(failure)));
  }));
  pager.replaceChildren(el("p", {}, found.length ? `${start + 1} to ${start + shown.length} of ${number(found.length)}` : "No failure matches."),
    turn("Previous", -1, view.page > 0), turn("Next", 1, start + PAGE < found.length));
}

function showFailure(failure) {
  view.selected = failure;
  detail.replaceChildren(el("h2", {}, label(failure)), el("p", {}, `Failed at ${failure.time}: ${outcome(failure)}.`));
  if (!failure.said.length) return detail.append(el("p", {}, "It was not running on any night of this life, so nothing was said."));
  const x = failure.said.map(([, left]) => -left), ends = [x[0], 0], risks = percents(failure.said.map(([, , risk]) => risk));
  const rows = failure.said.toReversed().map(([date, left, risk, rul, low, high, cap]) =>
    [date, number(left), percent(risk), number(rul), high >= cap * 0.9995 ? `${number(low)} or more` : `${number(low)} to ${number(high)}`]);
  detail.append(el("h3", {}, `Risk of failing ${WITHIN}, in percent, and the threshold`),
    chart([{ x: ends, y: percents([DATA.threshold, DATA.threshold]), colour: "warn", dashed: true }, { x, y: risks }, { x, y: risks, dots: 3 }],
      { xLabel: `${UNIT} from the failure`, yRange: [0], height: 160 }),
    el("div", { style: "max-height:230px;overflow:auto", tabindex: 0 }, table(["Night", "Really left", "Risk", "RUL", "90% interval"], rows)));
}

function costs({ policies, policy, saving }) {
  const rates = Object.entries(policies).filter(([, policy]) => policy.cost_rate !== null);
  return [
    bars(rates.map(([name, policy]) => [`${NAMES[name]} (${policy.failures} failures, ${policy.services} services)`, 1000 * policy.cost_rate])),
    Object.entries(saving).filter(([, { share }]) => share !== null).map(([name, { share, low, high }]) =>
      el("p", {}, `Saved by ${NAMES[policy]} against ${NAMES[name]}: ${percent(share)} (90% interval ${percent(low)} to ${percent(high)}).`)),
  ].flat();
}

function suggestion(found) {
  if (!found) return card("The threshold that costs least", "There are too few failures to choose one on some dates and judge it on others.");
  const choice = found.threshold === null ? "No threshold cost less than running to failure" : `${percent(found.threshold)} cost least`;
  const x = percents(found.cost_rates.map((tried) => tried.threshold));
  // A threshold so low that every unit is serviced at once would flatten the rest.
  const most = 2 * Math.max(...["chosen_on", "judged_on"].map((key) => found.cost_rates[0][key]));
  const line = (key, colour) => ({ x, y: found.cost_rates.map((tried) => (tried[key] === null || tried[key] > most ? null : 1000 * tried[key])), colour });
  return card("The threshold that costs least", `${choice} from ${found.chosen_on.join(" to ")} (grey). It is judged from ${found.judged_on.join(" to ")} (blue, and below).`,
    chart([line("chosen_on", "soft"), line("judged_on", "main")], { xLabel: "threshold, in percent", yRange: [0], height: 150 }), costs(found));
}

const OUTCOMES = { failure: "a failure followed", standing: "still stands", ended: "ended with no failure" };
const alerts = DATA.alerts && [el("h2", {}, "Alerts for leaving normal behaviour"),
  fill(card("", DATA.alerts.count > DATA.alerts.each.length ? `The latest ${DATA.alerts.each.length} of ${number(DATA.alerts.count)}.` : !DATA.alerts.count && "None was raised.",
    DATA.alerts.count > 0 && el("div", { style: "max-height:320px;overflow:auto", tabindex: 0 }, table(["Unit", "From", "To", "Sensors", "Outcome"],
      DATA.alerts.each.toReversed().map((alert) => [alert.unit, alert.from, alert.to, alert.sensors, OUTCOMES[alert.outcome]])))), { id: "alerts" }, [])];
const summary = el("p", { class: DATA.drift?.drifted ? "warn" : "", style: "margin-bottom:12px" },
  `${number(DATA.nights)} nights from ${DATA.from} to ${DATA.to}, ${number(DATA.units)} units. ${DATA.verdict}`);
const nights = DATA.by_night ?? [], days = nights.map((night) => (Date.parse(night.date) - Date.parse(DATA.from)) / 864e5);
const overTime = (key, colour) => ({ x: days, y: percents(nights.map((night) => night[key])), colour });
const skipped = [...Object.entries(DATA.skipped ?? {}), ...Object.entries(DATA.not_retrained ?? {}).map(([date, why]) => [date, `the earlier model was used: ${why}`])];
const { failure: failureCost, service: serviceCost } = DATA.cost?.costs ?? {};

fill(MAIN, {}, !DATA.cost ? [summary] : [
  tiles([[`${number(DATA.caught)} of ${number(DATA.failures)}`, `failures caught, ${number(DATA.missed)} missed`], [figure(DATA.warning_time), `${UNIT} of warning (median)`],
    [figure(DATA.false_alarms_per_unit_year), "false alarms per unit-year"], [percent(DATA.coverage), `of 90% intervals held${DATA.open_ended ? `; ${percent(DATA.open_ended)} had no upper end` : ""}`],
    [percent(DATA.cost.saving.run_to_failure.share), `saved by ${NAMES[DATA.cost.policy]} against running to failure`]]),
  summary,
  el("div", { class: "split", style: "align-items:stretch" },
    card("Risk on each night, in percent", `The share of units expected to fail ${WITHIN} (blue), and the share that did (orange).`,
      chart([overTime("predicted_risk", "main"), overTime("observed_risk", "warn")], { xLabel: `days since ${DATA.from}`, yRange: [0], height: 230 })),
    card("Predicted against observed risk", `Over all rows, ${percent(DATA.predicted_risk)} against ${percent(DATA.observed_risk)}. For the riskiest, ${percent(DATA.at_the_top.predicted_risk)} against ${percent(DATA.at_the_top.observed_risk)}.`,
      table(["Risk", "Rows", "Predicted", "Observed"], DATA.calibration.map((band) =>
        [`${number(100 * band.from)} to ${percent(band.to)}`, number(band.predictions), percent(band.predicted_risk), percent(band.observed_risk)]))),
    card(`Cost per 1,000 ${UNIT} run`, `A failure costs ${number(failureCost)} and a service ${number(serviceCost)}. An alarm is a risk of ${percent(DATA.threshold)} or more. `
      + (DATA.cost.interval === null ? "No fixed interval cost less than running to failure." : `The fixed interval is about ${number(DATA.cost.interval)} ${UNIT}.`), costs(DATA.cost)),
    suggestion(DATA.suggested)),
  el("h2", {}, "Each failure, and what was said before it"),
  !view.selected ? el("p", {}, "No unit failed.") : el("div", { class: "split" },
    card("Failures", DATA.each_failure.length < DATA.failures && `The latest ${number(DATA.each_failure.length)} are listed.`,
      el("input", { type: "search", placeholder: "Search by unit, date, caught or missed", "aria-label": "Search by unit, date, caught or missed",
        oninput: (event) => { Object.assign(view, { query: event.target.value.trim().toLowerCase(), page: 0 }); showList(); } }),
      el("div", { class: "scroll" }, el("table", { id: "failures" }, el("thead", {}, el("tr", {}, ["Unit", "Failed at", "Outcome"].map((text) => el("th", {}, text)))), body)), pager),
    detail),
]);
fill(MAIN, {}, [
  alerts,
  DATA.models && el("h2", {}, "The models"),
  DATA.models && el("div", { class: "split" },
    card("Each was trained only on what was known by its date", "", table(["Date", "Units", "Failures", "Sensors"],
      DATA.models.map((model) => [model.date, number(model.units), number(model.failures), model.sensors.length]))),
    skipped.length > 0 && card("Dates with no night or no training", "", table(["Date", "Why"], skipped))),
]);
if (view.selected) { showList(); showFailure(view.selected); }
