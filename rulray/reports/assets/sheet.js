// What the report prints: one sheet for the morning meeting, whatever is open on the screen.
const MOST_PRINTED = 50;

function printedSheet() {
  const all = [...U.name.keys()].filter((i) => !stateOf(i).stopped_by), isSilent = (i) => stateOf(i).silent && !stateOf(i).urgent;
  const due = all.filter((i) => !isSilent(i) && (stateOf(i).attention || stateOf(i).alert || isFlagged(i) || stateOf(i).action === "no_room"));
  const listed = (items, most, words = (i) => U.name[i]) => items.slice(0, most).map(words).join(", ") + (items.length > most ? `, and ${number(items.length - most)} more` : "");
  const line = (title, words) => el("p", {}, el("b", {}, `${title}: `), words);
  const shown = COLUMNS.filter((column) => column.key !== "range"), silent = all.filter(isSilent);
  const services = [...Map.groupBy(SERVICE, ([, time]) => time)].sort(([a], [b]) => a - b);
  return el("div", { id: "sheet" }, el("h1", {}, `${document.title}, ${weekdayText(NIGHT)}`),
    el("h2", {}, `${ROWS} that need action: ${number(due.length)} of ${number(COUNTS.rows)}`),
    due.length > 0 && table(shown.map((column) => column.label), due.slice(0, MOST_PRINTED).map((i) => [U.name[i], ...shown.slice(1).map((column) => column.cell(i))])),
    due.length > MOST_PRINTED && line("Also", listed(due.slice(MOST_PRINTED), MOST_PRINTED)),
    silent.length > 0 && line("Not heard from lately", listed(silent, MOST_PRINTED / 2)),
    DATA.changes && [el("h2", {}, `What changed since ${weekdayText(DATA.changes.since * DAY)}`), !DATA.changes.rows.length && el("p", {}, "Nothing."),
      Object.entries(CHANGES).filter(([kind]) => changed(kind).length).map(([kind, [title, words]]) => line(title, listed(changed(kind), 10, ([i, , was, now]) => `${U.name[i]} (${words(i, was, now)})`)))],
    DATA.hasRul && [el("h2", {}, "The plan"), !services.length && el("p", {}, "No service is due."),
      el("div", { class: "columns" }, services.map(([time, own]) => line(`Service ${serviceText(time)}`, listed(own.map(([i]) => i), Math.ceil(2 * MOST_PRINTED / services.length)))))]);
}
