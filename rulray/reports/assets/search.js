// Trials that ran longest and erred least come first: an error after 5% of its training is no rival to one at its end.
const TRIALS = DATA.trials.toSorted((a, b) =>
  (a.state === "failed") - (b.state === "failed") || b.trained_share - a.trained_share || a.loss - b.loss);
const NAMES = TRIALS.map((trial) => `${trial.trial}`);
const inState = (state) => DATA.trials.filter((trial) => trial.state === state);
const finished = inState("finished"), stopped = inState("stopped"), failed = inState("failed");
const error = (value) => (value === null ? "–" : exactly(+value.toPrecision(4)));
const setting = (trial, name) => (typeof trial[name] === "number" ? exactly(+trial[name].toPrecision(4)) : trial[name] ?? "not used");
const outcome = (trial) => (trial.state === "stopped" ? `stopped at ${number(100 * trial.trained_share)}%` : trial.state)
  + (trial.trial === DATA.winner ? ", the winner" : "") + (trial.trial ? "" : ", the defaults");

// Finished trials, stopped ones and the defaults, each in a colour.
function dots(trials, x, y, words) {
  const kinds = { soft: (trial) => trial.trial && trial.state !== "finished", main: (trial) => trial.trial && trial.state === "finished", warn: (trial) => !trial.trial };
  return Object.entries(kinds).map(([colour, test]) => {
    const some = trials.filter(test);
    return { x: some.map(x), y: some.map(y), dots: colour === "warn" ? 5.5 : 4, colour,
      tip: (i) => `Trial ${some[i].trial} (${outcome(some[i])}): ${words(some[i])}error ${error(y(some[i]))}` };
  });
}

function progress() {
  const minutes = (trial) => trial.elapsed / 60, errors = finished.map((trial) => trial.loss);
  const best = { x: finished.map(minutes), y: errors.map((_, i) => Math.min(...errors.slice(0, i + 1))), colour: "good" };
  return chart([best, ...dots([...finished, ...stopped], minutes, (trial) => trial.loss, () => "")], { xLabel: "minutes", height: 220 });
}

function effect(name) {
  const tried = TRIALS.filter((trial) => trial[name] !== null && trial.first_rung_loss !== null);
  const values = [...new Set(tried.map((trial) => trial[name]))], low = Math.min(...values);
  let place = (value) => value, xTicks;
  if (values.some((value) => typeof value !== "number")) {
    place = (value) => values.indexOf(value);
    xTicks = () => values.map((value, i) => [i, value]);
  } else if (low > 0 && Math.max(...values) > 100 * low) {
    place = Math.log10;
    xTicks = (...range) => numberTicks(...range).filter(([at]) => at % 1 === 0).map(([at]) => [at, exactly(10 ** at)]);
  }
  return chart(dots(tried, (trial) => place(trial[name]), (trial) => trial.first_rung_loss, (trial) => `${name} ${setting(trial, name)}, `), { xLabel: name, xTicks });
}

function describeTrial(i) {
  const trial = TRIALS[i], defaults = TRIALS.find((one) => !one.trial) ?? {};
  return [el("h2", {}, `Trial ${trial.trial}: ${outcome(trial)}`),
    trial.failure ? el("p", { class: "warn" }, trial.failure) : el("p", {},
      `Its error was ${error(trial.first_rung_loss)} after 5% of its training, and ${error(trial.loss)} when it ended, with an RMSE of ${error(trial.validation_rmse)} ${DATA.unit}.`),
    table(["Setting", "This trial", "The defaults"], DATA.settings.map((name) => [name, setting(trial, name), setting(defaults, name)]))];
}

const trials = listing({
  id: "trials", key: "trial", title: "All trials", names: NAMES, first: "error", placeholder: "Search by trial, outcome or value", describe: describeTrial,
  text: (i) => [outcome(TRIALS[i]), TRIALS[i].failure, ...DATA.settings.map((name) => setting(TRIALS[i], name))].join(" "),
  filter: (state) => state && { words: `Trials that ${state}`, test: (i) => TRIALS[i].state === state },
  columns: [
    nameColumn("Trial", NAMES),
    { key: "outcome", label: "Outcome", cell: (i) => outcome(TRIALS[i]), order: (a, b) => naturally(TRIALS[a].state, TRIALS[b].state), words: ["by outcome", "by outcome"] },
    { key: "error", label: "Error", cell: (i) => error(TRIALS[i].loss), order: (a, b) => a - b, words: ["best first", "worst first"] },
    ...DATA.settings.map((name) => ({ key: name, label: name, cell: (i) => setting(TRIALS[i], name), words: [`by ${name}`, `by ${name}, backwards`],
      order: (a, b) => (typeof TRIALS[a][name] === "string" ? naturally(TRIALS[a][name], TRIALS[b][name]) : byNumber((i) => TRIALS[i][name])(a, b)) })),
  ],
});

fill(MAIN, {}, [
  el("p", { class: "lead" }, `${DATA.verdict} The error is the log loss on held-out units, where age alone scores 1.`),
  tiles([[error(TRIALS[0].loss), `the least error, by trial ${DATA.winner}`], filterTile("finished", number(finished.length), "trials finished"),
    filterTile("stopped", number(stopped.length), "stopped early, for being behind"), filterTile("failed", number(failed.length), "failed")]),
  el("div", { class: "split wide" }, trials.list, trials.panel),
  el("h2", {}, "What the search found"),
  el("p", {}, "Finished trials are blue, stopped ones grey, and the defaults orange."),
  el("div", { class: "split even" },
    card("Progress", "Each trial's last error, and in green the best so far.", progress()),
    card("Which settings mattered", DATA.importance.length ? "Share in explaining the error after 5% of its training, by a random forest." : "It takes five trials to tell.",
      bars(DATA.importance, "%", 100))),
  el("h2", {}, "Error after 5% of its training, by setting"),
  el("div", { class: "grid" }, DATA.settings.map((name) => card(name, "", effect(name)))),
]);
trials.show();
