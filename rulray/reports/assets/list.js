// A list to search, sort and page through. All of its state is in the address, so links and reloads keep it.
const NARROW = matchMedia("(max-width: 900px)");
const naturally = new Intl.Collator("en", { numeric: true }).compare;
const byNumber = (value) => (a, b) => (value(a) ?? Infinity) - (value(b) ?? Infinity) || 0;
const address = () => new URLSearchParams(location.hash.slice(1));

// A null removes its key. With `step`, the browser's Back button undoes the change.
function go(changes, step = false) {
  const state = address();
  for (const [key, value] of Object.entries(changes)) value === null ? state.delete(key) : state.set(key, value);
  history[step && `#${state}` !== location.hash ? "pushState" : "replaceState"](null, "", `#${state}`);
  dispatchEvent(new Event("hashchange"));
}

// The second click of a double click lands on whatever the first one brought under the pointer.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("a, tr[data-index]")) { event.preventDefault(); event.stopPropagation(); }
}, true);

function link(changes, attributes, ...children) {
  const onclick = (event) => {
    event.stopPropagation();
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go({ page: null, ...changes }, true);
    if ("only" in changes || "q" in changes) document.querySelector(".list").scrollIntoView({ block: "nearest" });
  };
  const kept = Object.entries(changes).filter(([, value]) => value !== null);
  return el("a", { href: `#${new URLSearchParams(kept)}`, ...attributes, onclick }, ...children);
}

const filterTile = (only, figure, words) =>
  link({ only, q: null, page: 1 }, { class: "card", "data-only": only ?? "" }, el("b", {}, figure), el("p", {}, words));

