// Building and updating elements. Strings only ever become text nodes, so markup in a name stays text.

const SVG = "http://www.w3.org/2000/svg", SVG_TAGS = new Set(["svg", "line", "text"]);

// h("a.card.old", { href, onclick }, "text", child). Children may be nested in arrays; false, null and "" are left out.
// The attribute `key` names an element among its siblings, so that it keeps its focus when a list is reordered.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag) ? document.createElementNS(SVG, tag) : document.createElement(tag || "div");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  const className = [...classes, attributes.class].flat().filter(Boolean).join(" ");
  element.properties = {};
  for (const [name, value] of Object.entries({ ...attributes, class: className || null })) {
    if (name === "key" || name === "model" || name.startsWith("on")) element.properties[name] = value;
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return Object.assign(element, element.properties);
}

// Changes only what differs. The page is redrawn every second, and that must not cost a tap, a selection or the focus.
export function patch(parent, ...children) {
  const focused = document.activeElement, unused = [...parent.childNodes];
  const nodes = present(children).map((child) => {
    const wanted = child instanceof Node ? child : new Text(child);
    const index = unused.findIndex((old) => old.nodeName === wanted.nodeName && old.key === wanted.key);
    return index < 0 ? wanted : update(unused.splice(index, 1)[0], wanted);
  });
  unused.forEach((old) => old.remove());
  nodes.forEach((node, i) => parent.childNodes[i] === node || parent.insertBefore(node, parent.childNodes[i] ?? null));
  if (focused.isConnected && document.activeElement !== focused) focused.focus({ preventScroll: true });
}

function update(old, wanted) {
  if (old instanceof Text) {
    if (old.data !== wanted.data) old.data = wanted.data;
    return old;
  }
  for (const name of old.getAttributeNames()) if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const name in old.properties) if (!(name in wanted.properties)) old[name] = null;
  Object.assign(old, wanted.properties, { properties: wanted.properties });
  if (!("model" in wanted.properties)) patch(old, ...wanted.childNodes); // one with a model draws itself
  return old;
}

function present(children) {
  return children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");
}
