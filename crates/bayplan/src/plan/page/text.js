// Numbers and names as text. A model's names reach the page only as text nodes.

const find = (selector) => document.querySelector(selector);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function size(bytes, digits = 3) {
  const power = bytes < 1024 ? 0 : Math.min(4, Math.floor(Math.log2(bytes) / 10));
  const amount = bytes / 1024 ** power;
  const rounded = amount >= 1000 ? Math.round(amount) : Number(amount.toPrecision(digits));
  return `${rounded} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

const thousands = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${thousands(count)} ${noun}${count === 1 ? "" : "s"}`;
const plainName = (node) => node.replace(/ `(.*)`$/s, " $1");

function stepsText(first, end) {
  return end - first === 1 ? `step ${first}` : `steps ${first} to ${end - 1}`;
}
