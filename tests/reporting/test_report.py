"""The report in a real browser: `chromium` on the PATH, or the one that CHROMIUM names."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import ncenet
from ncenet.discovery.prototypes import Prototypes
from ncenet.runs.catalogue_store import CatalogueStore
from ncenet.runs.edit_log import SessionEntry
from ncenet.runs.store import RunStore

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Needs Chromium")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser):
    """Opens a report, and afterwards checks that it loaded nothing else and raised nothing."""
    page, events = browser.new_page(), []
    page.on("request", lambda request: request.url.endswith("report.html") or events.append(request.url))
    page.on("pageerror", lambda error: events.append(error))
    page.on("console", lambda message: events.append(message.text))
    yield lambda path: page.goto(path.as_uri()) and page
    page.close()
    assert events == []


def test_names_are_text_and_new_categories_come_first(grown, visit):
    name = '"><img src=x onerror=alert(1)></script>{{ 7*7 }}'
    ncenet.rename(grown, "new-6", name)
    page = visit(ncenet.report(grown))
    assert page.locator("h3 bdi").all_text_contents() == [name, "new-7", *(f"class {label}" for label in range(6))]
    first = page.locator("article").first
    expect(first).to_contain_text(f"{ncenet.categories(grown)[6].images} images · session 1 · nearest: ")
    assert (first.locator(".typical img").count(), first.locator(".doubtful img").count()) == (6, 3)
    assert page.evaluate("Promise.all([...document.images].map(i => (i.loading = 'eager', i.decode()))).then(() => 1)")
    assert page.locator("figcaption").all_text_contents() == ["Growth"]
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_a_benchmark_has_accuracy_and_confusion(reference, visit, tmp_path):
    page = visit(ncenet.report(reference, tmp_path / "report.html"))
    assert [text.split()[0] for text in page.locator("figcaption").all_text_contents()] == [
        "Growth",
        "Accuracy",
        "Confusion",
    ]


def test_a_thousand_categories(grown, visit):
    store = CatalogueStore(RunStore(grown))
    log, catalogue = store.edit_log(), store.catalogue(1)
    means = np.random.default_rng(0).normal(size=(1000, catalogue.prototypes.means.shape[1])).astype(np.float32)
    prototypes = Prototypes(means, np.full(1000, 9), np.arange(1000))
    store.save_catalogue_arrays(2, replace(catalogue, prototypes=prototypes).arrays())
    nine = [picture for picture in store.thumbnails(1) if picture.category == 6]
    store.save_thumbnails(2, [one.model_copy(update={"category": id_}) for id_ in range(8, 1000) for one in nine])
    entry = SessionEntry(source="many", names=log.fresh_names(992), counts=dict.fromkeys(range(1000), 9), outliers=0)
    store.run.save_edit_log(log.then(entry))

    page = visit(ncenet.report(grown))
    assert page.locator("article").count() == 1000
    assert page.evaluate("new Set([...document.querySelectorAll('#map a')].map(a => a.style.gridArea)).size") == 1000
    page.fill("#filter", "NEW-99")
    expect(page.locator("article:not([hidden])")).to_have_count(11)
    page.click("#map a[title='new-500']")
    expect(page.locator("#category-500")).to_be_in_viewport()
