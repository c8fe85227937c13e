"use strict";
// The lists of samples. Users' text reaches the document as text nodes alone, never as markup.

const STEP = 20;
const EAGER = 20;
// The characters that a long text shows at each end.
const ENDS = 300;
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

// Search ignores case, and takes typographic apostrophes and quotes for plain ones.
const APOSTROPHES = "['‘’ʼ`´]";
const QUOTES = '["“”„«»]';
function patternOf(word) {
  const literal = word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return literal.replace(new RegExp(APOSTROPHES, "g"), APOSTROPHES).replace(new RegExp(QUOTES, "g"), QUOTES);
}

// The titles of what happened to a sample. Other texts, such as a judge's reason, follow under their own names.
const TEXTS = { model_input: "model input", reasoning: "reasoning", output: "output", finish_reason: "finish reason" };
const FOLDED = new Set([TEXTS.model_input, TEXTS.reasoning]);

class Samples {
  constructor(section) {
    this.data = JSON.parse(section.querySelector("script").textContent);
    this.list = section.querySelector("ol");
    this.status = section.querySelector("[role=status]");
    this.more = section.querySelector("button.more");
    for (const control of section.querySelectorAll("[name]")) {
      this[control.name] = control;
      control.addEventListener("input", () => (control.name === "search" ? this.filter() : this.sort()));
    }
    this.more.addEventListener("click", () => this.extend());

    const { models, keys, columns, ids } = this.data;
    this.all = [...columns[ids].rows.keys()];
    for (const select of [this.model, this.other]) select.append(...models.map((each, at) => new Option(each.name, at)));
    this.other.selectedIndex = Math.min(1, models.length - 1);
    this.key.append(...keys.flatMap((each, at) => (each.higher === null ? [] : [new Option(each.name, at)])));
    this.view.parentNode.hidden = this.model.parentNode.hidden = models.length < 2;
    this.key.parentNode.hidden = !this.key.length;
    this.sort();
  }

  // A text, a list of texts, or null.
  cell(column, row) {
    const value = this.data.columns[column]?.rows[row] ?? null;
    return typeof value === "string" ? this.data.columns[column].start + value : value;
  }

  sort() {
    const { models, keys } = this.data;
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
    const first = Float64Array.from(this.all, this.disputed ? gap : badness);
    const second = Float64Array.from(this.all, (row) => scoreOf(confidence, row));
    this.shown = this.disputed ? [own, rival] : [own];
    this.sorted = this.all
      .filter((row) => !this.disputed || own.codes[row] !== rival.codes[row])
      .sort((a, b) => descending(first[a], first[b]) || descending(second[a], second[b]));
    this.haystack = [];
    this.filter();
  }

  get controls() {
    return JSON.stringify([this.view, this.model, this.other, this.key, this.search].map((each) => each.value));
  }

  isStale() {
    return this.controls !== this.listed;
  }

  filter() {
    this.listed = this.controls;
    const words = this.search.value.split(/\s+/).filter(Boolean).map(patternOf);
    const patterns = words.map((word) => new RegExp(word, "i"));
    this.rows = this.sorted.filter((row) => patterns.every((each) => each.test((this.haystack[row] ??= this.textOf(row)))));
    this.pattern = words.length ? new RegExp(`(${words.join("|")})`, "i") : null;
    this.status.textContent = this.summary(words.length > 0);
    this.list.replaceChildren();
    this.extend();
  }

  summary(searched) {
    const { total, disputed } = this.data;
    const pair = [this.model.selectedIndex, this.other.selectedIndex].sort((a, b) => a - b).join(" ");
    const order = this.key.length ? "worst first" : "in the order of the dataset, as no metric scores one alone";
    return [
      this.disputed ? `The outputs differ on ${amount(disputed[pair])} of ${amount(total)} samples.` : `${amount(total)} samples, ${order}.`,
      this.all.length < total ? `This page holds the ${amount(this.all.length)} worst or most disputed${this.lacking(pair)}; the folder's tables hold all.` : "",
      searched ? `${amount(this.rows.length)} found.` : "",
    ].filter(Boolean).join(" ");
  }

  lacking(pair) {
    const [own, key] = [this.shown[0], this.key.value];
    const whole = this.disputed ? this.data.disputed[pair] : own.errors[key];
    if (whole == null) return "";
    const wrong = this.data.keys[key]?.higher ? 0 : 1;
    const held = this.disputed ? this.sorted.length : own.scores[key].filter((score) => score === wrong).length;
    return `, and lacks ${amount(whole - held)} of the ${amount(whole)} ${this.disputed ? "disagreements" : "errors"}`;
  }

  extend() {
    const count = this.list.children.length;
    this.list.append(...this.rows.slice(count, count + STEP).map((row) => this.item(row)));
    this.more.hidden = this.list.children.length === this.rows.length;
  }

