"""A command is one function: the same on the command line and in Python."""

import inspect
import subprocess
import sys

import pytest

import ordinal_rcnn as orc
from ordinal_rcnn.cli import COMMANDS, build_app, main

FUNCTIONS = sorted(set(COMMANDS) & set(orc.__all__))


def subcommand(name):
    app = build_app(name.split())
    for word in name.split():
        app = app[word]
    return app


def test_every_public_name_loads_and_is_described():
    assert [name for name in orc.__all__ if not getattr(orc, name).__doc__] == []


def test_the_steps_from_labels_to_verdicts_are_public():
    steps = "label train distill calibrate export predict visualize evaluate decide drift compare"
    assert sorted(steps.split()) == FUNCTIONS


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_command_runs_the_public_function_whose_arguments_are_named_and_typed(name):
    function = getattr(orc, name)
    assert subcommand(name).default_command is function
    for parameter in inspect.signature(function).parameters.values():
        assert parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        assert parameter.annotation is not parameter.empty


@pytest.mark.parametrize("name", COMMANDS)
def test_help_describes_every_flag(name):
    arguments = subcommand(name).assemble_argument_collection(parse_docstring=True)
    assert [each.name for each in arguments if each.show and not each.parameter.help] == []


def test_help_needs_neither_torch_nor_an_extra():
    code = (
        "import sys; from ordinal_rcnn.cli import main; main(['--help']); "
        "assert not {'torch', 'fastapi', 'sqlalchemy', 'ray'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert [name for name in COMMANDS if name.split()[0] not in done.stdout] == []


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("predikt", "predikt"),
        ("predict --weights m.onnx --input photos", "--output"),
        ("predict --weights m.onnx --input photos --output out --threads 0.8", "0.8"),
        ("predict --weights m.onnx --input photos --output out --resum", "--resum"),
        ("dataset check a.yaml b.yaml", "b.yaml"),
    ],
)
def test_a_mistyped_command_line_is_refused_by_name(words, named, capsys):
    assert main(words.split()) == 2
    assert named in capsys.readouterr().err


def test_a_notebook_goes_from_a_model_to_verdicts(trained, tmp_path):
    photos, model = trained.spec.parent / "val", tmp_path / "model.onnx"
    orc.export(weights=trained.weights, output=model)
    run = orc.predict(weights=model, input=photos, output=tmp_path / "today")
    assert run.predictions == orc.load_predictor(model).predict(photos)

    drawn = orc.visualize(predictions=run.predictions, output=tmp_path / "pictures")
    scores = orc.evaluate(dataset=trained.spec, split="val", predictions=run.predictions)
    policy = {"rules": [{"grade_at_least": "moderate", "min_score": 0.5}]}
    verdicts = orc.decide(predictions=run.output, policy=policy).verdicts
    assert len(drawn.pictures) == scores["photos"] == len(verdicts) == 12
