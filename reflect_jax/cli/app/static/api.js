// Requests to the server. routes.py and schemas.py define them.

/** Returns the response, or throws an Error with a message for the user and the `uploadId` at fault. */
async function request(path, options) {
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error("The app is not responding. Check that it is still running in its terminal.");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({ error: "The app failed. Its terminal shows the cause." }));
  throw Object.assign(new Error(body.error), { uploadId: body.upload_id });
}

const post = (path, body) => request(path, { method: "POST", body: JSON.stringify(body) });
const parseJson = (response) => response.json();

export const createUpload = (file) =>
  request(`uploads?${new URLSearchParams({ name: file.name })}`, { method: "POST", body: file }).then(parseJson);
export const getUpload = (id) => request(`uploads/${id}`).then(parseJson);
export const deleteUpload = (id) => request(`uploads/${id}`, { method: "DELETE" }).catch(() => {});
export const isLivePhoto = (photo, clip) => post("pairing", { photo_id: photo.id, clip_id: clip.id }).then(parseJson);
export const analyzePhoto = (body) => post("analysis", body).then(parseJson);
export const exportPhoto = (body) => post("export", body).then(parseJson);
export const createArchive = (ids) => post("archive", { download_ids: ids }).then(parseJson);

/** Returns a decoded image element, whose object URL the caller revokes. */
export async function renderPreview(edit, region = null) {
  const blob = await (await post("preview", { edit, region })).blob();
  const image = Object.assign(new Image(), { src: URL.createObjectURL(blob), draggable: false });
  await image.decode();
  return image;
}

export function startDownload(id) {
  Object.assign(document.createElement("a"), { href: `api/downloads/${id}`, download: "" }).click();
}
