"""What the docs promise about the project itself."""

import ast
import itertools
import re

from ncenet.cli.options import parse_settings
from ncenet.recipes import load_config
from ncenet.config import load_protocol, method_settings
from ncenet.config.loading import _keys
from ncenet.config.schema import METHODS, Config
from tests.support import ROOT


def page(name):
    return (ROOT / "docs" / name).read_text()


def test_imports_run_down_the_documented_layout():
    rows = re.findall(r"^\| (`.*?) \|", page("architecture.md"), re.MULTILINE)
    level = {part: number for number, row in enumerate(rows) for part in re.findall(r"`(\w+)", row)}
    for path in (ROOT / "ncenet").rglob("*.py"):
        part = path.relative_to(ROOT / "ncenet").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom) and not part.startswith("__"):
                for name in node.names:
                    package, *inside = ".".join(filter(None, [getattr(node, "module", ""), name.name])).split(".")
                    if package == "ncenet":
                        assert inside, f"{path} imports the whole package"
                        assert level[inside[0]] >= level[part], f"{path} imports {inside[0]}"


def test_every_key_is_documented_with_its_default():
    table = page("configuration.md").partition("## Keys")[2].partition("##")[0]
    documented = dict(re.findall(r"^\| `([\w.]+)` \| `?(.*?)`? \|", table, re.MULTILINE))
    assert list(documented) == [*_keys(Config), "options.NAME"]
    del documented["backbone.name"], documented["options.NAME"]
    assert load_config("default", documented) == load_config()


def test_the_docs_yaml_examples_load(tmp_path):
    def example(name):
        (tmp_path / name).write_text(re.search(r"```yaml\n(.*?)```", page(name), re.DOTALL)[1])
        return tmp_path / name

    assert load_config(example("configuration.md")) == load_config(
        "small", {"method": "ncenet", "base.epochs": 10, "ncrl.neighbours": 8}
    )
    assert load_protocol(example("data.md")) == load_protocol("digits").model_copy(update={"labelled": 0.8})


def test_what_each_method_brings_is_documented():
    table = page("configuration.md").partition("## What a method brings")[2].partition("##")[0]
    rows = re.findall(r"^\| (`.*?) \| `(.*?)` \|", table, re.MULTILINE)
    documented = {name: words for names, words in rows for name in re.findall(r"`(.*?)`", names)}
    for method in (*METHODS, "FILE.py"):
        assert parse_settings(documented.get(method, "").split()) == method_settings(method)


def test_every_documented_ablation_is_a_set_of_different_runs():
    rows = re.findall(r"^\| .*? \| `(.*?,.*?)` \|$", page("comparing.md"), re.MULTILINE)
    assert len(rows) == 9
    for row in rows:
        grid = {key: values.split(",") for key, values in parse_settings(["method=ncenet", *row.split()]).items()}
        runs = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
        configs = {load_config("small", run).model_dump_json() for run in runs}
        assert len(configs) == len(runs)
        assert load_config("small", {"method": grid["method"][0]}).model_dump_json() in configs
