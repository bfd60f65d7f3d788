// Connects the controls to the queue, and renders the page from it.

import * as api from "./api.js";
import { listenForDrops } from "./drop.js";
import { elements, getRadioValue, renderList, setRadioValue, setText } from "./elements.js";
import { Queue } from "./queue.js";
import { Viewer } from "./viewer.js";

const FORMAT_NAMES = { ".jpg": "JPEG", ".tif": "TIFF", ".webp": "WebP", ".jxl": "JPEG XL" };
const BRUSH_HINTS = { remove: "Paint where the reflection is to be removed.", keep: "Paint where the photo is to stay as it is." };

/** `{done, total}` while a download is being prepared. */
let exportProgress = null;

const queue = new Queue(render);
const viewer = new Viewer({
  onZoom(isActualSize) {
    setRadioValue(elements.zoom, isActualSize ? "actual" : "fit");
    render();
  },
  onStrokes: (photo, strokes) => queue.update(photo, { strokes }),
  onError(photo, error) {
    photo.report = { error, isPreviewError: true };
    render();
  },
});

const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const getError = (photo) => (photo.status === "failed" ? photo.outcome.error : photo.report.error);
const listResults = () => queue.photos.filter((photo) => photo.status === "ready" && !queue.findReference(photo));

function describeState(photo) {
  if (getError(photo)) return "⚠ Failed";
  if (queue.needsAnalysis(photo)) return photo === queue.active ? "Processing…" : "Waiting…";
  const reference = queue.findReference(photo);
  if (reference) return `View of ${reference.name}`;
  if (!photo.analysis.has_reflection) return "No reflection";
  return photo.analysis.notes.length || photo.report.note ? "Done, see note" : "Done";
}

function setThumbnail(image, { analysis }) {
  if (!analysis) image.removeAttribute("src");
  else if (image.src !== analysis.thumbnail) image.src = analysis.thumbnail;
}

function render() {
  document.body.classList.toggle("empty", !queue.photos.length);
  renderQueue();
  const photo = queue.selected;
  if (photo) {
    renderStatus(photo);
    renderSettings(photo);
    renderViewOptions(photo);
  }
  viewer.show({
    photo: photo?.status === "ready" ? photo : null,
    layer: getRadioValue(elements.layer),
    isActualSize: getRadioValue(elements.zoom) === "actual",
    brushMode: getRadioValue(elements.brush),
    brushSize: elements.brushSize.valueAsNumber,
  });
}

function renderQueue() {
  const { photos } = queue;
  renderList(elements.queue, elements.queueItem, photos, ({ firstElementChild: button }, photo) => {
    const [image, name, state] = button.children;
    Object.assign(button, { title: photo.name, ariaCurrent: photo === queue.selected, onclick: () => queue.select(photo) });
    button.classList.toggle("failed", Boolean(getError(photo)));
    setThumbnail(image, photo);
    setText(name, photo.name);
    setText(state, describeState(photo));
  });
  const pendingCount = photos.filter((photo) => queue.needsAnalysis(photo)).length;
  const failedCount = photos.filter(getError).length;
  const { done, total } = exportProgress ?? { done: photos.length - pendingCount, total: photos.length };
  const isBusy = Boolean(exportProgress || pendingCount);
  const summary = isBusy ? `${exportProgress ? "Saved" : "Processed"} ${done} of ${total}` : `${total - failedCount} done`;
  setText(elements.queueStatus, total ? summary + (failedCount ? `, ${failedCount} failed` : "") : "");
  Object.assign(elements.progress, { hidden: !isBusy, max: total || 1, value: done });
  elements.downloadAll.disabled = isBusy || !listResults().length;
}

function renderStatus(photo) {
  const error = getError(photo);
  const analysis = photo.status === "ready" ? photo.analysis : null;
  const reference = queue.findReference(photo);
  const notes = [
    ...(analysis?.notes ?? []),
    analysis && !analysis.has_reflection && "No reflection was found.",
    reference && `This is a view of ${reference.name}, so “Download all” skips it.`,
    photo.report.note,
  ];
  setText(elements.photoName, photo.name);
  setText(elements.photoStatus, analysis ? `${analysis.width} × ${analysis.height}, from ${formatCount(analysis.view_count, "view")}` : "");
  setText(elements.notes, notes.filter(Boolean).join("\n"));
  setText(elements.placeholder, error ? "" : analysis ? "Loading…" : "Processing…");
  setText(elements.error, error ? `Error in ${photo.name}: ${error}` : "");
  elements.error.hidden = !error;
  const hint = getRadioValue(elements.zoom) === "fit" ? "Click a spot to see it at 100%." : "Drag to move around.";
  setText(elements.viewerHint, analysis && !getRadioValue(elements.brush) ? hint : "");
  const isReflection = getRadioValue(elements.layer) === "reflection";
  setText(elements.download, isReflection ? "Download reflection" : "Download");
  setText(elements.downloadAll, isReflection ? "Download all reflections" : "Download all");
  elements.download.disabled = !analysis || Boolean(exportProgress);
}

