// Polls the server while the page is in view, and paints what has changed.

const POLL_MS = 2000;
const TIMEOUT_MS = 8000;
const token = new URLSearchParams(location.search).get("token");

/** What the person has chosen is kept after the # of the address, so it outlasts a reload. */
const chosen = (key) => new URLSearchParams(location.hash.slice(1)).get(key);

let overview = null;
let data = null;
let rows = null;
let lost = null;
const opened = new Set();

function pipelineName() {
  const names = overview?.pipelines.map((one) => one.pipeline) ?? [];
  return names.find((name) => name === chosen("pipeline")) ?? names[0];
}

const tableNames = () => data?.tables?.map((one) => one.namespace) ?? [];
const tableName = () => tableNames().find((name) => name === chosen("table")) ?? tableNames()[0];

function choose(choices) {
  const earlier = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  location.replace(`#${new URLSearchParams({ ...earlier, pipeline: pipelineName(), ...choices })}`);
}

function toggle(key) {
  opened.delete(key) || opened.add(key);
  render();
}

const pick = (object, keys) => Object.fromEntries(keys.split(" ").map((key) => [key, object[key]]));

function render() {
  paint("banners", banners, lost, overview?.problem);
  if (!overview) return;
  const name = pipelineName();
  const own = data?.pipeline === name ? data : null;
  const health = own?.health ?? overview.pipelines.find((one) => one.pipeline === name)?.health;
  document.title = name ? `${name}: ${STATES[health][0]} · skipprd` : "skipprd";
  paint("pipelines", navigation, overview.pipelines, name);
  paint("footer", footer, overview.config);
  paint("heading", name ? heading : nothing, name, health, own?.source, own?.sinks?.map((sink) => sink.destination));
  paint("problems", notices, own ? problemsOf(own) : []);
  if (own?.runs && (own.runs.length || own.loaded_rows || own.dead_letters)) {
    renderRuns(own);
  } else {
    paint("activity", !name ? noPipelines : own?.runs ? notRunYet : nothing, name);
    for (const id of ["figures", "tables", "runs", "letters"]) paint(id, nothing);
  }
  renderTable(own);
}

function renderRuns(own) {
  const shown = "pulse log last_success_at loaded_rows held_rows undelivered_rows dead_letters counted_at sinks";
  paint("figures", figures, { ...pick(own, shown), causes: own.causes?.length });
  const range = Object.hasOwn(RANGES, chosen("range")) ? chosen("range") : fittingRange(own.timeline);
  // Less the card's padding and border. A window may have no width for a moment.
  const width = Math.max(200, document.querySelector("main > header").clientWidth - 34);
  paint("activity", activity, bucketed(own.timeline, RANGES[range]), range, width);
  paint("tables", tables, own.tables, opened.has("all tables"));
  // The time of a run that goes on is kept current by `tick`, and needs no painting.
  const steady = (run) => (run.outcome === "running" ? { ...run, elapsed_ms: 0, last_commit_at: null } : run);
  const latest = own.runs.slice(0, opened.has("all runs") ? Infinity : FEW_RUNS).map(steady);
  paint("runs", runs, latest, own.runs.length, [...opened], opened.has("all runs"));
  paint("letters", letters, own.dead_letters, own.causes, own.causes_problem, own.running, opened.has("all causes"));
}

function renderTable(own) {
  const name = own && tableName();
  if (name == null) return ["schema", "preview"].forEach((id) => paint(id, nothing));
  const found = rows?.pipeline === own.pipeline && rows.namespace === name ? rows : {};
  const changes = own.schema_changes.filter((change) => change.namespace === name);
  paint("schema", schema, tableNames(), name, found.fields ?? (found.problem && []), changes);
  paint("preview", preview, name, found.preview, found.problem);
}

async function get(path, parameters) {
  const address = `api/${path}?${new URLSearchParams({ token, ...parameters })}`;
  const response = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.status === 403) throw new RangeError("the token is no longer valid");
  return response.json();
}

let round = 0;
let timer;

/** A later call takes over from one that still waits, so an answer never shows under another name. */
async function poll(isUrgent) {
  const own = ++round;
  const refresh = isUrgent ? { refresh: 1 } : {};
  const step = async (path, parameters, take) => {
    const answer = own === round && (await get(path, parameters));
    if (own !== round) return;
    lost = null;
    take(answer);
    render();
  };
  clearTimeout(timer);
  try {
    await step("pipelines", {}, (answer) => {
      overview = answer;
      const offset = new Date(answer.now) - Date.now();
      clockOffset = Math.abs(offset) > TIMEOUT_MS ? offset : 0;
    });
    const pipeline = pipelineName();
    if (pipeline != null) await step("pipeline", { pipeline, ...refresh }, (answer) => (data = answer));
    const namespace = data?.pipeline === pipeline ? tableName() : null;
    if (namespace != null) await step("rows", { pipeline, namespace, ...refresh }, (answer) => (rows = { ...answer, pipeline, namespace }));
  } catch (error) {
    lost = error instanceof RangeError
      ? { message: "`skipprd ui` has been started again, with a new token.", fix: "open the address that it has printed" }
      : { message: "`skipprd ui` does not answer. This is what it last said.", fix: "if it has stopped, start it again and open the new address" };
    render();
  }
  tick();
  if (own === round && !document.hidden) timer = setTimeout(poll, POLL_MS);
}

addEventListener("hashchange", () => {
  if (data?.pipeline !== pipelineName()) opened.clear();
  chosenBar = null;
  render();
  poll();
});
addEventListener("resize", render);
document.addEventListener("visibilitychange", () => document.hidden || poll());
poll();
