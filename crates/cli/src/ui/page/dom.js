// Elements and their text. Data only ever becomes a text node, so none of it can act as markup.

const SVG_TAGS = new Set(["svg", "g", "rect", "line", "text", "circle"]);

/** `tag` may have classes, as in "td.number". A child that is null or false is left out. */
function h(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = SVG_TAGS.has(name)
    ? document.createElementNS("http://www.w3.org/2000/svg", name)
    : document.createElement(name);
  element.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value != null) element.setAttribute(key, value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((it) => it != null && it !== false);

const painted = new Map();

/**
 * Fills the element `id` with `draw(...inputs)`, unless the inputs are as they last were. Among
 * elements that have a `data-key`, the focus and the scroll positions carry over.
 */
function paint(id, draw, ...inputs) {
  const [target, signature] = [document.getElementById(id), draw.name + JSON.stringify(inputs)];
  if (painted.get(id) === signature) return;
  painted.set(id, signature);
  const keyed = () => [...target.querySelectorAll("[data-key]")];
  const place = (it) => [it === document.activeElement, it.scrollLeft, it.scrollTop];
  const before = new Map(keyed().map((it) => [it.dataset.key, place(it)]));
  target.replaceChildren(...present([draw(...inputs)]));
  for (const element of keyed().filter((it) => before.has(it.dataset.key))) {
    const [hadFocus, left, top] = before.get(element.dataset.key);
    element.scrollTo(left, top);
    if (hadFocus) element.focus({ preventScroll: true });
  }
}

const number = (value) => value.toLocaleString("en-US");
const compact = (value) => value.toLocaleString("en-US", { notation: "compact", maximumFractionDigits: 1 });
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 10) return `${+seconds.toFixed(1)} s`;
  if (seconds < 90) return `${Math.round(seconds)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86400)} days`;
}

const size = (bytes) =>
  bytes.toLocaleString("en-US", { notation: "compact", style: "unit", unit: "byte", unitDisplay: "narrow" })
    .replace("BB", "GB");

const inUtc = (options) => new Intl.DateTimeFormat("en-GB", { timeZone: "UTC", ...options }).format;
const day = inUtc({ day: "numeric", month: "short" });
const clock = inUtc({ hour: "2-digit", minute: "2-digit" });
const moment = (at) => `${day(at)}, ${clock(at)}`;

/** By the server's clock, which a browser at the far end of a tunnel need not share. */
let clockOffset = 0;
const now = () => Date.now() + clockOffset;

function timeElement(at, text, attributes) {
  const exact = `${new Date(at).toISOString().slice(0, 19).replace("T", " ")} UTC`;
  return h("time", { datetime: at, title: exact, ...attributes }, text);
}

const stamp = (at) => timeElement(at, moment(new Date(at)));

/** As in "5 min ago". `tick` keeps it current. */
const ago = (at, suffix = " ago") => timeElement(at, since(at, suffix), { "data-suffix": suffix });

function since(at, suffix) {
  const seconds = Math.max(1, Math.round((now() - new Date(at)) / 1000));
  return duration(seconds) + suffix;
}

function tick() {
  for (const element of document.querySelectorAll("time[data-suffix]")) {
    element.textContent = since(element.dateTime, element.dataset.suffix);
  }
}

/** Our own messages put commands between backticks. */
const prose = (text) => text.split("`").map((part, at) => (at % 2 ? h("code", part) : part));
const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
/** A message may start with the name of a file or a table, which must keep its spelling. */
const sentence = (text) => (/^(a|an|another|cannot|invalid|no|not|some|the|there|this) /.test(text) ? capital(text) : text);

/** A heading that ends in # is of a column of numbers, and one that starts with ~ goes on a phone. */
function table(label, headings, rows) {
  const heading = (text) =>
    h(`th.${text.endsWith("#") ? "number" : ""}.${text.startsWith("~") ? "wide" : ""}`,
      { scope: "col" }, text.replace(/^~|#$/g, ""));
  return scroller(label, h("table", h("thead", h("tr", headings.map(heading))), h("tbody", rows)));
}

const scroller = (label, content) =>
  h("div.scroller", { "data-key": label, role: "group", "aria-label": label }, content);

/** A cell with a count, which is faint at zero. */
const figureCell = (value, classes = "") =>
  value == null
    ? h(`td.number.faint.${classes}`, "unknown")
    : h(`td.number.${value ? classes : classes.replace("warn", "") + ".faint"}`, number(value));

function command(text) {
  const copy = async ({ target }) => {
    const copied = await navigator.clipboard.writeText(text).then(() => true, () => false);
    if (!copied) getSelection().selectAllChildren(target.previousSibling);
    target.textContent = copied ? "Copied" : "Selected";
    setTimeout(() => (target.textContent = "Copy"), 1500);
  };
  const attributes = { onclick: copy, "data-key": text, "aria-label": `Copy ${text}` };
  // A line may break between two words, and not at the dashes of a flag.
  const words = text.split(/( )/).map((word) => (word === " " ? word : h("span", word)));
  return h("div.command", h("code", words), h("button", attributes, "Copy"));
}

const notice = (tone, title, { message, fix }) =>
  h(`div.notice.${tone}`, h("strong", title), message && h("p", prose(sentence(message))),
    fix && h("p.fix", prose(capital(fix))));

const empty = (...content) => h("div.card.empty", content);
const titled = (title, ...aside) => h("div.title", h("h2", title), aside);

