/** The page's elements by ID, in camel case: `elements.downloadAll` is `#download-all`. */
export const elements = Object.fromEntries(
  [...document.querySelectorAll("[id]")].map((element) => [
    element.id.replace(/-(.)/g, (_, letter) => letter.toUpperCase()),
    element,
  ]),
);

export const getRadioValue = (group) => group.querySelector(":checked").value;

export function setRadioValue(group, value) {
  group.querySelector(`[value="${value}"]`).checked = true;
}

/** Skips an unchanged text, which a screen reader would announce again. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Gives `container` one clone of `template` per item. Clones are reused by index, which preserves the focus. */
export function renderList(container, template, items, updateChild) {
  while (container.children.length > items.length) container.lastElementChild.remove();
  while (container.children.length < items.length) container.append(template.content.firstElementChild.cloneNode(true));
  items.forEach((item, index) => updateChild(container.children[index], item));
}