  // All that is shown of a sample, from which both its item and its searchable text are made.
  sample(row) {
    const titled = (columns) => columns.map(([title, column]) => [title, this.cell(column, row)]);
    const models = this.shown.map((model) => {
      const texts = new Map(titled(model.texts));
      const options = texts.get("options");
      const named = (column) => options?.[this.cell(column, row)] ?? this.cell(column, row);
      const others = [...texts].filter(([name]) => name !== "options" && !Object.hasOwn(TEXTS, name));
      const [answer, output] = [named(model.prediction), texts.get("output")];
      const isExtracted = output != null && output !== answer;
      const own = [
        [TEXTS.model_input, texts.get("model_input")],
        [TEXTS.reasoning, texts.get("reasoning")],
        [TEXTS.output, output],
        [isExtracted ? "answer" : "prediction", output === answer ? null : answer],
        [TEXTS.finish_reason, texts.get("finish_reason")],
        ...others.map(([name, text]) => [name.replaceAll("_", " "), text]),
      ];
      const scores = this.data.keys
        .map((key, at) => [key.name, scoreOf(model.scores[at], row)])
        .filter(([, value]) => !Number.isNaN(value))
        .map(([name, value]) => `${name} ${rounded(value)}`);
      const given = [...titled(model.inputs), ["options", options], ["target", options ? null : named(model.target)]];
      const [right, chosen] = [model.target, model.prediction].map((column) => this.cell(column, row));
      return { name: model.name, scores: scores.join(" · "), given, own, options, right, chosen };
    });
    const present = (fields) => fields.filter(([, value]) => value != null);
    const same = (a, b) => a[0] === b[0] && String(a[1]) === String(b[1]);
    const shared = present(models[0].given).filter((field) => models.every((each) => each.given.some((other) => same(field, other))));
    for (const model of models) {
      model.fields = present([...model.given.filter((field) => !shared.some((other) => same(field, other))), ...model.own]);
    }
    const tags = titled(this.shown[0].slices).map(([title, value]) => `${title}: ${value ?? ""}`);
    return { id: `#${this.cell(this.data.ids, row)}`, tags, shared, models };
  }

  textOf(row) {
    const { id, tags, shared, models } = this.sample(row);
    const fields = [...shared, ...models.flatMap((model) => model.fields)];
    return [id, ...tags, ...fields.flatMap(([, value]) => value)].join("\n");
  }

  marked(text) {
    const parts = this.pattern ? text.split(this.pattern) : [text];
    return parts.map((part, place) => (place % 2 ? element("mark", "", part) : part));
  }

  // A long text shows its start and its end until it is opened, unless the search has found something in it.
  text(text, isWhole) {
    if (text === "") return element("span", "aside", "(empty)");
    if (isWhole || text.length <= 3 * ENDS || this.pattern?.test(text)) return element("bdi", "", ...this.marked(text));
    const letters = [...text];
    const button = element("button", "", `… ${amount(Math.max(0, letters.length - 2 * ENDS))} more characters …`);
    const made = element("bdi", "", letters.slice(0, ENDS).join(""), button, letters.slice(Math.max(ENDS, letters.length - ENDS)).join(""));
    button.addEventListener("click", () => made.replaceChildren(text));
    return made;
  }

  options(options, models) {
    const items = options.map((option, at) => {
      const isRight = models[0].right === String(at);
      const choosers = models.filter((model) => model.chosen === String(at));
      const chosen = choosers.map((model) => (this.disputed ? `chosen by ${model.name}` : "chosen"));
      const tags = [...(isRight ? ["right"] : []), ...chosen].map((word) => element("span", `tag ${isRight ? "win" : "loss"}`, word));
      return element("li", "", this.text(option), ...tags);
    });
    return element("ol", "options", ...items);
  }

  fields(fields, models) {
    return fields.flatMap(([title, value]) => {
      const text = Array.isArray(value) ? value.join("\n") : value;
      let content = value === models[0].options ? this.options(value, models) : this.text(text, FOLDED.has(title));
      if (FOLDED.has(title)) {
        content = element("details", "", element("summary", "", `${amount([...text].length)} characters`), content);
        content.open = Boolean(this.pattern?.test(text));
      }
      return [element("dt", "", title), element("dd", "", content)];
    });
  }

  item(row) {
    const { id, tags, shared, models } = this.sample(row);
    const heading = (model) => element("div", "model", element("b", "", model.name), element("span", "aside", model.scores));
    return element(
      "li",
      "",
      element("div", "about", element("span", "aside", ...this.marked(id)), ...tags.map((tag) => element("span", "tag", ...this.marked(tag)))),
      element("dl", "", ...this.fields(shared, models)),
      ...models.flatMap((model) => [heading(model), element("dl", "", ...this.fields(model.fields, [model]))]),
    );
  }
}

// The first lists are made at once, and the others as they come near the screen.
const lists = [];
const sections = [...document.querySelectorAll("section.samples")];
const nearing = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      nearing.unobserve(target);
      lists.push(new Samples(target.querySelector("section.samples")));
    }
  },
  { rootMargin: "100%" },
);
for (const section of sections.slice(0, EAGER)) lists.push(new Samples(section));
for (const section of sections.slice(EAGER)) nearing.observe(section.closest("article"));

// After Back, a browser may put earlier values into the controls without any event.
addEventListener("pageshow", () => setTimeout(() => lists.forEach((list) => list.isStale() && list.sort())));

// A table that is larger than its box says so, since some systems hide scroll bars.
const resized = new ResizeObserver((entries) => {
  const boxes = entries.map(({ target: box }) => [box, box.scrollWidth > box.clientWidth + 1, box.scrollHeight > box.clientHeight + 1]);
  requestAnimationFrame(() => {
    for (const [box, isWider, isTaller] of boxes) {
      if (box.previousElementSibling?.matches(".overflow")) box.previousElementSibling.remove();
      box.classList.toggle("scrolls", isWider);
      const more = [isWider && "columns →", isTaller && "rows ↓"].filter(Boolean);
      if (more.length) box.before(element("p", "overflow", `Scroll for more ${more.join(" and ")}`));
    }
  });
});
for (const box of document.querySelectorAll(".scroll")) resized.observe(box);
