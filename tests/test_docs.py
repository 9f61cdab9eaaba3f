"""The manual's commands, examples, links and results."""

import itertools
import json
import re
import runpy
import shlex

import pytest
import typer
import yaml
from scipy.stats import dunnett
from typer.testing import CliRunner

import ncenet
from ncenet.cli import app
from ncenet.cli.options import parse_settings
from ncenet.config import load_protocol
from ncenet.recipes import load_config
from ncenet.runs.metadata import changes
from ncenet.runs.store import RunStore
from tests.support import ROOT, class_folders, command, loose_images, table, words

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RERUN = runpy.run_path(ROOT / "results/rerun.py")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(block):
    lines = (shlex.split(line, comments=True) for line in block.replace("\\\n", "").splitlines())
    return [line[1:] for line in lines if line[:1] == ["ncenet"]]


@pytest.fixture
def desk(usual, tmp_path, monkeypatch):
    """The folders that the pages name, and a recipe that needs no download."""
    monkeypatch.chdir(tmp_path)
    class_folders(tmp_path / "labelled", classes=6, count=10)
    loose_images(tmp_path / "week-1", dict.fromkeys(range(6), 8) | {6: 40, 7: 30}, start=100)
    loose_images(tmp_path / "week-2", dict.fromkeys(range(8), 2), start=500)
    (tmp_path / "tiny.yaml").write_text(yaml.safe_dump({key: str(value) for key, value in usual.items()}))
    return tmp_path


def test_the_walk_through(desk):
    walk = commands(blocks("docs/own-images.md", "sh")[0])
    own = [line for block in blocks("README.md", "sh") for line in commands(block) if "runs/mine" in line]
    assert len(own) >= 2
    assert all(line in walk for line in own)
    for line in walk + commands(blocks("docs/training.md", "sh")[0])[:2]:
        result = CliRunner().invoke(app, ["tiny.yaml" if word == "small" else word for word in line])
        assert result.exit_code == 0, (line, result.output, result.exception)
    assert "sneaker" in {row["category"] for row in table("week-2.csv")}
    assert len(list(desk.glob("sorted/*/*.png"))) == 16
    assert (desk / "runs/mine/report.html").exists()


def test_the_python_examples(desk, capsys):
    (desk / "quick.yaml").write_text("{extends: tiny.yaml, batch_size: 256, base.epochs: 1, incremental.epochs: 1}")
    for page in ("own-images", "training", "formats", "comparing"):
        (code,) = blocks(f"docs/{page}.md", "python")
        exec(code.replace('"small"', '"tiny.yaml"').replace('"demo"', '"quick.yaml"'), {})
    assert "new-6" in capsys.readouterr().out
    assert len(ncenet.categories("runs/digits")) >= 6
    assert "frost" in (desk / "table.md").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_have_real_options_and_links_lead_somewhere(page):
    group = typer.main.get_command(app)
    for name, *arguments in (line for block in blocks(page, "sh") for line in commands(block)):
        if any("[" in word for word in arguments):  # A synopsis.
            continue
        given = group.commands[name].make_context(name, arguments).params
        settings = {key: value.split(",")[-1] for key, value in parse_settings(given.get("settings")).items()}
        if "recipe" in given and not settings.get("method", "").endswith(".py"):
            load_config(given["recipe"] or "paper", settings)
        if "protocol" in given:
            load_protocol(given["protocol"])
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}, anchor


@pytest.mark.parametrize("name", RERUN["EXPERIMENTS"])
def test_the_kept_runs_are_those_that_an_experiment_trains(name):
    experiment = RERUN["EXPERIMENTS"][name]
    assert load_protocol(experiment["protocol"]).classes_seen(load_protocol(experiment["protocol"]).sessions) == 100
    planned = []
    for change in experiment.get("each", [{}]):
        grid = {key: v if isinstance(v, list) else [v] for key, v in (experiment["grid"] | change).items()}
        runs = (dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values()))
        planned += [load_config(experiment["recipe"], run) for run in runs]
    found = [RunStore(path.parent).metadata().config for path in (ROOT / "results" / name).glob("*/run.json")]
    same = [[not changes(config.resolve_auto_like(other), other) for other in found] for config in planned]
    assert {sum(line) for line in (*same, *zip(*same, strict=True))} == {1}


