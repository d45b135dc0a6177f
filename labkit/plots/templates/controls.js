// Elements and the keyboard. Users' text only ever becomes a text node or an attribute's value.
const make = (tag, parent, attributes = {}, text = "") => {
  const element = parent.appendChild(document.createElement(tag));
  for (const name in attributes) element.setAttribute(name, attributes[name]);
  element.textContent = text;
  return element;
};

const tabStop = (buttons, index) => buttons.forEach((each, i) => (each.tabIndex = i === index ? 0 : -1));
const press = (buttons, index) => buttons.forEach((each, i) => each.setAttribute("aria-pressed", i === index));

// Makes a grid of buttons, `columns` wide, one Tab stop with arrow keys inside.
const roving = (buttons, columns, moved = () => {}) => {
  tabStop(buttons, 0);
  buttons.forEach((button, i) => {
    button.addEventListener("focus", () => tabStop(buttons, i));
    button.addEventListener("click", () => button.focus({ preventScroll: true }));
    button.addEventListener("keydown", (event) => {
      const column = i % columns, last = buttons.length - 1;
      const to = {
        ArrowLeft: column ? i - 1 : i, ArrowRight: column < columns - 1 ? i + 1 : i,
        ArrowUp: i - columns, ArrowDown: i + columns, Home: 0, End: last,
      }[event.key];
      if (to === undefined || event.altKey || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      if (to === i || !buttons[to]) return;
      buttons[to].focus();
      moved(to);
    });
  });
};

const chooser = (buttons, columns, chosen, choose) => {
  const take = (i) => { press(buttons, i); choose(i); };
  roving(buttons, columns, take);
  buttons.forEach((button, i) => (button.onclick = () => take(i)));
  press(buttons, chosen);
  tabStop(buttons, chosen);
};

const choices = (parent, label, names, chosen, choose) => {
  const group = make("div", parent, { class: "choices", role: "toolbar", "aria-label": label }, label);
  chooser(names.map((name) => make("button", group, { type: "button" }, name)), names.length, chosen, choose);
  return group;
};
