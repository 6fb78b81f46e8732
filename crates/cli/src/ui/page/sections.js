// The parts of the page. Each makes elements from its arguments alone, so `paint` can tell when to call it.

/** The word and the tone for each health of a pipeline, and for each outcome of a run. */
const STATES = {
  ok: ["OK", "good"],
  running: ["Running", "live"],
  failing: ["Failing", "bad"],
  failed: ["Failed", "bad"],
  interrupted: ["Interrupted", "warn"],
  unreadable: ["Unreadable", "bad"],
  new: ["Not run yet", "idle"],
  loading: ["Loading", "idle"],
};
const FEW_RUNS = 8;
const FEW_TABLES = 10;

const state = (name, classes = "") => h(`span.state.${STATES[name][1]}.${classes}`, STATES[name][0]);
const nothing = () => null;
const shellWord = (text) => (/^[\w./:=@+,-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
const syncCommand = (name) => command(`skipprd sync -p ${shellWord(name)} --once`);

function navigation(pipelines, chosen) {
  const link = ({ pipeline, health, last_success_at, dead_letters, pulse }) => {
    const lag = pulse?.lag_seconds ? `${duration(pulse.lag_seconds)} behind`
      : pulse?.lag_messages ? `${compact(pulse.lag_messages)} behind`
      : !pulse?.is_streaming && last_success_at && ["synced ", ago(last_success_at)];
    const href = `#${new URLSearchParams({ pipeline })}`;
    return h("a", { href, "data-key": `to ${pipeline}`, "aria-current": pipeline === chosen ? "page" : null },
      h("span.name", { title: pipeline }, pipeline),
      dead_letters > 0 && h("span.badge", { title: count(dead_letters, "dead letter") }, compact(dead_letters)),
      h("span.standing", state(health), lag && h("span.wide", lag)));
  };
  return scroller("List of pipelines", pipelines.map(link));
}

const footer = (config) => [h("code", config), h("p", "Read-only. Times are in UTC.")];

function banners(lost, problem) {
  return [
    lost && notice("warn", "The page is not being updated", lost),
    problem && notice("bad", "The config has a mistake, so no sync can start", problem),
  ];
}

function heading(name, health, source, sinks) {
  const refresh = h("button", { "data-key": "refresh", title: "Ask the sinks again now", onclick: () => poll(true) }, "Refresh");
  const route = source && h("p.route", h("span", source), h("span.arrow", { "aria-label": "to" }, "→"), h("span", sinks.join("; ")));
  return [h("h1", name), health && state(health, "pill"), refresh, route];
}

const noPipelines = () =>
  empty(h("strong", "There is no pipeline yet"), h("p", "Add one, and it will show here."),
    command("skipprd connect data-source file --pipeline NAME --name NAME --path FOLDER"));

const notRunYet = (name) =>
  empty(h("strong", "This pipeline has not run yet"), h("p", "Start a sync, and its rows will show here as they land."), syncCommand(name));

/** What keeps the pipeline from working, if anything does. */
function trouble({ health, runs = [], last_run }) {
  if (health === "failed") {
    const { error, fix } = runs.find((run) => run.verb === "sync" && run.error) ?? last_run;
    return ["bad", "The last sync failed", { message: error, fix }];
  }
  if (health === "failing") {
    const said = runs.filter((run) => run.outcome === "running").flatMap((run) => run.messages);
    const { message, fix } = said.findLast((it) => it.severity === "error" || / wait in the WAL$/.test(it.message)) ?? {};
    return ["bad", "The sync is failing, and keeps trying", { message, fix }];
  }
  const fix = "what it had committed is safe, and the next sync goes on from there";
  return health === "interrupted" && ["warn", "A sync was killed before its end", { fix }];
}

function problemsOf(data) {
  const isUnreadable = data.health === "unreadable";
  const checks = data.problem ? [] : [...(data.source_problems ?? []), ...(data.sink_problems ?? [])];
  return [
    trouble(data),
    data.problem && ["bad", isUnreadable ? "The state cannot be read" : "Its config cannot be used here", data.problem],
    ...checks.map((check) => [check.severity === "error" ? "bad" : "warn", "A check has found a problem", check]),
  ].filter(Boolean);
}

const notices = (all) => all.map((one) => notice(...one));

function lagOf({ pulse, log, last_success_at }) {
  const { lag_seconds, lag_bytes, lag_messages, is_streaming } = log ?? pulse ?? {};
  if (lag_bytes != null) return [lag_seconds == null ? size(lag_bytes) : lag_seconds ? duration(lag_seconds) : "None", `${size(lag_bytes)} of log to read`];
  if (lag_messages != null) return [number(lag_messages), "messages to read"];
  if (is_streaming) return ["Live", "input lands as it comes"];
  return last_success_at ? [ago(last_success_at, ""), "since the last good sync"] : [null, "no sync has ended well"];
}

function figures(data) {
  const figure = (label, [value, note], tone = "") =>
    h("div", h("dt", label), h(`dd.value.${value == null ? "faint" : tone}`, value ?? "Unknown"), h("dd.note", note));
  const { loaded_rows, held_rows, undelivered_rows, dead_letters, counted_at, sinks, causes } = data;
  const counted = held_rows == null ? "see Tables for why" : counted_at ? ["counted ", ago(counted_at)] : `in ${sinks[0].destination}`;
  return [
    figure("Lag", lagOf(data)),
    figure("Rows loaded", [number(loaded_rows), "over all runs"]),
    figure(sinks.length > 1 ? "Rows in the first sink" : "Rows held", [held_rows == null ? null : number(held_rows), counted]),
    figure("Undelivered", [number(undelivered_rows), undelivered_rows ? "waiting in the WAL" : "no row waits"], undelivered_rows ? "warn" : ""),
    figure("Dead letters", [number(dead_letters), !dead_letters ? "none to mend" : causes ? `of ${count(causes, "kind")}` : "to mend"], dead_letters ? "warn" : ""),
  ];
}

function activity(buckets, chosen, width) {
  const button = ([key, { label }]) =>
    h("button", { "data-key": key, "aria-pressed": key === chosen, onclick: () => choose({ range: key }) }, label);
  const ranges = h("div.segments", { role: "group", "aria-label": "Period" }, Object.entries(RANGES).map(button));
  return [titled("Activity", ranges), plots(buckets, RANGES[chosen], width)];
}

const showAll = (key, isOpen, total, few) =>
  total > few && h("button.more", { "data-key": key, "aria-expanded": isOpen, onclick: () => toggle(key) },
    isOpen ? "Show fewer" : `Show all ${number(total)}`);

function tables(all, showsAll) {
  if (!all.length) return null;
  const hasSeveral = all[0].sinks.length > 1;
  const rows = all.slice(0, showsAll ? Infinity : FEW_TABLES).map((one) => one.sinks.map((sink, at) => h("tr",
    h("td.name", at ? "" : [one.namespace, one.table !== one.namespace && h("span.faint", ` as ${one.table}`)]),
    hasSeveral && h("td.faint", sink.destination),
    at ? h("td") : figureCell(one.loaded_rows),
    figureCell(sink.held_rows),
    figureCell(sink.undelivered_rows, "warn.wide"),
    at ? h("td") : figureCell(one.dead_letters, "warn"),
    h("td.number.faint.wide", !at && one.last_loaded_at && ago(one.last_loaded_at)))));
  const reasons = new Set(all.flatMap((one) => one.sinks.map((sink) => sink.held_rows_unknown)).filter(Boolean));
  const headings = ["Table", ...(hasSeveral ? ["Sink"] : []), "Loaded#", "Held#", "~Undelivered#", "Dead letters#", "~Last loaded#"];
  return [
    titled("Tables", h("span.faint.wide", "Loaded counts every row and change. Held is what the table has now.")),
    h("div.card", table("Tables", headings, rows),
      [...reasons].slice(0, 3).map((why) => h("p.footnote", "Rows held are unknown: ", prose(why))),
      showAll("all tables", showsAll, all.length, FEW_TABLES)),
  ];
}

const runKey = (run) => `run ${run.number}`;

function runSummary(run) {
  if (run.error) return sentence(run.error);
  if (run.outcome === "interrupted") return "Killed before its end";
  const parts = [
    run.schema_changes > 0 && count(run.schema_changes, "schema change"),
    run.warnings > 0 && count(run.warnings, "warning"),
    !run.rows && run.delivered_rows > 0 && `delivered ${count(run.delivered_rows, "waiting row")}`,
  ].filter(Boolean);
  return capital(parts.join(", ") || (run.rows || run.dead_letters || run.outcome === "running" ? "" : "nothing new"));
}

function runDetails(run) {
  const row = (one) => h("tr", h("td.name", one.namespace), figureCell(one.rows), figureCell(one.dead_letters, "warn"),
    figureCell(one.repairs, "wide"), h("td.number.faint.wide", one.delivery_ms ? duration(one.delivery_ms / 1000) : "none"));
  const line = (tone, label, ...text) => h("li", h(`span.label.${tone}`, label), h("span", text));
  const said = run.messages.filter(({ message }) => message !== run.error);
  const lines = present([
    run.repeats > 0 && line("", "Repeats", `${count(run.repeats, "run")} before it went the same way, since `, stamp(run.repeats_since)),
    run.tables.map((one) => one.schema_details.map((detail) => line("", "Schema", `${one.namespace}: ${detail}`))),
    said.map(({ severity, message, count: times }) =>
      line(severity === "error" ? "bad" : "warn", capital(severity), prose(message), times > 1 && h("span.faint", ` (${number(times)} times)`))),
    run.error && line("bad", "Error", prose(run.error)),
    run.fix && line("", "Fix", prose(run.fix)),
    run.outcome === "interrupted" && line("warn", "Killed", "Its last commit was on ", stamp(run.last_commit_at)),
  ]);
  return h("tr.details", h("td", { colspan: 8 },
    run.tables.length > 0 && table(`Tables of ${runKey(run)}`, ["Table", "Rows#", "Dead letters#", "~Repairs#", "~Time in the sink#"], run.tables.map(row)),
    lines.length > 0 && h("ul.lines", lines),
    !run.tables.length && !lines.length && h("p.faint", "It has committed no rows.")));
}

function runs(shown, total, opened, showsAll) {
  if (!total) return [titled("Runs"), empty(h("p", "The history starts with the next sync."))];
  const row = (run) => {
    const [key, isOpen] = [runKey(run), opened.includes(runKey(run))];
    const tags = [run.verb !== "sync" && run.verb, run.worker && `worker ${run.worker.index}`, run.repeats > 0 && `× ${number(run.repeats + 1)}`];
    const summary = runSummary(run);
    return [h("tr.run", { onclick: () => getSelection().isCollapsed && toggle(key) },
      h("td", h("button.disclosure", { "data-key": key, "aria-expanded": isOpen, "aria-label": `Details of ${key}`,
        onclick: (event) => (event.stopPropagation(), toggle(key)) }, String(run.number))),
      h("td", stamp(run.started_at)),
      h("td", state(run.outcome)),
      h("td.summary.wide", { title: summary }, tags.map((tag) => tag && h("span.tag", tag)), summary),
      figureCell(run.rows), figureCell(run.dead_letters, "warn.wide"), figureCell(run.repairs, "wide"),
      h("td.number.faint.wide", run.outcome === "running" ? ago(run.started_at, "") : duration(run.elapsed_ms / 1000))),
    isOpen && runDetails(run)];
  };
  const headings = ["Run", "Started", "Outcome", "~Notes", "Rows#", "~Dead letters#", "~Repairs#", "~Time#"];
  return [titled("Runs"), h("div.card", table("Runs", headings, shown.map(row)), showAll("all runs", showsAll, total, FEW_RUNS))];
}

function letters(total, causes, problem, isRunning, showsAll) {
  const example = ({ error, source_uri, line, record }, at, all) => {
    const place = source_uri && `${source_uri}${line == null ? "" : `:${line}`}`;
    return [error !== all[at - 1]?.error && h("p.reason", sentence(error)),
      h("p.record", place && h("span", { title: place }, h("bdi", place)), record != null && h("code", { title: record }, record))];
  };
  const cause = (one) => h("article.cause",
    h("div", h("h3", h("b", number(one.count)), h("code", one.code), h("span.faint", `in ${one.namespace}`)),
      one.examples.map(example)),
    h("div.remedy", h("p", prose(one.advice)), one.commands.map(command)));
  const body = !total ? empty(h("p", "There are none. A record that cannot land would be kept here, with its cause."))
    : problem ? notice("warn", `${count(total, "dead letter")} cannot be shown`, problem)
    : !causes ? empty(h("p", "Reading them…"))
    : h("div.card", causes.slice(0, showsAll ? Infinity : FEW_RUNS).map(cause), showAll("all causes", showsAll, causes.length, FEW_RUNS));
  return [titled("Dead letters", total > 0 && isRunning && h("span.faint", "Stop the sync before you retry or drop them.")), body];
}

function schema(names, chosen, fields, changes) {
  const field = ({ path, type, notes }) =>
    h("tr", h("td", h("code", path)), h("td", h("code.type", type)), h("td.faint.wide.fill", notes.join(", ")));
  const change = ({ field, from, to }) => h("li",
    h(`span.sign.${!from ? "good" : !to ? "bad" : "warn"}`, { title: !from ? "added" : !to ? "removed" : "changed" }, !from ? "+" : !to ? "−" : "~"),
    h("code", field), h("code.type", [from, to].filter(Boolean).join(" → ")));
  const entry = ({ at, run, is_first, fields, unlisted_fields }) => h("li",
    h("p.faint", stamp(at), run && ` · run ${run}`),
    is_first ? h("p", `Created with ${count(unlisted_fields, "field")}`)
      : h("ul", fields.map(change), unlisted_fields > 0 && h("li.faint", `and ${number(unlisted_fields)} more`)));
  const option = (name) => h("option", { value: name, selected: name === chosen ? "" : null }, name);
  const picker = names.length > 1 && h("label.faint", "Table ",
    h("select", { "data-key": "table", onchange: ({ target }) => choose({ table: target.value }) }, names.map(option)));
  const history = changes.length ? h("ol.history", changes.toReversed().map(entry)) : h("p.footnote", "No change is on record.");
  return [titled("Schema", picker), h("div.pair",
    fields?.length ? h("div.card", table("Fields", ["Field", "Type", fields.some((one) => one.notes.length) ? "~Notes" : "~"], fields.map(field))) : empty(h("p", fields ? "It has no field yet." : "Reading it…")),
    h("div.card", h("h3.heading", "History"), scroller("History of the schema", history)))];
}

function preview(name, found, problem) {
  const kind = (at) => (found.columns[at].is_number ? "number" : "");
  const cell = (value, at) => (value == null ? h(`td.faint.${kind(at)}`, h("i", "null")) : h(`td.${kind(at)}`, { title: value.length > 40 ? value : null }, value));
  const body = problem ? notice("warn", "The rows cannot be shown", problem)
    : !found ? empty(h("p", "Reading them…"))
    : !found.rows.length ? empty(h("p", "The table has no rows."))
    : h("div.card.rows", scroller("Rows", h("table",
      h("thead", h("tr", found.columns.map((column, at) => h(`th.${kind(at)}`, { scope: "col" }, column.name)), h("td.rest"))),
      h("tbody", found.rows.map((row) => h("tr", row.map(cell), h("td.rest")))))));
  return [titled("Preview", h("span.faint", `The first rows of ${name}`)), body];
}

