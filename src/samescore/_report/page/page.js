"use strict";
// The lists of samples. Users' text reaches the document as text nodes alone, never as markup.

const STEP = 20;
const amount = (count) => count.toLocaleString("en");

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function rounded(value) {
  if (!Number.isFinite(value)) return value > 0 ? "∞" : "−∞";
  if (Number.isInteger(value)) return String(value);
  return Math.abs(value) < 0.001 ? value.toExponential(2) : value.toFixed(Math.abs(value) < 10 ? 4 : 2);
}

// A score that a sample lacks is NaN here, and sorts last.
const scoreOf = (scores, row) => Number(scores?.[row] ?? NaN);
const descending = (a, b) => Number.isNaN(a) - Number.isNaN(b) || (a < b) - (a > b);

function highlighted(text, pattern) {
  const parts = pattern ? text.split(pattern) : [text];
  return parts.map((part, place) => (place % 2 ? element("mark", "", part) : part));
}

class Samples {
  constructor(section) {
    this.data = JSON.parse(section.querySelector("script").textContent);
    this.list = section.querySelector("ol");
    this.status = section.querySelector("[role=status]");
    this.more = section.querySelector("button");
    for (const control of section.querySelectorAll("[name]")) {
      this[control.name] = control;
      control.addEventListener("input", () => (control.name === "search" ? this.filter() : this.sort()));
    }
    this.more.addEventListener("click", () => this.extend());

    const { models, keys } = this.data;
    for (const select of [this.model, this.other]) select.append(...models.map((each, at) => new Option(each.name, at)));
    this.other.selectedIndex = Math.min(1, models.length - 1);
    this.key.append(...keys.flatMap((each, at) => (each.higher === null ? [] : [new Option(each.name, at)])));
    this.view.parentNode.hidden = this.model.parentNode.hidden = models.length < 2;
    this.key.parentNode.hidden = !this.key.length;
    this.sort();
  }

  sort() {
    const { models, keys, ids } = this.data;
    this.disputed = this.view.value === "disputed";
    this.other.parentNode.hidden = !this.disputed;
    if (this.disputed && this.other.value === this.model.value) {
      this.other.selectedIndex = (this.model.selectedIndex + 1) % models.length;
    }
    const [own, rival] = [models[this.model.value], models[this.other.value]];
    const key = this.key.value;
    const confidence = own.scores[keys.findIndex((each) => each.name === "confidence")];
    const badness = (row) => scoreOf(own.scores[key], row) * (keys[key]?.higher ? -1 : 1);
    const gap = (row) => Math.abs(scoreOf(own.scores[key], row) - scoreOf(rival.scores[key], row));
    const first = Float64Array.from(ids, (_, row) => (this.disputed ? gap(row) : badness(row)));
    const second = Float64Array.from(ids, (_, row) => scoreOf(confidence, row));
    this.shown = this.disputed ? [own, rival] : [own];
    this.sorted = [...ids.keys()]
      .filter((row) => !this.disputed || own.codes[row] !== rival.codes[row])
      .sort((a, b) => descending(first[a], first[b]) || descending(second[a], second[b]));
    this.haystack = null;
    this.filter();
  }

  filter() {
    const { ids, target, slices, inputs } = this.data;
    const words = this.search.value.toLowerCase().split(/\s+/).filter(Boolean);
    if (words.length && !this.haystack) {
      const columns = [ids, target, ...[...slices, ...inputs].map((each) => each[1]), ...this.shown.map((each) => each.prediction)];
      const present = columns.filter(Boolean);
      this.haystack = ids.map((_, row) => present.map((column) => column[row]).join("\n").toLowerCase());
    }
    this.rows = this.sorted.filter((row) => words.every((word) => this.haystack[row].includes(word)));
    const literal = words.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
    this.pattern = words.length ? new RegExp(`(${literal.join("|")})`, "i") : null;
    this.status.textContent = this.summary(words.length > 0);
    this.list.replaceChildren();
    this.extend();
  }

  summary(searched) {
    const { total, ids, disputed } = this.data;
    const pair = [this.model.selectedIndex, this.other.selectedIndex].sort((a, b) => a - b).join(" ");
    const order = this.key.length ? "worst first" : "in the order of the dataset, as no metric scores one alone";
    return [
      this.disputed ? `The outputs differ on ${amount(disputed[pair])} of ${amount(total)} samples.` : `${amount(total)} samples, ${order}.`,
      ids.length < total ? `This page holds the ${amount(ids.length)} worst or most disputed; the folder's tables hold all.` : "",
      searched ? `${amount(this.rows.length)} found.` : "",
    ].filter(Boolean).join(" ");
  }

  extend() {
    const count = this.list.children.length;
    this.list.append(...this.rows.slice(count, count + STEP).map((row) => this.item(row)));
    this.more.hidden = this.list.children.length === this.rows.length;
  }

  item(row) {
    const { ids, target, slices, inputs, keys } = this.data;
    const marked = (text) => highlighted(text, this.pattern);
    const entry = (title, column, ...rest) => {
      const text = column?.[row] === "" ? [element("span", "aside", "(empty)")] : marked(column?.[row] ?? "");
      return [element("dt", "", title), element("dd", "", element("bdi", "", ...text), ...rest)];
    };
    const scores = (model) =>
      keys
        .map((key, at) => [key.name, scoreOf(model.scores[at], row)])
        .filter(([, value]) => !Number.isNaN(value))
        .map(([name, value]) => `${name} ${rounded(value)}`)
        .join(" · ");
    const tags = slices.map(([title, column]) => element("span", "tag", `${title}: `, ...marked(column[row])));
    return element(
      "li",
      "",
      element("div", "about", element("span", "aside", "#", ...marked(ids[row])), ...tags),
      element(
        "dl",
        "",
        ...inputs.flatMap(([title, column]) => entry(title, column)),
        ...(target ? entry("target", target) : []),
        ...this.shown.flatMap((model) => entry(model.name, model.prediction, element("span", "aside", scores(model)))),
      ),
    );
  }
}

for (const section of document.querySelectorAll("section.samples")) new Samples(section);
