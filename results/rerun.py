"""Run an experiment of experiments.yaml, under data/ and runs/, and keep its result files in results/NAME."""

import json
import shutil
from pathlib import Path
from typing import Annotated

import typer
import yaml

import ncenet
from ncenet.cli.options import Settings, parse_settings
from ncenet.outputs import RUN_RECORD
from ncenet.reporting.comparison_output import table

EXPERIMENTS = yaml.safe_load(Path(__file__).with_name("experiments.yaml").read_bytes())


def rerun(
    name: Annotated[str, typer.Argument(help=", ".join(EXPERIMENTS))],
    settings: Settings = None,
    source: Annotated[str, typer.Option(help="CIFAR-100, as for `ncenet prepare`.")] = "cifar100",
) -> None:
    """Repeat the command to resume."""
    if name not in EXPERIMENTS:
        raise typer.BadParameter(f"choose from {', '.join(EXPERIMENTS)}")
    experiment = EXPERIMENTS[name]
    data, folder = Path("data", experiment["protocol"]), Path("runs", experiment["runs"])
    if not data.exists():
        ncenet.prepare(source, data, experiment["protocol"])
    grids = [experiment["grid"] | change | parse_settings(settings) for change in experiment.get("each", [{}])]
    runs = [run for grid in grids for row in ncenet.sweep(data, folder, experiment["recipe"], grid) for run in row.runs]
    keep(runs, data, Path("results", name))
    print(table(ncenet.compare(runs, scores=["classifier", "kmeans", "separate"]), "markdown"))


def keep(runs: list[Path], data: Path, kept: Path) -> None:
    for earlier in list(kept.glob(f"*/{RUN_RECORD}")):
        for file in (earlier, earlier.with_name("results.json")):
            file.unlink(missing_ok=True)
    for run in runs:
        (kept / run.name).mkdir(parents=True, exist_ok=True)
        record = json.loads((run / RUN_RECORD).read_bytes())
        record |= {"data": data.as_posix(), "base": Path(record["base"]).name}  # They were this machine's paths.
        (kept / run.name / RUN_RECORD).write_text(json.dumps(record, indent=1))
        shutil.copyfile(run / "results.json", kept / run.name / "results.json")


if __name__ == "__main__":
    try:
        typer.run(rerun)
    except ncenet.NcenetError as error:
        raise SystemExit(f"Error: {error}") from None