// Items are indices into `names`, already in the order of the column `first`. A column is {key, label, cell, order,
// words: [ascending, descending]}. `filter` gives {words, test} for the address's `only`. `describe` fills the panel.
// `lookUp` gives the index, or -1, for a name in the address that is not among `names`.
function listing({ id, key, title, names, text, columns, first, filter = () => null, lookUp = () => -1, placeholder, describe, size = 15 }) {
  const plain = (words) => words.toLowerCase().replaceAll("_", " ");
  const index = new Map(names.map((name, i) => [name, i])), texts = [];
  const now = { found: [], page: 0 };
  const heading = el("h3"), counter = el("p", { "aria-live": "polite" }), body = el("tbody");
  const clear = link({ only: null }, {}, "Show all"), panel = el("section", { class: "card panel", id: "detail", tabindex: -1 });
  const rowOf = (i) => body.querySelector(`[data-index="${i}"]`);

  const choose = (i) => go({ [key]: names[i], page: null }, true);
  function moveTo(place) {
    const i = now.found[Math.max(Math.min(place, now.found.length - 1), 0)];
    if (i === undefined) return;
    // On a phone the panel would take the list's place.
    go(NARROW.matches ? { page: Math.floor(now.found.indexOf(i) / size) + 1 } : { [key]: names[i], page: null });
    rowOf(i).focus();
  }
  function onRowKey(event, i) {
    const place = now.found.indexOf(i);
    const to = { ArrowDown: place + 1, ArrowUp: place - 1, PageDown: place + size, PageUp: place - size, Home: 0, End: Infinity }[event.key];
    if (event.key === "Enter") { choose(i); panel.focus({ preventScroll: true }); }
    else if (event.key === " ") choose(i);
    else if (to === -1 && event.key === "ArrowUp") search.focus();
    else if (to !== undefined) moveTo(to);
    else return;
    event.preventDefault();
  }
  function onSearchKey(event) {
    if (event.key === "ArrowDown") moveTo(now.page * size);
    else if (event.key === "Enter" && now.found.length) choose(now.found.find((i) => plain(names[i]) === plain(search.value.trim())) ?? now.found[0]);
    else return;
    event.preventDefault();
  }
  const search = el("input", { type: "search", placeholder, "aria-label": placeholder, onkeydown: onSearchKey,
    oninput: () => go({ q: search.value || null, page: 1 }) });
  // A disabled button would lose the focus.
  const turners = [["Previous", -1], ["Next", 1]].map(([words, by]) =>
    el("button", { onclick: (event) => {
      if (event.target.ariaDisabled === "true") return;
      go({ page: now.page + by + 1 });
      if (list.getBoundingClientRect().top < 0) list.scrollIntoView();
    } }, words));
  const heads = columns.map((column) => el("th", {}, el("button",
    { onclick: () => go({ sort: (now.column === column && now.sign > 0 ? "-" : "") + column.key, page: 1 }) }, column.label)));
  const row = (i) => el("tr", { "data-index": i, onclick: () => choose(i), onkeydown: (event) => onRowKey(event, i) },
    el("td", {}, link({ [key]: names[i] }, { tabindex: -1, class: names[i].length <= 24 ? "whole" : "" }, names[i])),
    columns.slice(1).map((column) => el("td", { class: column.key, "data-label": column.label }, column.cell(i))));

  function find(state) {
    const sort = state.get("sort") ?? "", query = state.get("q") ?? "", only = filter(state.get("only"));
    if (search.value !== query) search.value = query;
    const column = columns.find((one) => one.key === sort.replace(/^-/, "")) ?? columns.find((one) => one.key === first);
    const sign = sort.startsWith("-") ? -1 : 1, words = plain(query).split(/\s+/).filter(Boolean);
    if (column !== now.column || sign !== now.sign) now.order = [...names.keys()].sort((a, b) => sign * column.order(a, b) || a - b);
    const matches = (i) => words.every((word) => (texts[i] ??= plain(`${names[i]} ${text(i)}`)).includes(word));
    Object.assign(now, { column, sign, found: now.order.filter((i) => (!only || only.test(i)) && matches(i)) });
    heading.textContent = `${only?.words ?? title}, ${column.words[+(sign < 0)]}`;
    clear.hidden = !only;
    heads.forEach((head, n) => head.setAttribute("aria-sort", columns[n] !== column ? "none" : sign > 0 ? "ascending" : "descending"));
    for (const tile of document.querySelectorAll("[data-only]")) tile.setAttribute("aria-current", tile.dataset.only === state.get("only"));
  }

  function showRows(state, selected) {
    const pages = Math.max(Math.ceil(now.found.length / size), 1);
    const wanted = parseInt(state.get("page")) - 1, own = state.has(key) ? Math.floor(now.found.indexOf(selected) / size) : 0;
    now.page = Math.max(Math.min(isNaN(wanted) ? own : wanted, pages - 1), 0);
    const start = now.page * size, shown = now.found.slice(start, start + size);
    if (`${shown}` !== now.shown) body.replaceChildren(...shown.map(row));
    now.shown = `${shown}`;
    const stop = shown.includes(selected) ? selected : shown[0];
    for (const i of shown) fill(rowOf(i), { "aria-selected": i === selected, tabindex: i === stop ? 0 : -1 }, []);
    counter.textContent = shown.length ? `${number(start + 1)} to ${number(start + shown.length)} of ${number(now.found.length)}` : "Nothing matches.";
    turners.forEach((button, n) => button.setAttribute("aria-disabled", now.page === (n ? pages - 1 : 0)));
  }

  function showPanel(state, selected) {
    const name = state.get(key), open = name !== null, showing = JSON.stringify([name, selected, state.get("span")]);
    if (showing === now.showing) return;
    const wasOpen = document.body.classList.contains("open"), focused = panel.contains(document.activeElement);
    if (open && !wasOpen) now.scroll = scrollY;
    document.body.classList.toggle("open", open);
    panel.replaceChildren();
    fill(panel, {}, [link({ [key]: null, page: now.page + 1 }, { class: "back" }, "← Back to the list"),
      selected < 0 ? el("p", { class: "warn" }, open ? `This page has no ${key} ${name}.` : "Nothing matches.") : describe(selected)]);
    if (focused) panel.focus({ preventScroll: true });
    if (selected !== now.selected) panel.scrollTop = 0;
    if (NARROW.matches && open !== wasOpen) {
      scrollTo(0, open ? 0 : now.scroll);
      (open ? panel : rowOf(now.selected))?.focus({ preventScroll: true });
    } else if (open && now.showing && !NARROW.matches && panel.getBoundingClientRect().top > innerHeight - 100) panel.scrollIntoView();
    Object.assign(now, { showing, selected });
  }

  function show() {
    const state = address(), sought = JSON.stringify([state.get("q"), state.get("only")]), before = now.sought ?? sought, chosen = now.chosen;
    find(state);
    const selected = state.has(key) ? index.get(state.get(key)) ?? lookUp(state.get(key)) : now.found[0] ?? -1;
    Object.assign(now, { sought, chosen: state.get(key) });
    if (sought !== before && state.has(key) && chosen === now.chosen && !now.found.includes(selected)) return go({ [key]: null });
    showRows(state, selected);
    showPanel(state, selected);
  }
  addEventListener("hashchange", show);
  panel.addEventListener("keydown", (event) => event.key === "Escape" && (NARROW.matches ? panel.querySelector(".back").click() : rowOf(now.selected)?.focus()));
  const list = el("section", { class: "card list" }, el("div", { class: "heading" }, heading, clear), search,
    el("div", { class: "scroll" }, el("table", { id }, el("thead", {}, el("tr", {}, heads)), body)), el("div", { class: "pager" }, counter, turners));
  return { list, panel, show };
}

const nameColumn = (label, names) =>
  ({ key: "name", label, order: (a, b) => naturally(names[a], names[b]), words: ["by name", "by name, backwards"] });
