// One unit of the fleet report, in words and charts. A unit is its index in the list, which is most at risk first.
function unpacked([exponent, base, ...steps]) {
  return steps.map((step) => (step === null ? null : +((base + step) * 10 ** exponent).toPrecision(12)));
}
const U = DATA.units, NIGHT = DATA.night * DAY;
const [RUL, LOW, HIGH] = DATA.hasRul ? [U.rul, U.rul_low, U.rul_high].map(unpacked) : [];
const SERVICE = new Map(DATA.hasRul ? U.service[0].map((i, n) => [i, U.service[1][n]]) : []);
const stateOf = (i) => U.states[U.state[i]];
// A part that has never failed has only a health, beside others that have a life left.
const hasLife = (i) => DATA.hasRul && RUL[i] !== null;
const after = (days) => NIGHT + days * DAY;
const dateOf = (column, i) => (DATA.hasCalendar && U[column][i] !== null ? after(U[column][i]) : null);
const chanceText = (thousandths) => (thousandths > 994 ? "over 99%" : thousandths < 1 ? "under 0.1%" : `${number(thousandths / 10)}%`);
const serviceText = (time) => (U.serviceByDate ? `on ${weekdayText(after(time))}` : time ? `in ${lifeText(time)}` : "now");
const unitLink = (i) => link({ unit: U.name[i] }, { title: U.name[i] }, U.name[i]);
const EVENTS = { failure: "failure", maintenance: "service", retired: "retired" };
const STOPS = { failure: "Failed", maintenance: "Was serviced", retired: "Was retired" };
// A few words for the list, and a sentence that may name the sensors concerned.
const STATUSES = {
  stale: ["stale", () => "It has not been heard from lately, and may have worn further since."],
  dead_sensor: ["dead sensor", (names) => `No readings are coming from ${names}.`],
  stuck_sensor: ["stuck sensor", (names) => `The same value keeps coming from ${names}.`],
  sensor_jump: ["sensor jump", (names) => `The level of ${names} has jumped, as when a sensor is swapped or rescaled.`],
  missing_readings: ["missing readings", (names) => `Most of the recent readings of ${names} are missing.`],
  unseen_condition: ["new operating condition", () => "It runs at settings that the model has never seen."],
  out_of_range: ["out of range", (names) => `The latest values of ${names} are impossible, or far outside anything in training.`],
  short_history: ["short history", () => "It has too few readings yet in this life."],
  different_step: ["different reading rate", () => "It is read much more or less often than the units that the model learnt from."],
  conflicting_rows: ["conflicting rows", () => "Its log contradicts itself."],
  unknown_state: ["unknown state", () => "Its running time is uncertain."],
  future_rows: ["rows in the future", () => "Some of its dates are wrong."],
  no_work_orders: ["no work orders", () => "It may have been renewed."],
  unmatched_event: ["unmatched work order", () => "It may have been renewed."],
  no_readings: ["no readings", () => "It has not been seen running in this life."],
};
const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;

// A detail holds notes, and for some statuses `status: sensors`.
function faultsOf({ status, detail }) {
  const flags = status === "ok" ? [] : status.split(","), parts = detail ? detail.split("; ") : [];
  const faults = flags.map((flag) => {
    const names = parts.find((part) => part.startsWith(`${flag}: `))?.slice(flag.length + 2), plain = flag.replaceAll("_", " ");
    const [words, say] = STATUSES[flag] ?? [plain, () => sentence(names ? `${plain}: ${names}` : plain)];
    return { words: names ? `${words} (${names})` : words, text: say(names ?? "some sensors") };
  });
  const notes = parts.filter((part) => !flags.some((flag) => part.startsWith(`${flag}: `))).map(sentence);
  return { words: faults.map((fault) => fault.words).join(", "), text: [...faults.map((fault) => fault.text), ...notes].join(" ") };
}