def test_an_experiment_keeps_files_that_give_its_table(data, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/cifar100-happy").symlink_to(data)
    for seed in (1, 0):
        RERUN["rerun"]("happy", words(tiny | {"seed": seed, "base.epochs": 1, "incremental.epochs": 1}))
    ran = ncenet.compare(["runs/happy/method=frozen-2", "runs/happy/method=happy-2"])
    assert [row.scores for row in ncenet.compare("results/happy")] == [row.scores for row in ran]
    record = json.loads((tmp_path / "results/happy/method=happy-2/run.json").read_text())
    assert (record["data"], record["base"]) == ("data/cifar100-happy", "method=happy")


def test_other_readings_start_from_a_runs_own_score(reference, tmp_path):
    process = command("python", "results/readings.py", reference, tmp_path / "readings.json", "--seeds", 1)
    assert process.returncode == 0, process.stderr
    rows = json.loads((tmp_path / "readings.json").read_text())
    assert rows["As scored"] == RunStore(reference).results()["sessions"][-1]["kmeans"]
    assert rows["The best of 2 seeds, by test labels"]["all"] >= rows["As scored"]["all"]


def kept(name, **options):
    return ncenet.compare(ROOT / "results" / name, scores=["classifier", "kmeans", "separate"], **options)


def cells(spreads):
    return " | ".join(f"{mean:.1f}" + ("" if spread is None else f" ± {spread:.1f}") for mean, spread in spreads)


BOTH_METRICS = "All, Old, New, k-means All, k-means Old, k-means New"


@pytest.mark.parametrize(
    ("name", "page", "session", "columns"),
    [
        ("happy", "results", "last", "All, Old, New, Categories, k-means All"),
        ("best", "results", "last", BOTH_METRICS),
        ("paper", "results", "last", BOTH_METRICS),
        *(("paper", "reproduction", n, "k-means All, k-means Old*, k-means New*") for n in "1234"),
        ("choices", "reproduction", "last", "k-means All"),
        *((f"table-{number}", "reproduction", "last", "k-means All") for number in "3456"),
        *((f"table-{number}", "reproduction", "mean", "k-means All") for number in "3456"),
    ],
)
def test_the_documented_figures_are_those_of_the_kept_files(name, page, session, columns):
    text = (ROOT / f"docs/{page}.md").read_text()
    for row in kept(name, session=session):
        assert f"| {cells(row.scores[column] for column in columns.split(', '))} |" in text


def test_the_documented_readings_are_those_of_the_kept_file():
    text = (ROOT / "docs/reproduction.md").read_text()
    for scores in json.loads((ROOT / "results/paper/readings.json").read_text()).values():
        assert f"| {cells((scores[key], None) for key in ('all', 'old_separate', 'new_separate'))} |" in text


@pytest.mark.parametrize(
    ("session", "column", "bound", "beyond"),
    [
        ("last", "k-means All", "1.3 in All", ["ncrl.weight=1"]),
        ("mean", "k-means All", "0.7 in Mean", ["ncrl.weight=1"]),
    ],
)
def test_which_ablations_exceed_the_noise(session, column, bound, beyond):
    variants = {}
    for run in {run.name: run for run in ROOT.glob("results/table-*/*")}.values():  # The tables share NCENet's runs.
        (row,) = kept(run, session=session)
        variants.setdefault(run.name.partition(",")[2], []).append(row.scores[column].mean)
    whole = variants.pop("ncrl.weight=0.1")
    outcome = dunnett(*variants.values(), control=whole, random_state=0)
    assert [name for name, p in zip(variants, outcome.pvalue, strict=True) if p < 0.05] == beyond
    interval = outcome.confidence_interval()
    assert (interval.high[0] - interval.low[0]) / 2 == pytest.approx(float(bound[:3]), abs=0.06)
    assert bound in (ROOT / "docs/reproduction.md").read_text()
