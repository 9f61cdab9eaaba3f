"""What the docs promise about the project itself."""

import configparser
import inspect
import itertools
import re

import pytest

from ncenet import api
from ncenet.cli.options import parse_settings
from ncenet.config import load_protocol
from ncenet.config.parsing import keys_of
from ncenet.config.schema import Config
from ncenet.methods import Method, registry
from ncenet.recipes import load_config
from ncenet.workflows.model import Model
from tests.support import ROOT


def page(name):
    return (ROOT / "docs" / name).read_text()


def test_the_documented_layers_are_those_that_import_linter_checks():
    settings = configparser.ConfigParser()
    settings.read(ROOT / "setup.cfg")
    layers = [
        re.findall(r"\w+", line) for line in settings["importlinter:contract:layers"]["layers"].split("\n") if line
    ]
    table = page("architecture.md").partition("## Layout")[2].partition("##")[0]
    documented = [
        name for cell in re.findall(r"^\| (`.*?) \|", table, re.MULTILINE) for name in re.findall(r"`(\w+)", cell)
    ]
    assert documented == [name for layer in layers for name in layer]


def test_the_architecture_page_names_only_files_that_exist():
    for name in re.findall(r"`([\w/]+\.py)`", page("architecture.md")):
        assert any(ROOT.glob(f"ncenet/**/{name}")) or (ROOT / name).exists(), name


@pytest.mark.parametrize("function", [*(getattr(api, name) for name in api.__all__), Model.predict, Model.embed])
def test_a_public_function_documents_its_arguments_errors_and_an_example(function):
    text = inspect.getdoc(function)
    assert re.findall(r"^(\w+):$", text, re.MULTILINE) == ["Args", "Returns", "Raises", "Example"]
    names = re.findall(r"^    ([\w, ]+):", text.partition("Returns:")[0], re.MULTILINE)
    assert set(", ".join(names).split(", ")) == inspect.signature(function).parameters.keys() - {"self"}


def test_every_key_is_documented_with_its_default():
    table = page("configuration.md").partition("## Keys")[2].partition("##")[0]
    rows = re.findall(r"^\| (`.*?) \| `?(.*?)`? \|", table, re.MULTILINE)
    documented = {key: default for keys, default in rows for key in re.findall(r"`(.*?)`", keys)}
    sections = [key for name, schema in registry.all_sections(Method).items() for key in keys_of(schema, f"{name}.")]
    assert set(documented) == {*keys_of(Config), *sections, "options.NAME"}
    del documented["backbone.name"], documented["options.NAME"]
    assert load_config("default", documented) == load_config()  # A method's key is refused unless it has its default.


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
    for name, method in (registry.SHIPPED | {"FILE.py": Method}).items():
        changes = {key: str(value) for key, value in registry.recipe_changes(method).items()}
        assert parse_settings(documented.get(name, "").split()) == changes


def test_every_documented_ablation_is_a_set_of_different_runs():
    rows = re.findall(r"^\| .*? \| `(.*?,.*?)` \|$", page("comparing.md"), re.MULTILINE)
    assert len(rows) == 9
    for row in rows:
        grid = {key: values.split(",") for key, values in parse_settings(["method=ncenet", *row.split()]).items()}
        runs = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
        configs = {load_config("small", run).model_dump_json() for run in runs}
        assert len(configs) == len(runs)
        assert load_config("small", {"method": grid["method"][0]}).model_dump_json() in configs
