// Gives every paper an even number of pages, so that two students never share a sheet.
// CSS has `break-before: right` for this, but browsers treat it as a plain page break.
// So this script lays out each paper in page-sized columns, and counts the columns.
{
  // Inside the margins, the width of A4 and a little under the height of US Letter.
  const [width, height] = [178, 245];
  const papers = [...document.querySelectorAll("article")];
  for (const paper of papers) {
    paper.style.cssText =
      `width: ${width}mm; height: ${height}mm; columns: ${width}mm; column-gap: 0; column-fill: auto`;
  }
  const counts = papers.map((paper) => Math.round(paper.scrollWidth / paper.clientWidth));
  papers.forEach((paper, at) => {
    paper.style.cssText = `--pages: ${2 * Math.ceil(counts[at] / 2)}`;
  });
  // In print, 100vh is the height of a page inside its margins.
  document.head.appendChild(document.createElement("style")).textContent =
    "@media print { article { min-height: calc(var(--pages) * 100vh - 50vh); } }";
}
