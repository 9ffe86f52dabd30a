const UNIT = `${DATA.rul_unit}${DATA.counts_only_running ? " of running" : ""}`, WITHIN = `within ${number(DATA.horizon)} ${UNIT}`;
const NAMES = { as_recorded: "what was really done", run_to_failure: "running to failure", fixed_interval: "a fixed interval", plan: "the plan", alarms: "service at each alarm" };
const figure = (value) => (value === null ? "unknown" : number(value));
const percent = (share) => (share === null ? "unknown" : `${number(100 * share)}%`);
const percents = (shares) => shares.map((share) => (share === null ? null : 100 * share));
const label = (failure) => [failure.unit, failure.component].filter(Boolean).join(", ");
const outcome = (failure) =>
  failure.caught ? `caught ${number(failure.warning_time)} ${UNIT} ahead` : failure.scored ? "missed" : "missed: not scored in time";

function describeFailure(i) {
  const failure = FAILURES[i], head = [el("h2", {}, label(failure)), el("p", {}, `Failed at ${failure.time}: ${outcome(failure)}.`)];
  if (!failure.said.length) return [head, el("p", {}, "It was not running on any night of this life, so nothing was said.")];
  const x = failure.said.map(([, left]) => -left), ends = [x[0], 0], risks = percents(failure.said.map(([, , risk]) => risk));
  const rows = failure.said.toReversed().map(([date, left, risk, rul, low, high, cap]) =>
    [date, number(left), percent(risk), number(rul), high >= cap * 0.9995 ? `${number(low)} or more` : `${number(low)} to ${number(high)}`]);
  return [head, el("h3", {}, `Risk of failing ${WITHIN}, in percent, and the threshold`),
    chart([{ x: ends, y: percents([DATA.threshold, DATA.threshold]), colour: "warn", dashed: true }, { x, y: risks }, { x, y: risks, dots: 3 }],
      { xLabel: `${UNIT} from the failure`, yRange: [0], height: 160 }),
    el("p", {}, `Life is in ${UNIT}.`), table(["Night", "Life really left", "Risk", "Life predicted", "90% range"], rows)];
}

// A unit can fail more than once, so its later failures are numbered.
const FAILURES = DATA.each_failure, TIMES = new Map();
const LABELS = FAILURES.map(label).map((name) => (TIMES.set(name, (TIMES.get(name) ?? 0) + 1).get(name) > 1 ? `${name} (${TIMES.get(name)})` : name));
const failures = listing({
  id: "failures", key: "failure", title: "Failures", names: LABELS, first: "time", size: 12, placeholder: "Search by unit, date, caught or missed",
  text: (i) => `${FAILURES[i].time} ${outcome(FAILURES[i])}`, describe: describeFailure,
  filter: (only) => ["caught", "missed"].includes(only) && { words: `Failures that were ${only}`, test: (i) => FAILURES[i].caught === (only === "caught") },
  columns: [nameColumn("Unit", LABELS), { key: "time", label: "Failed at", cell: (i) => FAILURES[i].time, order: (a, b) => a - b, words: ["earliest first", "latest first"] },
    { key: "outcome", label: "Outcome", cell: (i) => el("span", { class: FAILURES[i].caught ? "" : "warn" }, outcome(FAILURES[i])),
      order: byNumber((i) => FAILURES[i].warning_time ?? -1), words: ["least warning first", "most warning first"] }],
});

