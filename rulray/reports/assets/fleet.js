const COUNTS = DATA.counts, MOST_LINKS = 5, MOST_WEEKS = 26, ROWS = DATA.parts.length ? "Parts" : "Units";
const STOPPED = { failure: "failed", maintenance: "serviced, not yet running", retired: "retired" };
const statusWords = (i) => STOPPED[stateOf(i).stopped_by] ?? ([stateOf(i).attention && "at risk", stateOf(i).alert && "alert", faultsOf(stateOf(i)).words].filter(Boolean).join(", ") || "ok");
const isFlagged = (i) => !stateOf(i).stopped_by && stateOf(i).status !== "ok";
const whileRunning = (cell) => (i) => (stateOf(i).stopped_by ? "" : cell(i));
const runningValue = (value) => byNumber((i) => (stateOf(i).stopped_by ? null : value(i)));
const blamed = (i) => (DATA.histories[i]?.sensors ?? []).filter((sensor) => sensor.gain).map((sensor) => DATA.sensors[sensor.index]);
const nearDate = (time) => (Math.abs(time - NIGHT) < 150 * DAY ? dayText(time) : dateText(time));
const dated = (date, life) => (date ? [date, el("small", {}, life)] : life);

function expectedCell(i) {
  if (!hasLife(i)) return `health ${U.health[i]}%`;
  const date = dateOf("failure_date", i);
  return stateOf(i).atLeast ? `over ${lifeText(DATA.cap, TIME.unit)}` : dated(date !== null && dateText(date), lifeText(RUL[i]));
}

function rangeCell(i) {
  if (!hasLife(i)) return "";
  const [from, to] = [dateOf("failure_date_low", i), dateOf("failure_date_high", i)];
  if (stateOf(i).openEnded) return dated(from !== null && `${nearDate(from)} or later`, `${lifeNumber(LOW[i])} or more`);
  return dated(to !== null && `${nearDate(from)} to ${nearDate(to)}`, `${lifeNumber(LOW[i])} to ${lifeNumber(HIGH[i])}`);
}

function planText(i) {
  if (stateOf(i).urgent) return "check now";
  if (!SERVICE.has(i)) return { no_room: "no room", check: "check" }[stateOf(i).action] ?? "";
  return `service ${U.serviceByDate ? nearDate(after(SERVICE.get(i))) : SERVICE.get(i) ? `in ${lifeNumber(SERVICE.get(i))}` : "now"}`;
}
const loud = (test, words) => words && el("span", { class: test ? "loud" : "" }, words);
const planCell = (i) => loud(stateOf(i).attention && (stateOf(i).urgent || stateOf(i).action === "no_room"), planText(i));
const riskCell = (i) => loud(stateOf(i).attention, U.risk[i] === null ? "" : chanceText(U.risk[i]));

const CHANGES = {
  life_ended: ["Failed, serviced or retired", (i) => {
    const kind = stateOf(i).stopped_by || lastEvent(DATA.histories[i])?.kind;
    return kind ? STOPS[kind].toLowerCase() : "began a new life";
  }],
  alert: ["New alerts", (i) => DATA.histories[i]?.reason || "it has left its normal behaviour"],
  needs_attention: ["Now in need of attention", (i, was, now) => `risk ${chanceText(now)}${was === null ? "" : `, from ${chanceText(was)}`}`],
  risk_rose: ["Risk rose sharply", (i, was, now) => `risk ${chanceText(now)}, from ${chanceText(was)}`],
  data_bad: ["Data went bad", (i) => faultsOf(stateOf(i)).words],
};
const changed = (kind) => (DATA.changes?.rows ?? []).filter(([, found]) => found === kind);

