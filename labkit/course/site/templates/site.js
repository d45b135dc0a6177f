(() => {
  // The two lists stand open beside the text where there is room for them.
  for (const [selector, width] of [[".menu", 62], [".contents", 84]]) {
    const list = document.querySelector(selector), wide = matchMedia(`(min-width: ${width}em)`);
    if (list) (wide.onchange = () => { list.open = wide.matches; })();
  }
  document.querySelector(".menu [aria-current]")?.scrollIntoView({ block: "nearest" });
  for (const picture of document.querySelectorAll(".prose img, figure.output img")) {
    picture.onclick = () => picture.classList.toggle("enlarged");
  }
})();
