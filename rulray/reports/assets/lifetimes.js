const UNIT = DATA.rul_unit, oneOf = (value) => value?.toLocaleString("en", { maximumSignificantDigits: 3 }) ?? "no limit";
// On these axes a Weibull is a straight line.
const height = (alive) => (alive > 0 && alive < 1 ? Math.log(-Math.log(alive)) : null);
const SHARES = [0.01, 0.1, 1, 2, 5, 10, 20, 50, 80, 95, 99.9];

function probabilityPlot({ kaplan_meier: curve, weibull }) {
  const x = curve.age.map(Math.log10), ends = [x[0], x.at(-1)];
  const within = (low, high, ticks) => ticks.filter(([at]) => at >= low && at <= high);
  const powers = (low, high) => Array.from({ length: Math.ceil(high) - Math.floor(low) }, (_, i) => Math.floor(low) + i);
  const xTicks = (low, high) => (high - low < 0.7 ? numberTicks(10 ** low, 10 ** high, 4).map(([at, words]) => [Math.log10(at), words])
    : within(low, high, powers(low, high).flatMap((power) => (high - low > 2 ? [1] : [1, 2, 5]).map((n) => [power + Math.log10(n), exactly(n * 10 ** power)]))));
  const banded = curve.alive.map((_, i) => height(curve.low[i]) !== null && height(curve.high[i]) !== null);
  return chart([
    { x, y: curve.low.map((alive, i) => (banded[i] ? height(alive) : null)), low: curve.high.map(height) },
    { x, y: curve.alive.map(height), dots: 2.5, tip: (i) => `${number(100 * (1 - curve.alive[i]))}% had failed by ${oneOf(curve.age[i])} ${UNIT}` },
    { x: ends, y: ends.map((at) => weibull.shape * Math.log(10 ** at / weibull.scale)), colour: "warn" },
  ], { xLabel: `age (${UNIT})`, height: 260, title: "Probability plot", xTicks,
    yTicks: (low, high) => within(low, high, SHARES.map((share) => [height(1 - share / 100), `${share}%`])) });
}

function costPlot({ costs, run_to_failure: never, interval }) {
  const y = costs.rate.map((rate) => (100 * rate) / never);
  return chart([{ x: costs.age, y: y.map(() => 100), colour: "soft", dashed: true },
    { x: costs.age, y, tip: (i) => `At ${oneOf(costs.age[i])} ${UNIT}: ${number(y[i])}%` },
    interval !== null && { at: interval, label: "cheapest", colour: "good" }], { xLabel: `replaced at (${UNIT})`, height: 260, yRange: [0], title: "Cost against interval" });
}

const groupTable = ([name, fact]) => fact.groups && card(name, `Life against that of ${fact.against}, with the other facts alike.${fact.matters ? "" : " It could be chance."}`,
  table(["Group", "Failures", "Times as long", "90% range"], Object.entries(fact.groups).map(([label, own]) =>
    [label, number(own.failures), own.failures ? oneOf(own.ratio) : "never failed", `${oneOf(own.ratio_low)} to ${oneOf(own.ratio_high)}`])));

fill(MAIN, {}, [
  DATA.notes.map((note) => el("p", { class: "lead" }, `Note: ${note}.`)),
  Object.entries(DATA.parts).map(([name, part]) => [
    el("h2", {}, `${name && `${name}: `}${counted(part.lives, "life", "lives")}, ${counted(part.failures, "failure")}`),
    part.text.map((line) => el("p", { class: "lead" }, line)),
    part.weibull && el("div", { class: "split even" },
      card("The share that has failed", "Dots are the lives' own curve, with its 90% range. The line is the Weibull fit.", probabilityPlot(part)),
      card("Cost against interval", "In percent of the cost of running to failure.", costPlot(part))),
    el("div", { class: "grid" }, Object.entries(part.facts ?? {}).map(groupTable))]),
]);