function unitFilter(only) {
  const fixed = {
    attention: { words: `${ROWS} that need attention`, test: (i) => stateOf(i).attention },
    alerts: { words: `${ROWS} with an alert`, test: (i) => stateOf(i).alert },
    flagged: { words: `${ROWS} not to trust`, test: isFlagged },
    stopped: { words: `${ROWS} that are not running`, test: (i) => stateOf(i).stopped_by },
    "no-room": { words: `${ROWS} that the workshop has no room for`, test: (i) => stateOf(i).action === "no_room" },
    urgent: { words: `${ROWS} to check now`, test: (i) => stateOf(i).urgent },
    service: { words: `${ROWS} to service`, test: (i) => SERVICE.has(i) },
  };
  if (Object.hasOwn(fixed, only)) return fixed[only];
  if (Object.hasOwn(CHANGES, only)) {
    const units = new Set(changed(only).map(([i]) => i));
    return { words: CHANGES[only][0], test: (i) => units.has(i) };
  }
  const time = parseFloat(only?.replace("service-", ""));
  return Number.isFinite(time) && Math.abs(time) < 1e7 ? { words: `${ROWS} to service ${serviceText(time)}`, test: (i) => SERVICE.get(i) === time } : null;
}

const FIGURES = DATA.hasRul ? [
  { key: "risk", label: "Risk", cell: whileRunning(riskCell), order: (a, b) => a - b, words: ["most at risk first", "least at risk first"] },
  { key: "failure", label: DATA.hasCalendar ? "Expected failure" : "Life left", cell: whileRunning(expectedCell), words: ["earliest failure first", "latest failure first"],
    order: runningValue((i) => (stateOf(i).atLeast ? 1e300 : DATA.hasCalendar ? dateOf("failure_date", i) : RUL[i])) },
  { key: "range", label: "90% range", cell: whileRunning(rangeCell), order: runningValue((i) => LOW[i]), words: ["soonest possible first", "soonest possible last"] },
  { key: "plan", label: "Plan", cell: planCell, order: byNumber((i) => SERVICE.get(i)), words: ["earliest service first", "earliest service last"] },
] : [{ key: "risk", label: "Health", cell: whileRunning((i) => `${U.health[i]}%`), order: (a, b) => a - b, words: ["least healthy first", "healthiest first"] }];

const COLUMNS = [nameColumn(DATA.parts.length ? "Unit / part" : "Unit", U.name), ...FIGURES, {
  key: "status", label: "Status", cell: (i) => el("span", { class: statusWords(i) === "ok" ? "" : "warn" }, statusWords(i)), words: ["by status", "by status, backwards"],
  order: (a, b) => (stateOf(a).status === "ok") - (stateOf(b).status === "ok") || naturally(stateOf(a).status, stateOf(b).status),
}];
const units = listing({
  id: "units", key: "unit", title: ROWS, names: U.name, first: "risk", lookUp: (unit) => U.name.findIndex((name) => name.startsWith(unit + DATA.beside)),
  filter: unitFilter, describe: describeUnit, placeholder: "Search by unit, status, plan or sensor", columns: COLUMNS,
  text: (i) => `${stateOf(i).status} ${stateOf(i).detail} ${stateOf(i).mode ?? ""} ${statusWords(i)} ${planText(i)} ${blamed(i).join(" ")}`,
});

function changesCard() {
  if (!DATA.changes) return card("What changed", "There is no earlier night to compare with. To name one, write the report with --table and the RUL table.");
  const groups = Object.entries(CHANGES).filter(([kind]) => DATA.changes.counts[kind]).map(([kind, [title, words]]) => [
    el("p", {}, link({ only: kind, q: null, page: 1 }, {}, `${title}: ${number(DATA.changes.counts[kind])}`)),
    el("ul", {}, changed(kind).slice(0, MOST_LINKS).map(([i, kind, was, now, why]) =>
      el("li", {}, unitLink(i), `: ${words(i, was, now)}`, why && kind !== "alert" && ` (${why})`)))]);
  const note = groups.length ? DATA.hasRul && `Risk is the chance of failing within ${lifeText(DATA.horizon)}.` : "No alert is new, no unit's risk rose sharply, and no unit's data went bad.";
  return fill(card(`What changed since ${weekdayText(DATA.changes.since * DAY)}`, note, groups), { id: "changes" }, []);
}

