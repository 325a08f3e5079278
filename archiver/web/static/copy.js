
// Commands and submit lines get a button that copies them. Neighbouring lines become one block.
const COPIED_MS = 2000;

function addCopyButtons(content) {
  for (const block of content.querySelectorAll("pre:not(pre + pre)")) {
    const lines = [block];
    while (lines.at(-1).nextElementSibling?.matches("pre")) lines.push(lines.at(-1).nextElementSibling);
    block.textContent = lines.map((line) => line.textContent.trim()).join("\n");
    for (const line of lines.slice(1)) line.remove();
    const button = make("button", { type: "button", textContent: "Copy", ariaLive: "polite", onclick: () => copy(block, button) });
    const box = make("div", { className: "copyable" });
    block.replaceWith(box);
    box.append(block, button);
  }
}

// `navigator.clipboard` is missing on plain HTTP. If the browser refuses this way too, the text stays selected.
function copy(block, button) {
  getSelection().selectAllChildren(block);
  const isCopied = document.execCommand("copy");
  if (isCopied) getSelection().removeAllRanges();
  button.textContent = isCopied ? "Copied" : "Selected";
  setTimeout(() => (button.textContent = "Copy"), COPIED_MS);
}
