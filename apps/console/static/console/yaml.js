// Colours one line of YAML. It builds text nodes, so nothing in the line is ever read as markup.
const LINE = /^(\s*(?:- +)*)(?:([\w./-]+)(:(?=\s|$)))?([^]*)$/;

function span(name, text) {
  return Object.assign(document.createElement("span"), { className: name, textContent: text });
}

export function colour(line) {
  const [, indent, key = "", colon = "", rest] = line.match(LINE);
  const name = /^\s*#/.test(rest) ? "subtle" : /^\s*(-?[\d.]+|true|false|null)\s*$/.test(rest) ? "atom" : "";
  return [indent, span("key", key), colon, span(name, rest)];
}