function lastEvent(history, kind) {
  const event = history?.events.findLast(([, found]) => !kind || found === kind);
  return event && { kind: event[1], when: when(event[0] * TIME.tick) };
}

function outlookWords(i, history) {
  const { atLeast, openEnded } = stateOf(i), [date, from, to] = ["failure_date", "failure_date_low", "failure_date_high"].map((key) => dateOf(key, i));
  const expected = atLeast ? `No failure is in sight: it will most likely outlast the ${lifeText(DATA.cap)} that the model can see ahead.`
    : date === null ? `Expected to fail after about ${lifeText(RUL[i])}.`
      : date < NIGHT ? `Was expected to fail around ${weekdayText(date)}. At its last reading it had ${lifeText(RUL[i])} left, on average.`
        : `Expected to fail around ${weekdayText(date)}, as likely before as after. On average it has ${lifeText(RUL[i])} left.`;
  const range = openEnded ? `Nineteen times in twenty, such a unit lasts at least ${lifeText(LOW[i])}${from === null ? "" : `, which is until ${dateText(from)}`}.`
    : `Nine times in ten, such a unit fails ${to === null ? "" : `between ${dateText(from)} and ${dateText(to)}, `}after ${lifeNumber(LOW[i])} to ${lifeText(HIGH[i])}.`;
  return [el("p", { class: "answer" }, expected), el("p", {}, openEnded && !LOW[i] ? "The model cannot rule out any time." : range,
    history && DATA.hasCalendar && TIME.idles && ` It has lately run ${exactly(+history.use.toPrecision(2))} ${TIME.unit} a week, and the dates assume that it goes on so.`)];
}

function planWords(i) {
  const words = { service: SERVICE.has(i) && `service it ${serviceText(SERVICE.get(i))}`, no_room: "it is due, but the workshop has no room",
    check: stateOf(i).urgent ? "check it now, since it may be due soon and its data is doubtful" : stateOf(i).status === "ok" ? "check it" : "check the unit or mend its data first", later: "it can wait" }[stateOf(i).action];
  return words && el("p", { class: stateOf(i).action === "no_room" ? "answer loud" : "answer" }, `The plan: ${words}.`);
}

function modeWords(i, history) {
  const chance = history?.modeChance ?? null, mode = stateOf(i).mode;
  return mode && el("p", {}, `If it fails, the likeliest way is ${mode}${chance === null ? "" : ` (a chance of ${chanceText(chance)})`}.`);
}

function otherParts(i) {
  const own = DATA.parts.find((part) => U.name[i].endsWith(DATA.beside + part));
  const others = own ? DATA.parts.filter((part) => part !== own).map((part) => [part, U.name[i].slice(0, -own.length) + part]) : [];
  const links = others.filter(([, name]) => U.name.includes(name)).map(([part, unit], n) => [n ? ", " : "", link({ unit }, {}, part)]);
  return links.length > 0 && el("p", {}, "Other parts of this unit: ", links, ".");
}

function survivalChart(i, history) {
  const start = DATA.hasCalendar ? Math.floor((history.seen * TIME.tick) / DAY) * DAY : 0;
  const times = unpacked(history.ahead).map((value) => (DATA.hasCalendar && value !== null ? after(value) : value));
  // Of the chances that are reached on one day, the last stands for it.
  const reached = [...DATA.levels, 1].map((level, n) => [times[n], 100 - Math.min(100 * level, history.last / 10)]);
  const points = [[start, 100], ...new Map(reached.filter(([time]) => time !== null))];
  const [x, y] = [0, 1].map((side) => points.map((point) => point[side]));
  const moment = (n) => (DATA.hasCalendar ? `on ${dateText(x[n])}` : `after ${lifeText(x[n])}`);
  const service = SERVICE.has(i) && U.serviceByDate === DATA.hasCalendar && (DATA.hasCalendar ? after(SERVICE.get(i)) : SERVICE.get(i));
  return [el("h3", {}, "The chance that it is still running, in percent"),
    U.risk[i] !== null && el("p", {}, `Its chance of failing within ${lifeText(DATA.horizon)} is ${chanceText(U.risk[i])}.`),
    chart([{ x, y, tip: (n) => `${exactly(+y[n].toFixed(1))}% ${moment(n)}` }, service !== false && { at: service, label: "planned service", colour: "good" }],
      { ...(DATA.hasCalendar ? OVER_TIME : { xLabel: `${LIFE_UNIT} from its last reading` }), yRange: [0, 100], height: 150, title: "Survival curve" })];
}

