// The before and after images, the divider, the 100% view and the brush.

import * as api from "./api.js";
import { elements } from "./elements.js";
import { coalesceCalls } from "./queue.js";

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const MAX_CLICK_DISTANCE = 5;
const { stage, frame, viewport, sheet, before, after, overlay, comparison, divider, dividerLine } = elements;
const [strokeGroup, brushOutline] = overlay.children;

const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function setPixelStyles(element, styles) {
  for (const [name, value] of Object.entries(styles)) element.style[name] = `${value}px`;
}

export class Viewer {
  /** `{photo, layer, isActualSize, brushMode, brushSize}`, where `photo` is null unless it is ready. */
  #state = { photo: null };
  /** CSS pixels per pixel of the photo. */
  #scale = 1;
  /** The point at the center of the 100% view, as fractions of the photo's width and height. */
  #center = [0.5, 0.5];
  #drag = null;

  /** `handlers` has `onZoom(isActualSize)`, `onStrokes(photo, strokes)` and `onError(photo, message)`. */
  constructor(handlers) {
    this.handlers = handlers;
    new ResizeObserver(() => this.show(this.#state)).observe(stage);
    divider.oninput = () => this.#positionDivider();
    viewport.onscroll = () => this.#handleScroll();
    sheet.onpointerdown = (event) => this.#startDrag(event);
    sheet.onpointermove = (event) => this.#continueDrag(event);
    sheet.onpointerup = sheet.onpointercancel = (event) => this.#endDrag(event);
  }

  show(state) {
    this.#state = state;
    if (state.photo) this.#updateLayout();
    this.#invalidate();
  }

  #updateLayout() {
    const { photo, layer, isActualSize, brushMode } = this.#state;
    const { width, height } = photo.analysis;
    const scale = isActualSize ? 1 / devicePixelRatio : Math.min(stage.clientWidth / width, stage.clientHeight / height);
    const frameWidth = Math.min(width * scale, stage.clientWidth);
    const frameHeight = Math.min(height * scale, stage.clientHeight);
    const [left, top] = [stage.clientWidth - frameWidth, stage.clientHeight - frameHeight].map((gap) => gap >> 1);
    const layout = JSON.stringify([width, height, scale, frameWidth, frameHeight]);
    setPixelStyles(frame, { left, top, width: frameWidth, height: frameHeight });
    setPixelStyles(sheet, { width: width * scale, height: height * scale });
    frame.classList.toggle("actual-size", isActualSize);
    frame.classList.toggle("brushing", Boolean(brushMode));
    // The divider would hide a stroke's effect on its left side.
    comparison.hidden = layer === "reflection" || Boolean(brushMode);
    this.#scale = scale;
    if (layout !== frame.dataset.layout) {
      frame.dataset.layout = layout;
      const [x, y] = this.#center;
      viewport.scrollTo(x * width * scale - frameWidth / 2, y * height * scale - frameHeight / 2);
    }
    this.#positionDivider();
  }

  #positionDivider() {
    const fraction = comparison.hidden ? 0 : divider.value / 100;
    dividerLine.style.left = `${100 * fraction}%`;
    after.style.clipPath = `inset(0 0 0 ${viewport.scrollLeft + fraction * viewport.clientWidth}px)`;
  }

  #handleScroll() {
    if (!this.#state.photo || !this.#state.isActualSize) return;
    const { scrollLeft, scrollTop, scrollWidth, scrollHeight, clientWidth, clientHeight } = viewport;
    this.#center = [(scrollLeft + clientWidth / 2) / scrollWidth, (scrollTop + clientHeight / 2) / scrollHeight];
    this.#positionDivider();
    this.#invalidate();
  }

