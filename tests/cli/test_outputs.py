"""The validation and the writing of the command's output files."""

import pandas as pd
import pytest
from support import add_noise, sample_normal

import weighin as wi
from weighin.cli.outputs import _list_possible_figures
from weighin.cli.parser import parse_arguments
from weighin.workflows.method_selection import parse_method_names

TRAINING_ARGUMENTS = ["table.csv", "--target", "y", "--hidden", "4", "--cv", "2"]


@pytest.fixture(autouse=True)
def write_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = pd.DataFrame(sample_normal(80, 2), columns=["a", "b"]).assign(site=["p", "q"] * 40)
    X.assign(y=add_noise(X.a.to_numpy())).to_csv("table.csv", index=False)


@pytest.mark.parametrize(
    ("command_line", "detail"),
    [
        ("--out o.xlsx --weights ./o.xlsx", "--out and --weights both write o.xlsx"),
        ("--out o.csv --out O.csv", "both write"),
        ("--weights table.csv", "input file"),
        ("--out f.png --figure importnce", "Did you mean 'importance'"),
        ("--out f.png --figure segments", "Unknown figure"),
        ("--out f.png --figure effects --method permutation", "Unknown figure"),
        ("--out f.png --dpi 1", "--dpi"),
    ],
)
def test_invalid_outputs_are_rejected_before_training(
    command_line, detail, run_command, monkeypatch
):
    monkeypatch.setattr("weighin.cli.reports.study", None)
    status, stdout, stderr = run_command(*TRAINING_ARGUMENTS, *command_line.split())
    assert (status, stdout) == (2, "")
    assert detail in stderr


def test_errors_after_analysis_do_not_lose_other_outputs(run_command, tmp_path):
    # A regression has no figure by output, and the table has no column c.
    command_line = "--method permutation --figure outputs --out f.png --out r.json --compare a c"
    status, stdout, stderr = run_command(
        *TRAINING_ARGUMENTS, *command_line.split(), "--weights", "w.csv"
    )
    assert status == 2
    assert "Unknown figure 'outputs'" in stderr
    assert "'c'" in stderr
    assert "\na " in stdout
    assert wi.load("r.json")["permutation"].ranking[0] == "a"
    assert (tmp_path / "w.csv").exists()


@pytest.mark.parametrize("methods", [None, "sobol,permutation,interactions,effects"])
def test_validation_accepts_every_figure_of_report(methods, run_command):
    argv = [*TRAINING_ARGUMENTS, "--by", "site", "--row", "0", "--compare", "a", "b"]
    argv += ["--out", "r.json", *(["--method", methods] if methods else [])]
    assert run_command(*argv)[0] == 0
    possible_names = _list_possible_figures(parse_arguments(argv), parse_method_names(methods))
    assert wi.load("r.json").figures().keys() <= set(possible_names)
