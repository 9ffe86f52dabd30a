"use strict";
// Small charts in SVG. Every string goes in as a text node, never as markup.
const DATA = JSON.parse(document.getElementById("data").textContent);
const MAIN = document.querySelector("main");

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}
const el = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const shape = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const number = (value) =>
  value?.toLocaleString("en", Math.abs(value) >= 10 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 2 }) ?? "–";
const exactly = (value) => value.toLocaleString("en", { maximumSignificantDigits: 12 });
const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;
const card = (title, note, ...body) => el("section", { class: "card" }, title && el("h3", {}, title), note && el("p", {}, note), ...body);
// An item is a figure and its label, or an element.
const tiles = (items) => el("div", { class: "tiles" }, items.filter(Boolean).map((item) =>
  item instanceof Node ? item : el("div", { class: "card" }, el("b", {}, item[0]), el("p", {}, item[1]))));

function numberTicks(low, high, count) {
  const rough = (high - low) / count, power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].find((factor) => factor * power >= rough) * power, first = Math.ceil(low / step);
  const values = Array.from({ length: Math.floor(high / step + 1e-6) - first + 1 }, (_, i) => (first + i) * step + 0);
  return values.map((value) => [value, exactly(value)]);
}

function axis(values, count, ticksOf = numberTicks) {
  const known = values.filter((value) => value !== null);
  let low = Math.min(...known), high = Math.max(...known);
  if (!known.length) [low, high] = [0, 1];
  if (low === high) [low, high] = [low - 1, high + 1];
  const ticks = ticksOf(low, high, count);
  return { share: (value) => (value - low) / (high - low), ticks: ticks.length > 1 ? ticks : ticksOf(low, high, 1.6 * count) };
}

// The stretches of indices between the nulls of `values`.
function stretches(values) {
  const found = [[]];
  values.forEach((value, i) => (value === null ? found.push([]) : found.at(-1).push(i)));
  return found.filter((stretch) => stretch.length);
}

