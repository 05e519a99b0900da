// The images that will go with the next message.

import { byId, el } from "../dom.js";

const LARGE_BYTES = 1_000_000;
const LONGEST_SIDE = 2048;
const picker = byId("chat-file");
let images = [];

export const attachedImages = () => images;

export function setImages(urls) {
  images = urls;
  const thumbnail = (src, index) => {
    const onclick = () => setImages(images.toSpliced(index, 1));
    return el("button", { type: "button", ariaLabel: `Remove image ${index + 1}`, title: "Remove", onclick }, el("img", { src, alt: "" }));
  };
  byId("chat-images").replaceChildren(...images.map(thumbnail));
}

const asDataUrl = (file) =>
  new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: reject });
    reader.readAsDataURL(file);
  });

/** Every turn sends all earlier images again, so a few photos at full size would pass the server's limit. */
async function shrunk(file) {
  const bitmap = await createImageBitmap(file);
  if (file.size < LARGE_BYTES) return file;
  const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
  const canvas = new OffscreenCanvas(Math.ceil(scale * bitmap.width), Math.ceil(scale * bitmap.height));
  const context = Object.assign(canvas.getContext("2d"), { fillStyle: "white", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.88 });
}

async function attach(files) {
  for (const file of files) {
    try {
      const url = await asDataUrl(await shrunk(file));
      setImages([...images, url]);
    } catch {
      byId("chat-error").textContent = `${file.name} cannot be read as an image.`;
    }
  }
}

byId("chat-attach").onclick = () => picker.click();
picker.onchange = () => {
  attach([...picker.files]);
  picker.value = "";
};
byId("chat-input").onpaste = ({ clipboardData }) => {
  if (!clipboardData.types.includes("text/plain")) attach([...clipboardData.files]);
};
