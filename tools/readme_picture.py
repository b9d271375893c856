"""Makes docs/lesson.png, the README's picture: an exercise of lesson 8 with a failed check."""

import shutil
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbconvert import HTMLExporter
from playwright.sync_api import sync_playwright

from hostwait import lessons

PICTURE = Path(__file__).parents[1] / "docs" / "lesson.png"
SHOWN = ("total_loss_prompt", "total_loss", "total_loss_waits")
ANSWER = """\
def total_loss(losses: list) -> torch.Tensor:
    total = 0.0
    for loss in losses:
        total += loss.item()
    return losses[0].new_full((), total)"""


def main() -> None:
    notebook = nbformat.read(lessons.notebook_path(lessons.RELEASE, "08_total_loss"), 4)
    cells = {cell.id: cell for cell in notebook.cells}
    cells["total_loss"].source = ANSWER
    notebook.cells = [cells[name] for name in ("setup", *SHOWN)]
    NotebookClient(notebook, allow_errors=True).execute()
    del notebook.cells[0]
    html, _ = HTMLExporter(template_name="lab").from_notebook_node(notebook)
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(
            viewport={"width": 900, "height": 400}, device_scale_factor=1.5, offline=True
        )
        page.set_content(html)
        page.screenshot(path=PICTURE, full_page=True)


if __name__ == "__main__":
    main()
