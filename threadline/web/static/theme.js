// Not a module, so that it runs before the first paint.
{
  const page = document.documentElement;
  if (localStorage.theme) page.dataset.theme = localStorage.theme;
  addEventListener("click", ({ target }) => {
    if (!target.closest("#theme")) return;
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    page.dataset.theme = (page.dataset.theme ?? system) === "dark" ? "light" : "dark";
    if (page.dataset.theme === system) localStorage.removeItem("theme");
    else localStorage.theme = page.dataset.theme;
  });
}