function healthWords(history, stopped) {
  if (history.onset === null) return stopped ? "Its sensors read as expected at the end of its last life." : "Its sensors read as expected.";
  return `It began to stray from its normal behaviour at about ${timeText(history.onset * TIME.tick)}.${history.health ? " An alert is raised at 50%." : ""}`;
}

function historyCharts(history, stopped) {
  let tick = 0;
  const all = history.steps.map((step) => (tick += step) * TIME.tick), latest = history.starts.at(-1);
  const first = address().get("span") === "life" ? latest : 0;
  // A null between two lives keeps their lines apart.
  const apart = (values) => values.flatMap((value, n) => (n < first ? [] : n > first && history.starts.includes(n) ? [null, value] : [value]));
  const x = apart(all), since = all[first - 1] ?? all[0];
  const events = history.events.filter(([at]) => at * TIME.tick >= since)
    .map(([at, kind]) => ({ at: at * TIME.tick, label: EVENTS[kind], colour: kind === "failure" ? "warn" : "soft" }));
  const onset = history.onset !== null && { at: history.onset * TIME.tick, label: "began to stray", colour: "good" };
  const switcher = history.starts.length > 1 && link({ span: first ? null : "life", unit: address().get("unit") ?? U.name[0] }, {}, first ? "Show earlier lives too" : "Show only the latest life");

  const sensorChart = (sensor) => {
    const [y, expected, away] = [sensor.y, sensor.expected, sensor.away].map((values) => values && apart(unpacked(values))), name = DATA.sensors[sensor.index];
    const value = (n) => (y[n] === null ? "no usable reading" : `${exactly(y[n])}${(expected?.[n] ?? null) === null ? "" : `, expected ${exactly(expected[n])}`}`);
    const marks = events.map((event) => ({ ...event, label: "" }));
    const note = sensor.silent ? el("p", { class: "warn" }, `No usable reading${sensor.silent.length ? ` since ${timeText(sensor.silent[0] * TIME.tick)}` : ""}.`)
      : el("p", {}, !sensor.gain ? "\u00a0" : history.rul && !stopped ? `Its ${onset ? "drift" : "difference from the fleet"} takes about ${lifeText(sensor.gain, TIME.unit)} off the life.` : "It has drifted.");
    return el("div", { class: "sensor" }, el("h3", {}, name), note, chart([
      expected && { x, y: expected, thin: true, colour: "good" }, ...marks, { x, y, thin: true, tip: (n) => `${timeText(x[n])}: ${value(n)}` },
    ], { ...OVER_TIME, height: 130, title: name }),
    away && chart([...marks, { x, y: away, colour: "warn", thin: true, tip: (n) => `${timeText(x[n])}: lately ${number(Math.abs(away[n]))} ${away[n] < 0 ? "below" : "above"} expected` }],
      { ...OVER_TIME, yRange: [0], height: 80, title: `${name} less what is expected` }));
  };
  const lifeChart = () => {
    const [rul, low, high] = [history.rul, history.low, history.high].map((values) => apart(unpacked(values)));
    return chart([{ x, low, y: high }, { x, y: rul, tip: (n) => `${timeText(x[n])}: ${lifeText(rul[n], TIME.unit)} left (${lifeNumber(low[n])} to ${lifeNumber(high[n])})` }, ...events],
      { ...OVER_TIME, yRange: [0], title: "Life left over time" });
  };
  const own = all.slice(latest);
  return [
    el("div", { class: "heading" }, el("h3", {}, history.rul ? `Life left as it looked at each reading, in ${LIFE_UNIT}` : ""), switcher),
    history.rul && lifeChart(),
    history.sensors.length > 0 && [
      el("h3", {}, `Health in its ${stopped ? "last" : "current"} life${history.health ? ", in percent" : ""}`), el("p", {}, healthWords(history, stopped)),
      history.health && chart([{ x: own, y: history.health, colour: "good", tip: (n) => `${timeText(own[n])}: ${history.health[n]}%` }, onset],
        { ...OVER_TIME, yRange: [0, 100], height: 120, title: "Health over time" }),
      el("h3", {}, "Its sensors, in their own units"),
      DATA.hasAlerts && el("p", {}, "Blue is what was measured, and green what was expected. Orange, below, is the smoothed difference."),
      el("div", { class: "grid small" }, history.sensors.map(sensorChart)),
    ],
  ];
}

