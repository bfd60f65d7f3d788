// Accepts files and directories that are dropped anywhere on the page.

// Hidden files, and the sidecar files of cameras and photo editors.
const IGNORED_NAME = /^\.|\.(xmp|aae|thm|dop|pp3|json|txt|ini|db)$/i;

async function listFiles(entry) {
  if (entry.isFile) return [await new Promise((resolve, reject) => entry.file(resolve, reject))];
  const reader = entry.createReader();
  const children = [];
  for (let page; (page = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length; ) {
    children.push(...page.filter(({ name }) => !IGNORED_NAME.test(name)));
  }
  children.sort((a, b) => a.name.localeCompare(b.name, undefined, { numeric: true }));
  return (await Promise.all(children.map(listFiles))).flat();
}

export function listenForDrops(onFiles) {
  const setDragging = (isDragging) => document.body.classList.toggle("dragging", isDragging);
  addEventListener("dragover", (event) => {
    event.preventDefault();
    setDragging(true);
  });
  addEventListener("dragleave", () => setDragging(false));
  addEventListener("drop", async (event) => {
    event.preventDefault(); // By default, the browser opens the file.
    setDragging(false);
    const items = [...event.dataTransfer.items].filter(({ kind }) => kind === "file");
    const lists = items.map((item) => {
      const entry = item.webkitGetAsEntry();
      return entry?.isDirectory ? listFiles(entry) : item.getAsFile();
    });
    onFiles((await Promise.all(lists)).flat());
  });
}
