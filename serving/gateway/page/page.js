import { clock, html, latency, number, show, span } from "./parts.js";
import { Plot } from "./plot.js";

const POLL_MS = 1000, PATIENCE_MS = 8000;
const IDLE = [0, 0, null, null]; // the rate, that of failures, the median and the 99th percentile
const TONES = [
  [/rejected|unusable|could not|lost|last good/, "bad"],
  [/rolled back|held back|postponed|canary$/, "warn"],
  [/is live|passed/, "good"],
];

const ratePlot = new Plot("rate", number, true);
const latencyPlot = new Plot("latency", latency, false);
let data = null;

const pill = (tone, text) => html("span", `pill ${tone}`, text);
const code = (text) => text && html("code", "", text);
const small = (...words) => html("small", "", words.filter(Boolean).join(" · "));
const row = (...cells) => html("div", "row", cells);
const toneOf = (event) => TONES.find(([pattern]) => pattern.test(event.what))?.[1] ?? "plain";
const ago = (time) => `${span(data.now - time)} ago`;
const when = (time) => html("time", "", data.now - time < 86400 ? clock(time) : ago(time));
const tracksOf = (model) => data.status.models.filter((track) => track.name === model.name);
const anchorOf = (model) => `#${encodeURIComponent(model.name)}`;
const pointAt = (moment, model) =>
  moment && Object.hasOwn(moment[1], model.name) ? moment[1][model.name] : IDLE;

function showHeader() {
  const { status } = data;
  const gateways = `${status.gateway_pids.length} gateway${status.gateway_pids.length === 1 ? "" : "s"}`;
  show("state", pill(data.state === "ready" ? "good" : "bad", data.state));
  show("facts", [`port ${status.port}`, gateways, `up ${span(data.now - data.started_at)}`].join(" · "));
}

function showModels(chosen) {
  document.getElementById("models").hidden = data.models.length < 2;
  show("models", data.models.map((model) => {
    const tone = !model.ready ? "bad" : tracksOf(model).some((track) => track.problem) ? "warn" : "good";
    const [rate] = pointAt(data.moments.at(-1), model);
    const link = html("a", "", html("span", `dot ${tone}`), html("span", "", model.name), small(`${number(rate)}/s`));
    link.href = anchorOf(model);
    link.title = { bad: "not serving", warn: "its newest release is not serving", good: "serving" }[tone];
    if (model === chosen) link.setAttribute("aria-current", "page");
    return link;
  }));
}

function showProblems(tracks) {
  const problem = (tone, title, time, detail) =>
    html("div", `problem ${tone}`, html("strong", "", title), when(time), html("p", "detail", detail));
  show("problems", tracks.map(({ problem: event, monitor }) => [
    event && problem(
      toneOf(event), `${event.version ? `Version ${event.version}` : "The folder"} ${event.what}`, event.time, event.detail),
    monitor?.error && problem("warn", "The monitor is failing", monitor.polled_at, monitor.error),
  ]));
}

function showTraffic(model) {
  const points = data.moments.map((moment) => pointAt(moment, model));
  const [rate, , median, p99] = points.at(-1) ?? IDLE;
  const figure = (name, text, tone) => html("div", "", html("dt", "", name), html("dd", tone, text));
  show("figures",
    figure("Requests/s", number(rate)), figure("Median", latency(median)), figure("99th percentile", latency(p99)),
    figure("In the queue", number(model.pending)), figure("Answered", number(model.succeeded)),
    figure("Failed", number(model.failed), model.failed ? "bad" : ""), figure("Swaps", number(model.swaps)));
  const times = data.moments.map(([time]) => time);
  const marks = data.marks.filter((mark) => mark.model === model.name);
  const series = (name, index, isFilled) => ({ name, isFilled, values: points.map((point) => point[index]) });
  ratePlot.update(data.now, times, [series("rate", 0, true), series("failed", 1)], marks);
  latencyPlot.update(data.now, times, [series("median", 2), series("p99", 3)], marks);
}

