// Replaces the still picture in `host` with the viewer.
const start = async (host) => {
  const view = JSON.parse(host.dataset.view), SIDES = ["queries", "keys"];
  for (const each of view.maps) each.values = await unpack(each.weights);
  if (host.shadowRoot) return;
  // `pinned` and `pointed` are tokens, as { side, index, text }; `cell` is a [query, key] of the large map.
  let { layer, head: number } = view, scale = SCALES[0], map, head, small, tokens, pinned, pointed, cell;

  // A shadow root keeps out the page's styles and MathJax, and hides the picture. Text takes the page's colour.
  const shadow = host.attachShadow({ mode: "open" });
  make("style", shadow, {}, host.dataset.style);
  const root = make("div", shadow, { class: "viewer", role: "group", "aria-label": `Attention viewer: ${view.title}` });
  make("b", root, {}, view.title);
  make("p", root, { class: "warning caveats" }, view.caveats);
  choices(root, "Show:", view.maps.map((each) => each.name), view.map, showMap).hidden = view.maps.length < 2;
  choices(root, "Shading:", SCALES.map((each) => each.name), 0, (i) => { scale = SCALES[i]; paintSmall(); showHead(); });
  const faults = make("p", root, { class: "warning faults" }), panes = make("div", root, { class: "panes" });
  const maps = make("div", panes, { class: "maps" }), grid = make("div", maps, { class: "grid" });
  const large = make("div", maps, { class: "large", "aria-hidden": true });
  const picture = make("canvas", large), band = make("div", large, { class: "band" });
  const legend = make("div", maps, { class: "legend" });
  const detail = make("div", panes, { class: "detail" }), name = make("b", detail, { class: "name" });
  const reading = make("p", detail, { class: "reading", role: "status" }), links = make("div", detail, { class: "links" });
  const column = (side) => make("div", links, { class: side, role: "toolbar", "aria-orientation": "vertical", "aria-label": side });
  const left = column("queries"), lines = make("canvas", links, { "aria-hidden": true }), right = column("keys");
  make("p", root, { class: "help" }, `A map has a row for each query and a column for each key. ${view.remark} ` +
    "Tab moves between groups, and the arrow keys within one. Enter pins a token, and Escape lets it go.");

  root.onkeydown = (event) => {
    if (!event.ctrlKey && !event.metaKey && !event.altKey) event.stopPropagation();
    if (event.key === "Escape") { pinned = pointed = cell = null; showToken(); }
  };
  const under = (event) => {
    const box = picture.getBoundingClientRect(), place = (share, n) => Math.max(0, Math.min(n - 1, Math.floor(share * n)));
    return [place((event.clientY - box.top) / box.height, head.Q), place((event.clientX - box.left) / box.width, head.K)];
  };
  large.onmousemove = (event) => { cell = under(event); showToken(); };
  large.onmouseleave = () => { cell = null; showToken(); };
  large.onclick = (event) => {
    cell = under(event);
    pinned = token(0, cell[0]);
    tokens[0][cell[0]].focus({ preventScroll: true });
    showToken();
  };
  const token = (side, index) => ({ side, index, text: map[SIDES[side]][index] });
  const pin = () => (pinned && map[SIDES[pinned.side]][pinned.index] === pinned.text ? pinned : null);
  const paintSmall = () => small.forEach(([canvas, each]) => paint(canvas, each, scale));

  function showMap(index) {
    map = view.maps[index];
    [layer, number] = [Math.min(layer, map.layers - 1), Math.min(number, map.heads - 1)];
    pointed = cell = null;
    faults.textContent = map.faults;
    const Q = map.queries.length, K = map.keys.length;
    root.style.cssText = `--heads:${map.heads};--queries:${Q};--keys:${K}`;
    large.style.height = `${Math.max(2 * Q, 40, Math.min(300, (300 * Q) / K))}px`;
    buildGrid();
    tokens = [left, right].map(buildTokens);
    paintSmall();
    showHead();
  }

  function buildGrid() {
    grid.replaceChildren();
    if (map.heads * (map.keys.length + 4) > 564) panes.before(grid); // too wide to stand beside the tokens
    else maps.prepend(grid);
    grid.hidden = map.layers * map.heads === 1;
    const table = make("table", grid, { class: "heads", role: "grid", "aria-label": "Layers down, heads across" });
    const header = make("tr", table);
    make("th", header, {}, "head");
    for (let h = 0; h < map.heads; h++) make("th", header, { scope: "col" }, h + 1);
    small = [];
    for (let l = 0; l < map.layers; l++) {
      const row = make("tr", table);
      make("th", row, { scope: "row" }, `L${l + 1}`);
      for (let h = 0; h < map.heads; h++) {
        const each = headOf(map, l, h);
        const button = make("button", make("td", row), { type: "button", title: each.name, "aria-label": each.name });
        small.push([make("canvas", button), each]);
      }
    }
    chooser(small.map(([canvas]) => canvas.parentNode), map.heads, layer * map.heads + number, (i) => {
      [layer, number] = [Math.floor(i / map.heads), i % map.heads];
      showHead();
    });
  }

  function buildTokens(parent, side) {
    parent.replaceChildren();
    const buttons = map[SIDES[side]].map((text, index) => {
      const button = make("button", parent, { type: "button", class: "token", title: text });
      make("span", button, { class: "weight" });
      make("bdi", button, {}, text);
      button.onmouseenter = button.onfocus = () => { pointed = token(side, index); showToken(); };
      button.onmouseleave = button.onblur = () => { pointed = null; showToken(); };
      button.onclick = () => {
        pinned = pin()?.side === side && pinned.index === index ? null : token(side, index);
        showToken();
      };
      button.onkeydown = (event) => {
        if (event.key === ["ArrowRight", "ArrowLeft"][side]) (tokens[1 - side][index] ?? tokens[1 - side].at(-1)).focus();
      };
      return button;
    });
    roving(buttons, 1);
    if (pin()?.side === side) tabStop(buttons, pinned.index);
    return buttons;
  }

  function showHead() {
    head = small[layer * map.heads + number][1];
    name.textContent = `${head.name}: queries on the left look at keys on the right`;
    paint(picture, head, scale);
    legend.replaceChildren();
    make("div", legend, { class: "ramp" });
    const ticks = make("div", legend);
    for (const shade of [0, 0.5, 1]) make("span", ticks, {}, figure(scale.weight(shade, head.largest), 2));
    legend.append(scale.note);
    tokens[0].forEach((button, q) => button.classList.toggle("odd", !(Math.abs(head.sum(q) - 1) <= view.tolerance)));
    showToken();
  }

  function showToken() {
    const chosen = pin() ?? (cell ? token(0, cell[0]) : pointed);
    const weight = (other) => (chosen.side ? head.at(other, chosen.index) : head.at(chosen.index, other));
    tokens.forEach((buttons, side) => buttons.forEach((button, i) => {
      const w = chosen && chosen.side !== side ? weight(i) : null, own = chosen?.side === side && chosen.index === i;
      button.firstChild.textContent = w === null ? "" : figure(w, Math.abs(w) < 0.001 ? 2 : 3);
      button.style.background = w === null ? "" : css(ink(w, head, scale), 0.55);
      button.classList.toggle("active", own);
      button.setAttribute("aria-pressed", own && chosen === pinned);
      button.setAttribute("aria-label", `${["query", "key"][side]} ${i + 1}, ${button.title}${w === null ? "" : `, weight ${figure(w)}`}`);
    }));
    band.hidden = !chosen;
    if (chosen) {
      const n = chosen.side ? head.K : head.Q, from = `${(100 * chosen.index) / n}%`, to = `${(100 * (n - 1 - chosen.index)) / n}%`;
      band.style.inset = chosen.side ? `0 ${to} 0 ${from}` : `${from} 0 ${to} 0`;
    }
    reading.textContent = chosen ? describe(chosen, weight) : "Point at a token for its weights. Click to pin it.";
    drawLines(chosen);
  }

  function describe(chosen, weight) {
    const quote = (text) => `“\u2068${text.length > 24 ? `${[...text].slice(0, 23).join("")}…` : text}\u2069”`;
    const strongest = tokens[1 - chosen.side].reduce((best, _, i) => (weight(i) > weight(best) ? i : best), 0);
    const asked = pointed && pointed.side !== chosen.side, other = asked ? pointed.index : strongest;
    const [q, k] = cell ?? (chosen.side ? [other, chosen.index] : [chosen.index, other]);
    return `${chosen === pinned ? `Pinned: ${quote(chosen.text)}. ` : ""}${cell || asked ? "" : "Largest: "}` +
      `${quote(map.queries[q])} gives ${figure(head.at(q, k))} to ${quote(map.keys[k])}. Its row sums to ${figure(head.sum(q), 3)}.`;
  }

  function drawLines(chosen) {
    const rows = Math.max(head.Q, head.K), pen = lines.getContext("2d");
    lines.style.height = `${rows * (matchMedia("(pointer: coarse)").matches ? 28 : 22)}px`;
    Object.assign(lines, { width: 300, height: 44 * rows });
    head.all.forEach((w, i) => {
      const q = Math.floor(i / head.K), k = i % head.K, colour = ink(w, head, scale);
      if (!colour[3] || (chosen && chosen.index !== (chosen.side ? k : q))) return;
      pen.strokeStyle = css(colour, chosen ? 1 : Math.min(1, 0.1 + Math.sqrt(Math.abs(w) || 0)));
      pen.lineWidth = 2 + 4 * Math.min(1, Math.abs(w) || 0);
      pen.beginPath();
      pen.moveTo(0, 44 * q + 22);
      pen.lineTo(300, 44 * k + 22);
      pen.stroke();
    });
  }

  showMap(view.map);
};
