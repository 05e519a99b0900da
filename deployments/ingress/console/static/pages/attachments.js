// The images that will go with the next message.

import { byId, el } from "../dom.js";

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

async function attach(files) {
  for (const file of files) {
    try {
      (await createImageBitmap(file)).close();
      const url = await asDataUrl(file);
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