function planCard() {
  const due = new Map();
  for (const [i, time] of SERVICE) due.has(time) ? due.get(time).push(i) : due.set(time, [i]);
  const times = [...due.keys()].sort((a, b) => a - b);
  const cell = (time, words) => {
    const some = due.get(time) ?? [];
    return el("div", { class: some.length ? "busy" : "" }, el("small", {}, words), some.slice(0, MOST_LINKS).map(unitLink),
      some.length > MOST_LINKS && link({ only: `service-${time}`, q: null, page: 1 }, {}, `all ${number(some.length)}`));
  };
  const dayCell = stampFormat({ weekday: "short", day: "numeric", month: "short" });
  const mondays = U.serviceByDate ? [...new Set(times.map((time) => time - ((new Date(after(time)).getUTCDay() + 6) % 7)))] : [];
  const cells = U.serviceByDate ? mondays.slice(0, MOST_WEEKS).flatMap((monday) => [0, 1, 2, 3, 4, 5, 6].map((day) => cell(monday + day, dayCell(after(monday + day)))))
    : times.map((time) => cell(time, time ? `in ${lifeText(time, TIME.unit)}` : "now"));
  const source = DATA.plan ? `From ${DATA.plan}.` : "This plan assumes that a failure costs as much as ten services, and that the workshop has no limit. To show your own plan, write the report with --plan.";
  return fill(card("The plan", `${COUNTS.service ? `${counted(COUNTS.service, "service")}.` : "No service is due."} ${source}`,
    COUNTS.urgent > 0 && el("p", { class: "warn" }, link({ only: "urgent", q: null, page: 1 }, {}, `Check ${number(COUNTS.urgent)} first`),
      ": they may be due soon, and the data is doubtful."),
    COUNTS.noRoom > 0 && el("p", { class: "warn" }, link({ only: "no-room", q: null, page: 1 }, {}, counted(COUNTS.noRoom, "more is due", "more are due")),
      ", but the workshop has no room. The plan spends its room where that saves most, which need not be on the most urgent."),
    el("ul", {}, [...U.name.keys()].filter((i) => stateOf(i).action === "no_room" && stateOf(i).attention).slice(0, 2 * MOST_LINKS)
      .map((i) => el("li", { class: "loud" }, unitLink(i), ` has no room, at a risk of ${chanceText(U.risk[i])}`))),
    el("div", { class: "calendar" }, cells),
    mondays.length > MOST_WEEKS && link({ only: "service", sort: "plan", q: null, page: 1 }, {}, "The later services are in the list.")), { id: "plan" }, []);
}

function demandCard() {
  const figure = (value) => number(+value.toFixed(1));
  const rows = DATA.demand.map((own) => [...(DATA.parts.length ? [own.component] : []), `${lifeNumber(own.start)} to ${lifeNumber(own.end)}`,
    `${figure(own.failures)} (${own.failures_low} to ${own.failures_high})`, figure(own.services), number(own.stock)]);
  return fill(card("Failures and spares", "If the plan is followed. Failures have their 90% range, and the spares are enough in 19 periods of 20.",
    table([...(DATA.parts.length ? ["Part"] : []), `From now, in ${TIME.unit}`, "Failures", "Services", "Spares"], rows)), { id: "demand" }, []);
}

function modelCards(model) {
  const { step, train_rmse, validation_rmse } = model.history, checked = "this model" in model.errors, diagonal = [0, Math.max(...model.held.truth, 0)];
  const band = (from, to) => (to === null ? `${number(from)} or more` : `${number(from)} to ${number(to)}`);
  return el("div", { class: "grid" },
    checked && card("Against simpler rules", `Typical error (RMSE) in ${TIME.unit}, on units that it was not trained on. Less is better.`, bars(Object.entries(model.errors))),
    checked && card("Predicted against true", "Readings of units that it was not trained on. Above the line, a prediction is too hopeful.",
      chart([{ x: model.held.truth, y: model.held.rul, dots: 1.6 }, { x: diagonal, y: diagonal, colour: "soft", dashed: true }], { xLabel: `true life left (${TIME.unit})` })),
    checked && card("How often the 90% range held", model.calibrated ? `By the true life left, in ${TIME.unit}.` : "There are too few failures to tell, so every range is as wide as the model can see.",
      bars(model.coverage.map(([from, to, share]) => [band(from, to), share]), "%", 100)),
    DATA.sensitivity.length > 0 && card("Sensitivity by sensor", `How far the life left of the units most at risk moves, in ${TIME.unit}, when a sensor is put back to a sound level.`, bars(DATA.sensitivity)),
    step.length > 0 && card("Training", "The error on units that it was not trained on, and (dashed) on the disturbed training batches.",
      chart([{ x: step, y: train_rmse, dashed: true, colour: "soft" }, { x: step, y: validation_rmse }], { xLabel: "training step", yRange: [0] })));
}

