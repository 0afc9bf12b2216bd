// Strings only ever become text nodes and attribute values: nothing here parses markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...present(children));
  return node;
}

const present = (children) => children.flat(Infinity).filter(Boolean);

export const html = (tag, classes, ...children) =>
  fill(document.createElement(tag), classes ? { class: classes } : {}, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Changes only what differs, so that selected text, the focus and scrolling outlast an update.
export function show(id, ...children) {
  const target = document.getElementById(id);
  patch(target, fill(target.cloneNode(), {}, children));
}

function patch(target, wanted) {
  const nodes = [...wanted.childNodes];
  nodes.forEach((node, index) => {
    const old = target.childNodes[index];
    if (!old) target.append(node);
    else if (old.cloneNode().isEqualNode(node.cloneNode())) patch(old, node);
    else old.replaceWith(node);
  });
  while (target.childNodes.length > nodes.length) target.lastChild.remove();
}

export const number = (value) =>
  value.toLocaleString("en", value >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });

export function latency(ms) {
  if (ms == null) return "–";
  return ms >= 1000 ? `${number(ms / 1000)} s` : `${number(ms)} ms`;
}

export function span(seconds) {
  const units = [["d", 86400], ["h", 3600], ["min", 60]];
  const [name, size] = units.find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.max(0, Math.floor(seconds / size))} ${name}`;
}

export const clock = (time) => new Date(time * 1000).toLocaleTimeString("en-GB");