// A layer is {x, y} for a line, with `dots` for points; {x, low, y} for a band; {edges, y} for columns;
// or {at, label} for a mark on the x axis. A null in `y` leaves a gap. A layer with `tip` says tip(index) of the
// point under the pointer. The chart is drawn again whenever its width changes.
function chart(layers, { xLabel = "", height = 190, yRange = [], xTicks, yTicks, title = `Chart over ${xLabel}` } = {}) {
  const svg = shape("svg", { height, role: "img", "aria-label": title });
  const tip = el("div", { class: "tip", hidden: "" }), cursor = shape("line", { class: "cursor" });
  const hide = () => { tip.hidden = true; cursor.remove(); };
  layers = layers.filter(Boolean);
  new ResizeObserver(([entry]) => {
    const width = entry.contentRect.width, top = 8, bottom = height - (xLabel ? 34 : 20);
    if (!width) return;
    const ys = axis([...yRange, ...layers.flatMap((l) => [...(l.y || []), ...(l.low || [])])], height / 36, yTicks);
    const left = 12 + 6.5 * Math.max(3, ...ys.ticks.map(([, words]) => words.length));
    const xs = axis(layers.flatMap((l) => l.x || l.edges || [l.at]), Math.max((width - left) / 70, 2), xTicks);
    const X = (v) => left + xs.share(v) * (width - left - 8), Y = (v) => bottom - ys.share(v) * (bottom - top);
    const text = (x, y, anchor, words) => shape("text", { x, y, "text-anchor": anchor }, words);
    const written = [];
    let free = -Infinity;
    const tick = ([v, words]) => {
      const half = 3.2 * words.length, x = Math.min(X(v), width - half);
      if (x - half < free) return null;
      free = x + half + 4;
      return text(x, bottom + 15, "middle", words);
    };
    const mark = (l, colour) => {
      const size = 6 * l.label.length + 6, start = X(l.at) + size > width ? X(l.at) - size : X(l.at) + 4;
      const row = [0, 1, 2].find((n) => !written.some(([at, from, to]) => at === n && from < start + size && start < to));
      written.push([row, start, start + size]);
      return [shape("line", { x1: X(l.at), x2: X(l.at), y1: top, y2: bottom, stroke: colour, "stroke-dasharray": "4 3" }),
        row !== undefined && fill(text(start, bottom - 5 - 12 * row, "start", l.label), { class: "mark", style: `fill:${colour}` }, [])];
    };
    const draw = (l) => {
      const colour = `var(--${l.colour || "main"})`, points = (y, at) => at.map((i) => `${X(l.x[i])},${Y(y[i])}`);
      const dot = (i) => shape("circle", { cx: X(l.x[i]), cy: Y(l.y[i]), r: l.dots || 1.6, fill: colour, opacity: l.dots ? 0.6 : 1 });
      if ("at" in l) return mark(l, colour);
      if (l.edges) return l.y.map((v, i) => shape("rect",
        { x: X(l.edges[i]), width: Math.max(X(l.edges[i + 1]) - X(l.edges[i]) - 1, 1), y: Y(v), height: bottom - Y(v), fill: colour },
        shape("title", {}, `${number(l.edges[i])} to ${number(l.edges[i + 1])}: ${v}`)));
      return stretches(l.y).flatMap((at) => {
        if (l.low) return shape("polygon", { points: [...points(l.y, at), ...points(l.low, at).reverse()].join(" "), fill: colour, opacity: 0.2 });
        if (l.dots || at.length === 1) return at.map(dot);
        return shape("polyline", { points: points(l.y, at).join(" "), fill: "none", stroke: colour, "stroke-width": l.thin ? 1.2 : 1.8,
          "stroke-linejoin": "round", "stroke-dasharray": l.dashed ? "4 3" : "none" });
      });
    };
    svg.replaceChildren();
    fill(svg, {}, [
      ys.ticks.map(([v, words]) => [shape("line", { x1: left, x2: width - 8, y1: Y(v), y2: Y(v), stroke: "var(--line)" }), text(left - 5, Y(v) + 4, "end", words)]),
      xs.ticks.map(tick),
      xLabel && text((left + width) / 2, height - 3, "middle", xLabel),
      layers.map(draw),
    ]);
    const told = layers.filter((l) => l.tip).flatMap((l) => l.x.flatMap((v, i) => (v === null ? [] : [{ l, i, x: X(v) }])));
    svg.onpointerleave = (event) => event.pointerType === "mouse" && hide();
    svg.onpointermove = svg.onpointerdown = (event) => {
      if (!told.length) return;
      const box = svg.getBoundingClientRect();
      const away = ({ l, i, x }) => Math.hypot(event.clientX - box.left - x, l.dots ? event.clientY - box.top - Y(l.y[i]) : 0);
      const { l, i, x } = told.reduce((best, point) => (away(point) < away(best) ? point : best));
      svg.append(fill(cursor, { x1: x, x2: x, y1: top, y2: bottom }, []));
      Object.assign(tip, { hidden: false, textContent: l.tip(i) });
      tip.style.left = `${Math.max(Math.min(x - tip.offsetWidth / 2, width - tip.offsetWidth), 0)}px`;
    };
  }).observe(svg);
  return el("div", { class: "chart" }, svg, tip);
}

const histogram = ({ edges, counts }, xLabel) => chart([{ edges, y: counts }], { xLabel, yRange: [0], height: 150 });

function bars(items, suffix = "", most = Math.max(...items.map(([, value]) => value), 1e-9)) {
  return el("div", { class: "bars" }, items.flatMap(([label, value]) => [
    el("span", {}, label),
    el("div", { class: "track" }, el("i", { style: `width:${(100 * value) / most}%` })),
    el("span", {}, number(value) + suffix),
  ]));
}

const table = (headings, rows) => el("div", { class: "scroll" }, el("table", {},
  el("thead", {}, el("tr", {}, headings.map((heading) => el("th", {}, heading)))),
  el("tbody", {}, rows.map((row) => el("tr", {}, row.map((cell) => el("td", {}, cell)))))));