const tenths = (count) => number(+count.toFixed(count < 10 ? 1 : 0));
const MODEL = DATA.model, ERRORS = MODEL.errors, SILENT = COUNTS.stale > 0 && COUNTS.stale === COUNTS.rows - COUNTS.stopped;
fill(MAIN, {}, [
  el("p", { class: "lead" }, el("b", {}, `Report for ${weekdayText(NIGHT)}.`),
    !DATA.hasRul ? " The model has seen no failure, so it gives no life left. It ranks units by health, which is near 100% while they read as expected."
      : TIME.idles ? ` Life left counts only ${LIFE_UNIT}.${DATA.hasCalendar ? " The dates allow for the time that each unit usually stands idle." : ""}` : ` Life left is in ${TIME.unit}.`,
    DATA.hasRul && ` Risk is the chance of failing within ${lifeText(DATA.horizon)}.`),
  SILENT && el("p", { class: "lead warn" }, "No unit has been heard from lately. Check the feed",
    TIME.dated ? `, or see the fleet as it last was with --date ${new Date(DATA.newest * TIME.tick).toISOString().slice(0, 10)}.` : "."),
  MODEL.helps === false && DATA.hasRul && el("p", { class: "lead warn" }, MODEL.verdict),
  DATA.drifted.length > 0 && el("p", { class: "lead warn" }, `The whole fleet has moved from the training data in ${DATA.drifted.join(", ")}.`),
  tiles([filterTile(null, number(COUNTS.units), U.name.length < COUNTS.rows ? `units; the ${number(U.name.length)} most at risk are listed`
    : DATA.parts.length ? `units, with ${counted(COUNTS.rows, "part")}; the other tiles count parts` : "units"),
    DATA.hasRul && filterTile("attention", number(COUNTS.attention), `need attention: a ${number(100 * DATA.threshold)}% chance or more of failing within ${lifeText(DATA.horizon)}`),
    DATA.hasRul && filterTile("service", number(COUNTS.service), "to service in the plan"),
    DATA.hasAlerts && filterTile("alerts", number(COUNTS.alerts), "with an alert: they have left their normal behaviour"),
    filterTile("flagged", number(COUNTS.flagged), "not to trust, for faults in their data"),
    COUNTS.stopped > 0 && filterTile("stopped", number(COUNTS.stopped), "not running: failed, serviced or retired"),
    DATA.catches ? [`${tenths(DATA.catches[1])} of ${tenths(DATA.catches[2])}`,
      `failures that are expected within ${lifeText(DATA.horizon)} would be caught by replacing the ${number(DATA.catches[0])} riskiest`]
      : "age alone" in ERRORS && [number(ERRORS["this model"]), `${TIME.unit} of typical error, against ${number(ERRORS["age alone"])} from age alone`]]),
  el("div", { class: "split fleet" },
    el("div", { class: "stack" }, units.list, changesCard(), DATA.hasRul && planCard(), DATA.demand.length > 0 && demandCard(),
      COUNTS.stopped < COUNTS.rows && (DATA.hasRul ? card("Life left over the fleet", `${ROWS} that are running. The last column includes all that have more.`, histogram(DATA.spread, LIFE_UNIT))
        : card("Health over the fleet", "", histogram(DATA.spread, "percent")))),
    units.panel),
  el("h2", {}, "The model"),
  el("p", { class: "lead" }, MODEL.verdict ?? "This model was never compared with age alone; `rulray evaluate` does that.",
    ` Model ${MODEL.id} learnt from ${counted(MODEL.units, "unit")}: ${counted(MODEL.failures, "life", "lives")} that ended in failure, and ${number(MODEL.censored)} that did not. It rests on ${MODEL.rests_on}.`),
  modelCards(MODEL),
]);
units.show();
addEventListener("beforeprint", () => document.getElementById("sheet") ?? document.body.append(printedSheet()));
