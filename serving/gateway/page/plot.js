import { clock, svg } from "./parts.js";

const LEFT = 54, RIGHT = 4, TOP = 26, BOTTOM = 20;
const MIN_SECONDS = 30;
const LETTER_WIDTH = 6.6;
const MARKS = {
  swap: ["good", "swap", "to"],
  rejection: ["bad", "rejected"],
  rollback: ["warn", "rollback"],
  "automatic rollback": ["warn", "rolled back"],
  "worker lost": ["warn", "worker lost"],
};

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].find((step) => step * power >= value);
}

// A gap in the values is a gap in the curve. A lone value shows as a dot.
function path(times, values, x, y) {
  const step = (value, index) => {
    const place = `${x(times[index]).toFixed(1)},${y(value).toFixed(1)}`;
    return values[index - 1] == null ? `M${place}h0` : `L${place}`;
  };
  return values.map((value, index) => (value == null ? "" : step(value, index))).join("");
}

// Each gets as many words as there is room for since the one before.
function drawMarks(marks, x, floor, hasWords) {
  return marks.map(({ time, what, version }, index) => {
    const [tone, name, joint] = MARKS[what];
    const [at, words] = [x(time), [name, version && joint, version].filter(Boolean).join(" ")];
    const room = hasWords ? at - 16 - (index ? x(marks[index - 1].time) : 0) : 0;
    const shown = [words, name].find((text) => text.length * LETTER_WIDTH < room);
    return svg("g", { class: `mark ${tone}`, "data-what": what },
      svg("title", {}, `${clock(time)} ${words}`),
      svg("line", { x1: at, x2: at, y1: hasWords ? 14 : TOP, y2: floor }),
      hasWords && svg("circle", { cx: at, cy: 14, r: 3.5 }),
      shown && svg("text", { x: at - 8, y: 18, "text-anchor": "end" }, shown));
  });
}

export class Plot {
  constructor(id, format, hasWords) {
    Object.assign(this, { node: document.getElementById(id), format, hasWords, pointer: null });
    this.node.addEventListener("pointermove", (event) => this.#point(event.clientX));
    this.node.addEventListener("pointerleave", () => this.#point(null));
    new ResizeObserver(() => this.#draw()).observe(this.node);
  }

  // Each of `series` has a `name`, which is its class, and a value for each of the times.
  update(now, times, series, marks) {
    this.data = { now, times, series, marks };
    this.#draw();
  }

  #point(clientX) {
    this.pointer = clientX && clientX - this.node.getBoundingClientRect().left;
    this.#draw();
  }

  #draw() {
    if (!this.data) return;
    const { now, times, series, marks } = this.data;
    const { width, height } = this.node.getBoundingClientRect();
    const [from, right, floor] = [Math.min(times[0] ?? now, now - MIN_SECONDS), width - RIGHT, height - BOTTOM];
    const most = roundUp(Math.max(...series.flatMap((each) => each.values), 0) || 1);
    const x = (time) => LEFT + ((right - LEFT) * (time - from)) / (now - from);
    const y = (value) => floor - ((floor - TOP) * value) / most;
    const parts = [0, most / 2, most].flatMap((value) => [
      svg("line", { class: "grid", x1: LEFT, x2: right, y1: y(value), y2: y(value) }),
      svg("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, this.format(value)),
    ]);
    const step = [5, 10, 15, 30, 60].find((seconds) => x(from + seconds) - LEFT > 110) ?? 120;
    for (let time = Math.ceil(from / step) * step; x(time) < right - 24; time += step) {
      parts.push(svg("text", { x: x(time), y: height - 3, "text-anchor": "middle" }, clock(time)));
    }
    for (const { name, values, isFilled } of series.filter((each) => each.values.some(Boolean))) {
      const d = path(times, values, x, y);
      if (isFilled) {
        parts.push(svg("path", { class: `area ${name}`, d: `${d}V${floor}H${x(times[0])}Z` }));
      }
      parts.push(svg("path", { class: `curve ${name}`, d }));
    }
    parts.push(...drawMarks(marks.filter((mark) => mark.time >= from), x, floor, this.hasWords));
    if (this.pointer && times.length) parts.push(this.#cursor(x, y, floor, width));
    this.node.replaceChildren(...parts);
  }

  #cursor(x, y, floor, width) {
    const { times, series } = this.data;
    const distances = times.map((time) => Math.abs(x(time) - this.pointer));
    const index = distances.indexOf(Math.min(...distances));
    const [at, known] = [x(times[index]), series.filter((each) => each.values[index] != null)];
    const words = [clock(times[index]), ...known.map((each) => `${each.name} ${this.format(each.values[index])}`)];
    const side = at > width / 2 ? { x: at - 8, "text-anchor": "end" } : { x: at + 8 };
    return svg("g", { class: "cursor" },
      svg("line", { x1: at, x2: at, y1: TOP, y2: floor }),
      known.map((each) => svg("circle", { class: each.name, cx: at, cy: y(each.values[index]), r: 3.5 })),
      svg("text", { ...side, y: TOP + 16 }, words.join(" · ")));
  }
}