function versionRows(track) {
  const { trial, candidate } = track;
  const left = trial && `${span(trial.seconds_left)} left`;
  const isCanary = trial?.canary_percent != null;
  const role = ({ version, rolled_back }) => {
    if (version === track.version) return pill("good", "live");
    if (version === trial?.predecessor) return pill("plain", "backs it up");
    return rolled_back ? pill("warn", "rolled back") : pill("plain", "kept");
  };
  return [
    candidate && row(code(candidate), pill("warn", isCanary ? "canary" : "being vetted"),
      small(isCanary && `${trial.canary_percent}% of the requests`, isCanary && left)),
    track.kept.map((kept) => row(code(kept.version), kept.label && small(`label ${kept.label}`), role(kept),
      small(kept.version === trial?.version && !isCanary && `on probation, ${left}`,
        kept.since && `went live ${ago(kept.since)}`))),
  ];
}

function showMachinery(tracks) {
  const section = (title, rows) => rows.length > 0 && [html("h2", "", title), html("div", "", rows)];
  const gibibytes = (bytes) => number(bytes / 2 ** 30);
  const monitors = new Map(tracks.filter((each) => each.monitor).map(({ monitor }) => [monitor.pid, monitor]));
  show("machinery",
    section("Steps", tracks.flatMap((track) => Object.entries(track.steps ?? {}))
      .map(([name, version]) => row(html("span", "", name), code(version)))),
    section("Workers", tracks.flatMap((track) => track.workers).map((worker) => row(
      code(worker.version), pill(worker.state === "live" ? "good" : "plain", worker.state),
      small(worker.device, worker.setup, worker.max_batch_rows > 1 && `batches of ${worker.max_batch_rows}`)))),
    section("Monitor", [...monitors.values()].map((monitor) => row(
      code(monitor.location), small(monitor.reached_at ? `reached ${ago(monitor.reached_at)}` : "never reached")))),
    section("GPUs", data.status.gpus.map((gpu) => row(html("span", "", `${gpu.id}: ${gpu.name}`), small(
      gpu.utilisation != null && `${Math.round(100 * gpu.utilisation)}% busy`,
      `${gibibytes(gpu.memory_used_bytes)} of ${gibibytes(gpu.memory_total_bytes)} GiB`)))));
}

function showHistory(tracks) {
  const events = tracks.flatMap((track) => track.history).sort((a, b) => b.time - a.time);
  show("history", events.map((event) => html("li", "",
    html("span", `dot ${toneOf(event)}`),
    html("div", "", code(event.version) || "The folder", ` ${event.what}`, html("p", "detail", event.detail)),
    when(event.time))));
}

function render() {
  if (!data) return;
  showHeader();
  const model = data.models.find((each) => anchorOf(each) === location.hash) ?? data.models[0];
  document.getElementById("empty").hidden = Boolean(model);
  document.getElementById("layout").hidden = !model;
  if (!model) return;
  const tracks = tracksOf(model);
  document.title = `${model.name} · hotserve`;
  showModels(model);
  show("title", html("h1", "", model.name), !model.ready && pill("bad", "not serving"), small(tracks[0].folder));
  showProblems(tracks);
  showTraffic(model);
  const versions = tracks.map(versionRows).flat(2).filter(Boolean);
  show("versions", versions.length ? versions : small("None has served yet."));
  showMachinery(tracks);
  showHistory(tracks);
}

async function poll() {
  setTimeout(poll, POLL_MS);
  if (document.hidden || poll.isBusy) return;
  poll.isBusy = true;
  const news = await fetch("page.json", { signal: AbortSignal.timeout(PATIENCE_MS) })
    .then((reply) => reply.json())
    .catch(() => null);
  poll.isBusy = false;
  document.body.classList.toggle("stale", !news);
  if (!news) return show("state", pill("bad", "no answer"));
  data = news;
  render();
}

addEventListener("hashchange", render);
poll();