  /** The images that the current state needs: the downsampled photo and, at 100%, a tile of the visible region. */
  #listImages() {
    const { photo, layer, isActualSize } = this.#state;
    if (!photo) return [];
    const { width, height } = photo.analysis;
    const { scrollLeft, scrollTop, clientWidth, clientHeight } = viewport;
    const region = [
      clamp(Math.floor(scrollLeft / this.#scale), 0, width - 1),
      clamp(Math.floor(scrollTop / this.#scale), 0, height - 1),
      clamp(Math.ceil((scrollLeft + clientWidth) / this.#scale), 1, width),
      clamp(Math.ceil((scrollTop + clientHeight) / this.#scale), 1, height),
    ];
    const edits = [[before, { inputs: photo.inputs, strength: 0 }], [after, photo.getEdit(layer)]];
    return edits.flatMap(([container, edit]) =>
      [null, ...(isActualSize ? [region] : [])].map((region, index) => {
        const key = JSON.stringify([edit, region, region && this.#scale]);
        return { container, index, edit, region, key, isStale: container.children[index].key !== key };
      }),
    );
  }

  /** Hides the images of other inputs, and loads the stale ones. */
  #invalidate() {
    const { photo, isActualSize } = this.#state;
    frame.classList.toggle("concealed", !photo || frame.inputsKey !== photo.inputsKey);
    for (const tile of sheet.querySelectorAll(".tile")) tile.hidden = !isActualSize || tile.editKey !== tile.previousSibling.editKey;
    frame.ariaBusy = !photo || this.#listImages().some(({ isStale }) => isStale);
    if (photo && frame.ariaBusy === "true") this.#loadImages();
  }

  #loadImages = coalesceCalls(async () => {
    const { photo } = this.#state;
    if (!photo || photo.report.isPreviewError) return;
    const { inputsKey } = photo;
    const scale = this.#scale;
    const entries = this.#listImages().filter(({ isStale }) => isStale);
    try {
      for (const entry of entries) entry.image = await api.renderPreview(entry.edit, entry.region);
    } catch ({ message }) {
      return this.handlers.onError(photo, message);
    }
    for (const { container, index, edit, region, key, image } of entries) {
      const previous = container.children[index];
      Object.assign(image, { key, editKey: JSON.stringify(edit), alt: previous.alt, className: previous.className });
      if (region) {
        const [left, top, right, bottom] = region.map((value) => value * scale);
        setPixelStyles(image, { left, top, width: right - left, height: bottom - top });
      }
      previous.replaceWith(image);
      URL.revokeObjectURL(previous.src);
    }
    frame.inputsKey = inputsKey;
    this.#invalidate();
  });

  /** The pointer's position, as fractions of the photo's width and height. */
  #getPoint({ clientX, clientY }) {
    const { left, top, width, height } = sheet.getBoundingClientRect();
    return [(clientX - left) / width, (clientY - top) / height].map((value) => clamp(+value.toFixed(4), -10, 10));
  }

  #startDrag(event) {
    const { photo, brushMode, brushSize } = this.#state;
    if (!photo || event.button || !event.isPrimary) return;
    sheet.setPointerCapture(event.pointerId);
    this.#drag = { photo, x: event.clientX, y: event.clientY, left: viewport.scrollLeft, top: viewport.scrollTop };
    if (!brushMode) return;
    const diameter = Math.min(brushSize / Math.min(sheet.clientWidth, sheet.clientHeight), 1);
    this.#drag.stroke = { mode: brushMode, diameter, points: [] };
    photo.settings.strokes.push(this.#drag.stroke);
    this.#continueDrag(event);
  }

  #continueDrag(event) {
    if (!event.isPrimary) return;
    const point = this.#getPoint(event);
    setAttributes(brushOutline, { cx: `${100 * point[0]}%`, cy: `${100 * point[1]}%`, r: this.#state.brushSize / 2 });
    if (!this.#drag) return;
    const { photo, stroke, x, y, left, top } = this.#drag;
    if (stroke) {
      stroke.points.push(point);
      this.#drawStrokes(photo.settings.strokes);
      this.handlers.onStrokes(photo, photo.settings.strokes);
    } else if (event.pointerType === "mouse") {
      // Touch input scrolls natively.
      viewport.scrollTo(left + x - event.clientX, top + y - event.clientY);
    }
  }

  #endDrag(event) {
    if (!this.#drag || !event.isPrimary) return;
    const { stroke, x, y } = this.#drag;
    this.#drag = null;
    this.#drawStrokes([]);
    if (stroke || event.type !== "pointerup" || Math.hypot(event.clientX - x, event.clientY - y) > MAX_CLICK_DISTANCE) return;
    this.#center = this.#getPoint(event);
    this.handlers.onZoom(!this.#state.isActualSize);
  }

  #drawStrokes(strokes) {
    const { clientWidth, clientHeight } = sheet;
    const polylines = strokes.map(({ mode, diameter, points }) =>
      setAttributes(document.createElementNS(SVG_NAMESPACE, "polyline"), {
        class: mode,
        "stroke-width": diameter * Math.min(clientWidth, clientHeight),
        points: [points[0], ...points].map(([x, y]) => `${x * clientWidth},${y * clientHeight}`).join(" "),
      }),
    );
    strokeGroup.replaceChildren(...polylines);
  }
}
