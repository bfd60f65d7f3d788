// The photos, their settings, and the loops that upload and analyze them. No DOM access.

import * as api from "./api.js";

const STORAGE_KEY = "queue";
const DEFAULT_SETTINGS = {
  viewIds: [],
  method: "clearnet",
  swapLayers: false,
  sideBySide: false,
  time: null,
  strength: 1,
  strokes: [],
  suffix: null,
  stripMetadata: false,
};

class Photo {
  /** The upload's ID, or null until `file` is uploaded. */
  id = null;
  isClip = false;
  /** The latest `{key}` or `{key, error}`. It is stale if `key` differs from `inputsKey`. */
  outcome = null;
  /** The latest successful analysis, which may be stale. */
  analysis = null;
  /** The `{note}` or `{error, isPreviewError}` of the latest export or preview, until the settings change. */
  report = {};
  settings = structuredClone(DEFAULT_SETTINGS);

  constructor(fields) {
    Object.assign(this, fields);
  }

  get inputs() {
    const { viewIds, method, swapLayers, sideBySide, time } = this.settings;
    return { photo_id: this.id, view_ids: viewIds, method, swap_layers: swapLayers, side_by_side: sideBySide, time };
  }

  get inputsKey() {
    return JSON.stringify(this.inputs);
  }

  get status() {
    if (!this.id) return this.outcome ? "failed" : "pending";
    if (this.outcome?.key !== this.inputsKey) return "pending";
    return this.outcome.error ? "failed" : "ready";
  }

  getSuffix(layer) {
    const suffixes = this.analysis?.suffixes[layer] ?? [];
    return suffixes.includes(this.settings.suffix) ? this.settings.suffix : suffixes[0];
  }

  /** The one description of the output that both the preview and the download use. */
  getEdit(layer) {
    return structuredClone({ inputs: this.inputs, strength: this.settings.strength, strokes: this.settings.strokes, layer });
  }
}

/** Whether the names permit the files to be the two parts of a Live Photo. */
function haveRelatedNames(a, b) {
  const [first, second] = [a, b].map(({ name }) => name.replace(/\.[^.]*$/, ""));
  return first.startsWith(second) || second.startsWith(first);
}

/** Wraps an async function so that calls during a run cause exactly one more run. */
export function coalesceCalls(run) {
  let isRunning = false;
  let isRequested = false;
  return async () => {
    isRequested = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isRequested) {
        isRequested = false;
        await run();
      }
    } finally {
      isRunning = false;
    }
  };
}

export class Queue {
  photos = [];
  selected = null;
  /** The photo whose analysis is in flight. */
  active = null;

  constructor(onChange) {
    this.onChange = onChange;
    // Session storage survives a reload. It holds IDs and settings, and no file names.
    addEventListener("pagehide", () => {
      const entries = this.photos.filter(({ id }) => id).map(({ id, settings }) => ({ id, settings }));
      sessionStorage.setItem(STORAGE_KEY, JSON.stringify(entries));
    });
  }

  /** Restores the photos from before a reload, if the server still has them. */
  async restore() {
    const entries = JSON.parse(sessionStorage.getItem(STORAGE_KEY)) ?? [];
    const results = await Promise.allSettled(
      entries.map(async (entry) => {
        const { name, is_clip: isClip } = await api.getUpload(entry.id);
        return new Photo({ ...entry, name, isClip });
      }),
    );
    this.photos.unshift(...results.flatMap(({ value }) => value ?? []));
    this.select(this.photos[0]);
  }

  add(files) {
    const photos = files.map((file) => new Photo({ file, name: file.name }));
    this.photos.push(...photos);
    this.select(photos[0] ?? this.selected);
    this.#uploadPending();
  }

  select(photo) {
    this.selected = photo ?? null;
    this.#notify();
  }

  update(photo, settings) {
    // Swapping is defined for one set of views.
    if ("viewIds" in settings || "sideBySide" in settings) photo.settings.swapLayers = false;
    Object.assign(photo.settings, settings);
    photo.report = {};
    this.#notify();
  }

  remove(photo) {
    const index = this.photos.indexOf(photo);
    this.photos.splice(index, 1);
    for (const reference of this.photos.filter(({ settings }) => settings.viewIds.includes(photo.id))) {
      this.update(reference, { viewIds: reference.settings.viewIds.filter((id) => id !== photo.id) });
    }
    if (photo.id) api.deleteUpload(photo.id);
    this.select(this.photos[index] ?? this.photos.at(-1));
  }

  /** The photo that uses `photo` as an auxiliary view, if any. */
  findReference(photo) {
    return this.photos.find(({ settings }) => settings.viewIds.includes(photo.id));
  }

  /** A clip that only supplies views is analyzed on its own only if the user selects it. */
  needsAnalysis(photo) {
    return photo.status === "pending" && !(photo.isClip && photo !== this.selected && this.findReference(photo));
  }

  /** Makes the clip of a Live Photo a view of its photo. `upload` may be either part. */
  async #pairLivePhoto(upload) {
    const candidates = this.photos.filter((other) => other.id && other.isClip !== upload.isClip && haveRelatedNames(other, upload));
    for (const candidate of candidates) {
      const [photo, clip] = upload.isClip ? [candidate, upload] : [upload, candidate];
      if (photo.settings.viewIds.length || this.findReference(clip)) continue;
      if (!(await api.isLivePhoto(photo, clip).catch(() => false))) continue;
      this.update(photo, { viewIds: [clip.id] });
      if (this.selected === clip) this.select(photo);
    }
  }

  #notify() {
    this.#analyzePending();
    this.onChange();
  }

  #uploadPending = coalesceCalls(async () => {
    for (const photo of this.photos.filter(({ file }) => file)) {
      try {
        ({ id: photo.id, is_clip: photo.isClip } = await api.createUpload(photo.file));
        if (this.photos.includes(photo)) await this.#pairLivePhoto(photo);
        else api.deleteUpload(photo.id);
      } catch (error) {
        photo.outcome = { error: error.message };
      }
      photo.file = null;
      this.#notify();
    }
  });

  #analyzePending = coalesceCalls(async () => {
    const awaitsUpload = (photo) => this.photos.some((other) => other.file && haveRelatedNames(other, photo));
    const photo = [this.selected, ...this.photos].find((photo) => photo?.id && this.needsAnalysis(photo) && !awaitsUpload(photo));
    if (!photo) return;
    const key = photo.inputsKey;
    this.active = photo;
    try {
      photo.analysis = await api.analyzePhoto({ inputs: photo.inputs, is_selected: photo === this.selected });
      photo.outcome = { key };
    } catch ({ message, uploadId }) {
      const view = this.photos.find((view) => uploadId && view !== photo && view.id === uploadId);
      photo.outcome = { key, error: view ? `${view.name}: ${message}` : message };
    }
    this.active = null;
    this.#notify();
  });
}