function costs({ policies, policy, saving }) {
  const rates = Object.entries(policies).filter(([, policy]) => policy.cost_rate !== null);
  return [
    bars(rates.map(([name, policy]) => [`${NAMES[name]} (${policy.failures} failures, ${policy.services} services)`, 1000 * policy.cost_rate])),
    Object.entries(saving).filter(([, { share }]) => share !== null).map(([name, { share, low, high }]) =>
      el("p", {}, `Saved by ${NAMES[policy]} against ${NAMES[name]}: ${percent(share)} (nine times in ten, ${percent(low)} to ${percent(high)}).`)),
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
const summary = fill(card(`${number(DATA.nights)} nights from ${DATA.from} to ${DATA.to}, ${number(DATA.units)} units`, "",
  el("ul", { class: DATA.drift?.drifted ? "warn" : "" }, DATA.verdict.split(/(?<=\.) (?=[A-Z])/).map((sentence) => el("li", {}, sentence)))), { style: "margin-bottom:12px" }, []);
const nights = DATA.by_night ?? [], days = nights.map((night) => (Date.parse(night.date) - Date.parse(DATA.from)) / 864e5);
const overTime = (key, colour) => ({ x: days, y: percents(nights.map((night) => night[key])), colour });
const skipped = [...Object.entries(DATA.skipped ?? {}), ...Object.entries(DATA.not_retrained ?? {}).map(([date, why]) => [date, `the earlier model was used: ${why}`])];
const { failure: failureCost, service: serviceCost } = DATA.cost?.costs ?? {};
const RIVAL = DATA.cost?.saving.as_recorded ? "as_recorded" : "run_to_failure", SAVED = DATA.cost?.saving[RIVAL];

fill(MAIN, {}, !DATA.cost ? [summary] : [
  tiles([[percent(SAVED.share), `of the cost saved by ${NAMES[DATA.cost.policy]}, against ${NAMES[RIVAL]}`],
    filterTile("caught", `${number(DATA.caught)} of ${number(DATA.failures)}`, "failures had an alarm in time"), filterTile("missed", number(DATA.missed), "were missed"),
    [figure(DATA.warning_time), `${UNIT} of warning, typically`], [figure(DATA.false_alarms_per_unit_year), "false alarms for each unit in a year"],
    [percent(DATA.coverage), `of the 90% ranges held the true life${DATA.open_ended ? `; ${percent(DATA.open_ended)} said only "at least so long"` : ""}`]]),
  el("p", { class: "lead" }, el("b", {}, "Assumed: "), `a failure costs ${number(failureCost)} and a service ${number(serviceCost)}; give your own with --failure-cost and --service-cost. `,
    `An alarm is a risk of ${percent(DATA.threshold)} or more of failing ${WITHIN}. The plan weighs each unit's costs itself, so its services need not match the alarms in number.`,
    RIVAL === "as_recorded" && " Against what was really done, the recorded services are still paid for unless one of ours came first."),
  summary,
  el("div", { class: "split", style: "align-items:stretch" },
    card("Risk on each night, in percent", `The share of units expected to fail ${WITHIN} (blue), and the share that did (orange).`,
      chart([overTime("predicted_risk", "main"), overTime("observed_risk", "warn")], { xLabel: `days since ${DATA.from}`, yRange: [0], height: 230 })),
    card("Predicted against observed risk", `Over all rows, ${percent(DATA.predicted_risk)} against ${percent(DATA.observed_risk)}. For the riskiest, ${percent(DATA.at_the_top.predicted_risk)} against ${percent(DATA.at_the_top.observed_risk)}.`,
      table(["Risk", "Rows", "Predicted", "Observed"], DATA.calibration.map((band) =>
        [`${number(100 * band.from)} to ${percent(band.to)}`, number(band.predictions), percent(band.predicted_risk), percent(band.observed_risk)]))),
    card(`Cost per 1,000 ${UNIT}`, "At the assumed costs. "
      + (DATA.cost.interval === null ? "No fixed interval cost less than running to failure." : `The fixed interval is about ${number(DATA.cost.interval)} ${UNIT}.`), costs(DATA.cost)),
    suggestion(DATA.suggested)),
  el("h2", {}, "Each failure, and what was said before it"),
  DATA.each_failure.length < DATA.failures && el("p", {}, `The latest ${number(DATA.each_failure.length)} are listed.`),
  FAILURES.length ? el("div", { class: "split" }, failures.list, failures.panel) : el("p", {}, "No unit failed."),
]);
fill(MAIN, {}, [
  alerts,
  DATA.models && el("h2", {}, "The models"),
  DATA.models && el("div", { class: "split" },
    card("Each was trained only on what was known by its date", "", table(["Date", "Units", "Failures", "Sensors"],
      DATA.models.map((model) => [model.date, number(model.units), number(model.failures), model.sensors.length]))),
    skipped.length > 0 && card("Dates with no night or no training", "", table(["Date", "Why"], skipped))),
]);
if (FAILURES.length) failures.show();