function renderSettings(photo) {
  const { strength, strokes, method, swapLayers, sideBySide, time, stripMetadata } = photo.settings;
  const brushMode = getRadioValue(elements.brush);
  const layer = getRadioValue(elements.layer);
  elements.timeSection.hidden = !photo.isClip;
  if (document.activeElement !== elements.time) elements.time.value = time ?? "";
  elements.strength.value = strength;
  setText(elements.strengthValue, strength.toFixed(2));
  setText(elements.brushHint, BRUSH_HINTS[brushMode] ?? "");
  elements.brushSizeRow.hidden = !brushMode;
  elements.strokeActions.hidden = !brushMode && !strokes.length;
  elements.undo.disabled = elements.clear.disabled = !strokes.length;
  const suffixes = photo.analysis?.suffixes[layer] ?? [];
  if (String(suffixes) !== String([...elements.suffix.options].map(({ value }) => value))) {
    const createOption = (suffix) => new Option(FORMAT_NAMES[suffix.toLowerCase()] ?? suffix.slice(1).toUpperCase(), suffix);
    elements.suffix.replaceChildren(...suffixes.map(createOption));
  }
  Object.assign(elements.suffix, { value: photo.getSuffix(layer), disabled: !suffixes.length });
  elements.applyToAll.disabled = queue.photos.length < 2;
  setRadioValue(elements.method, method);
  elements.swapRow.hidden = !swapLayers && !(photo.analysis?.view_count > 1);
  elements.swap.checked = swapLayers;
  elements.sideBySide.checked = sideBySide;
  elements.stripMetadata.checked = stripMetadata;
}

function renderViewOptions(photo) {
  const { viewIds } = photo.settings;
  const candidates = queue.photos.filter((view) => view !== photo && view.id && (view.analysis || view.status !== "failed" || viewIds.includes(view.id)));
  renderList(elements.views, elements.viewOption, candidates, ({ children: [checkbox, image, name] }, view) => {
    checkbox.checked = viewIds.includes(view.id);
    // Views form no chains: a photo is either a reference or an auxiliary view.
    const isAvailable = !view.settings.viewIds.length && !queue.findReference(photo);
    checkbox.disabled = !checkbox.checked && !isAvailable;
    checkbox.onchange = () =>
      queue.update(photo, { viewIds: checkbox.checked ? [...viewIds, view.id] : viewIds.filter((id) => id !== view.id) });
    setThumbnail(image, view);
    setText(name, view.name);
  });
}

function addFiles(files) {
  elements.time.blur(); // Commits a typed time to the photo that is still selected.
  queue.add(files);
  elements.queue.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

/** Downloads `photos` with the settings that they have now. A photo that cannot be saved is marked, and the rest go on. */
async function downloadPhotos(photos, { asArchive }) {
  const layer = getRadioValue(elements.layer);
  const requests = photos.map((photo) => ({ edit: photo.getEdit(layer), suffix: photo.getSuffix(layer), strip_metadata: photo.settings.stripMetadata }));
  const downloadIds = [];
  for (const [index, photo] of photos.entries()) {
    exportProgress = { done: index, total: photos.length };
    render();
    try {
      const { id, note } = await api.exportPhoto(requests[index]);
      downloadIds.push(id);
      photo.report = { note };
    } catch ({ message }) {
      photo.report = { error: message };
    }
  }
  try {
    if (downloadIds.length) api.startDownload(asArchive ? (await api.createArchive(downloadIds)).id : downloadIds[0]);
  } catch ({ message }) {
    if (queue.selected) queue.selected.report = { error: message };
  }
  exportProgress = null;
  render();
}

const updateSelected = (settings) => queue.update(queue.selected, settings);

listenForDrops(addFiles);
elements.add.onclick = elements.choose.onclick = () => elements.fileInput.click();
elements.fileInput.onchange = ({ target }) => {
  addFiles([...target.files]);
  target.value = ""; // Otherwise, choosing the same file again fires no event.
};
elements.layer.onchange = elements.zoom.onchange = elements.brush.onchange = elements.brushSize.oninput = render;
elements.strength.oninput = ({ target }) => updateSelected({ strength: target.valueAsNumber });
elements.time.onchange = ({ target }) => updateSelected({ time: target.value ? target.valueAsNumber : null });
elements.suffix.onchange = ({ target }) => updateSelected({ suffix: target.value });
elements.method.onchange = ({ target }) => updateSelected({ method: target.value });
elements.swap.onchange = ({ target }) => updateSelected({ swapLayers: target.checked });
elements.sideBySide.onchange = ({ target }) => updateSelected({ sideBySide: target.checked });
elements.stripMetadata.onchange = ({ target }) => updateSelected({ stripMetadata: target.checked });
elements.undo.onclick = () => updateSelected({ strokes: queue.selected.settings.strokes.slice(0, -1) });
elements.clear.onclick = () => updateSelected({ strokes: [] });
elements.remove.onclick = () => queue.remove(queue.selected);
elements.applyToAll.onclick = () => {
  const { strength, method, suffix, stripMetadata } = queue.selected.settings;
  for (const photo of queue.photos) queue.update(photo, { strength, method, suffix, stripMetadata });
  setText(elements.queueStatus, "Every photo now has this strength, method, format and metadata choice.");
};
elements.download.onclick = () => downloadPhotos([queue.selected], { asArchive: false });
elements.downloadAll.onclick = () => downloadPhotos(listResults(), { asArchive: true });

queue.restore();
