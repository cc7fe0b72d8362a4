async function refresh() {
  try {
    if (!document.hidden) {
      const reply = await fetch(location.href, { signal: AbortSignal.timeout(10000) });
      if (!reply.ok) throw new Error(reply.statusText);
      const page = new DOMParser().parseFromString(await reply.text(), "text/html");
      // Leave the page alone while someone is copying from it.
      if (getSelection().isCollapsed) document.querySelector("main").replaceWith(page.querySelector("main"));
      document.title = page.title;
      document.body.classList.remove("offline");
    }
  } catch {
    document.title = "No answer - stream-outliers";
    document.body.classList.add("offline");
  }
  setTimeout(refresh, 2000);
}
setTimeout(refresh, 2000);
