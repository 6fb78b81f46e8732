// Bar plots of the timeline, as SVG.

/** Which slots of the timeline each range takes, and how many bars of how many seconds it has. */
const RANGES = {
  "1h": { label: "Hour", slots: "minutes", bars: 60, seconds: 60, per: "minute", ticks: 900 },
  "2d": { label: "2 days", slots: "hours", bars: 48, seconds: 3600, per: "hour", ticks: 43200 },
  "7d": { label: "Week", slots: "hours", bars: 56, seconds: 10800, per: "3 hours", ticks: 86400 },
  "30d": { label: "Month", slots: "days", bars: 30, seconds: 86400, per: "day", ticks: 604800 },
  "1y": { label: "Year", slots: "days", bars: 52, seconds: 604800, per: "week", ticks: 7862400 },
};
/** 1970 began on a Thursday, and weeks begin on Mondays. */
const FIRST_MONDAY = 4 * 86400;

/** The shortest range that shows all that has happened. It is a year only if a month shows nothing. */
function fittingRange(timeline) {
  const ages = (slots) => Object.keys(timeline[slots]).map((start) => now() / 1000 - start);
  const total = (slots) => Object.values(timeline[slots]).flat().reduce((sum, it) => sum + it, 0);
  const fits = ({ slots, bars, seconds }) =>
    total(slots) === total("days") && ages(slots).every((age) => age < (bars - 1) * seconds);
  const isRecent = ages("days").some((age) => age < 29 * 86400);
  return ["1h", "2d", "7d"].find((key) => fits(RANGES[key])) ?? (isRecent ? "30d" : "1y");
}

function bucketed(timeline, { slots, bars, seconds }) {
  const index = (time) => Math.floor((time - FIRST_MONDAY) / seconds);
  const first = index(now() / 1000) - bars + 1;
  const buckets = Array.from({ length: bars }, (_, at) => (
    { start: (first + at) * seconds + FIRST_MONDAY, rows: 0, letters: 0, failures: 0 }));
  for (const [start, [rows, letters, failures]] of Object.entries(timeline[slots])) {
    const bucket = buckets[index(start) - first];
    if (!bucket) continue;
    bucket.rows += rows;
    bucket.letters += letters;
    bucket.failures += failures;
  }
  return buckets;
}

/** A round number at or above `value`, whose half is whole. */
function ceiling(value) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  const candidates = [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].map((step) => Math.round(step * magnitude));
  return candidates.find((it) => it >= Math.max(value, 2) && it % 2 === 0);
}

/** The bar that the pointer or the arrow keys have chosen, in both plots. */
let chosenBar = null;

function plots(buckets, range, width) {
  const series = [
    { key: "rows", title: "Rows loaded", height: 150, hasFailures: true },
    { key: "letters", title: "Dead letters", height: 96 },
  ].map((one) => plot(one, buckets, range, width));
  const choose = (at) => {
    chosenBar = at == null ? null : Math.max(0, Math.min(buckets.length - 1, at));
    series.forEach(({ show }) => show(chosenBar));
  };
  const onkeydown = (event) => {
    const from = chosenBar ?? buckets.length;
    const moves = { ArrowLeft: from - 1, ArrowRight: from + 1, Home: 0, End: buckets.length, Escape: null };
    if (!(event.key in moves)) return;
    event.preventDefault();
    choose(moves[event.key]);
  };
  const point = (event) => choose(series[0].barAt(event.clientX));
  choose(chosenBar);
  return h("div.card.plots", {
    tabindex: 0, role: "group", "data-key": "plots",
    "aria-label": "Rows and dead letters over time. The arrow keys read each bar.",
    onkeydown, onpointermove: point, onpointerdown: point,
    onpointerleave: ({ pointerType }) => pointerType === "mouse" && choose(null),
    onblur: ({ relatedTarget }) => relatedTarget && choose(null),
  }, series.map(({ figure }) => figure));
}

function plot({ key, title, height, hasFailures }, buckets, range, width) {
  const [left, top, bottom] = [38, 8, height - (hasFailures ? 30 : 22)];
  const step = (width - left) / buckets.length;
  const gap = Math.min(step * 0.28, 8);
  const sum = (name) => buckets.reduce((total, bucket) => total + bucket[name], 0);
  const most = ceiling(Math.max(...buckets.map((bucket) => bucket[key])));
  const y = (value) => bottom - ((bottom - top) * value) / most;
  const middle = (at) => left + (at + 0.5) * step;

  const grid = (sum(key) ? [0, most / 2, most] : [0]).map((value) => [
    h(value ? "line.grid" : "line.axis", { x1: left, x2: width, y1: y(value), y2: y(value) }),
    h("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, compact(value)),
  ]);
  const every = range.ticks * (width < 500 && range.bars * range.seconds > 5 * range.ticks ? 2 : 1);
  const labels = buckets.map(({ start }, at) =>
    (start - FIRST_MONDAY) % every === 0 && middle(at) < width - 18 &&
    h("text", { x: middle(at), y: height - 4, "text-anchor": "middle" },
      (start % 86400 ? clock : day)(start * 1000)));
  const bars = buckets.map((bucket, at) => {
    const tall = Math.max(2, bottom - y(bucket[key]));
    return bucket[key] > 0 &&
      h("rect.bar", { x: left + at * step + gap / 2, y: bottom - tall, width: step - gap, height: tall, rx: Math.min(2, step / 6) });
  });
  const marks = buckets.map(({ failures }, at) =>
    hasFailures && failures > 0 && h("circle.failure", { cx: middle(at), cy: bottom + 8, r: Math.min(3, step / 2.2) }));
  const nothing = !sum(key) &&
    h("text.nothing", { x: (left + width) / 2, y: (top + bottom) / 2 + 4, "text-anchor": "middle" }, "None in this period");
  const cursor = h("rect.cursor", { y: 0, width: step, height: bottom });
  const summary = `${title} per ${range.per}: ${number(sum(key))} in all`;
  const svg = h("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": summary },
    cursor, grid, labels, bars, marks, nothing);

  const reading = h("span.reading", { "aria-live": "polite" });
  const show = (at) => {
    const bucket = buckets[at];
    const failures = hasFailures && (bucket?.failures ?? sum("failures"));
    const when = bucket && (range.seconds < 86400 ? moment : day)(bucket.start * 1000);
    cursor.setAttribute("x", left + (at ?? 0) * step);
    cursor.setAttribute("visibility", bucket ? "visible" : "hidden");
    reading.replaceChildren(...present([
      failures > 0 && h("span.failures", count(failures, "failure")),
      h("b", number(bucket?.[key] ?? sum(key))),
      bucket ? ` ${range.seconds === 86400 ? "on" : "from"} ${when}` : " in all",
    ]));
  };
  const barAt = (x) => Math.floor((x - svg.getBoundingClientRect().left - left) / step);
  const caption = h("figcaption", h("span", h("b", title), h("span.wide", ` per ${range.per}`)), reading);
  return { figure: h(`figure.${key}`, caption, svg), show, barAt };
}