function spectrumChart(i) {
  const unit = Object.keys(DATA.spectra).find((name) => U.name[i] === name || U.name[i].startsWith(name + DATA.beside));
  if (unit === undefined) return null;
  const { channel, top, times, y, lines } = DATA.spectra[unit], [early, latest] = y.map(unpacked);
  const [then, now] = times.map((time) => timeText(time * TIME.tick)), x = latest.map((_, n) => (n * top) / latest.length);
  return [el("h3", {}, `The envelope spectrum of ${channel}`), el("p", {}, `Blue is from ${now}, and green from ${then}. A bearing's fault shows as a peak at its own line.`),
    chart([...Object.entries(lines).map(([label, at]) => ({ at, label, colour: "soft" })), { x, y: early, thin: true, colour: "good" },
      { x, y: latest, thin: true, tip: (n) => `${number(x[n])} Hz: ${number(latest[n])}, and earlier ${number(early[n])}` }], { xLabel: "Hz", yRange: [0], title: "Envelope spectrum" })];
}

function describeUnit(i) {
  const state = stateOf(i), history = DATA.histories[i], stopped = state.stopped_by, event = lastEvent(history, stopped);
  const failure = stopped === "maintenance" && history?.events.at(-2);
  const failedFirst = failure && failure[1] === "failure" && history.steps && failure[0] >= history.steps.reduce((sum, step) => sum + step);
  return [
    el("h2", {}, U.name[i]),
    failedFirst && el("p", { class: "answer warn" }, `Failed ${when(failure[0] * TIME.tick)}.`),
    stopped ? el("p", { class: "answer warn" }, `${STOPS[stopped]}${event ? ` ${event.when}` : ""}, and has not run since.`) : [
      state.alert && el("p", { class: "answer warn" }, `Alert: ${history?.reason || "it has left its normal behaviour"}.`),
      state.status !== "ok" && el("p", { class: "answer warn" }, `Do not rely on these figures. ${faultsOf(state).text}`),
      hasLife(i) ? [outlookWords(i, history), modeWords(i, history), planWords(i), el("p", {}, `This rests on ${DATA.bases[state.rests_on]}.`)] : el("p", { class: "answer" }, `Its health is ${U.health[i]}%, which ranks it ${U.rank[i]} from the least healthy.`)],
    history && el("p", {}, `Its latest data is from ${timeText(history.seen * TIME.tick)}.`, event && !stopped && ` This life began after a ${EVENTS[event.kind]} ${event.when}.`),
    !history && el("p", {}, "This fleet is too large for every unit's history. To see this one, write the report again with --history and the unit's name."),
    otherParts(i),
    history && hasLife(i) && !stopped && survivalChart(i, history),
    spectrumChart(i),
    history?.steps && historyCharts(history, stopped),
  ];
}
