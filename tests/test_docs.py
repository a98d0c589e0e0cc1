"""The manual's links, commands, names and examples, checked against the code."""

import ast
import inspect
import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml

import ordinal_rcnn as orc
from ordinal_rcnn import Predictions, decide
from ordinal_rcnn.cli import COMMANDS, build_app, main
from ordinal_rcnn.config import flatten, load_config
from ordinal_rcnn.datasets.spec import parse_spec

ROOT = Path(__file__).parents[1]
MANUAL = [
    ROOT / "README.md",
    ROOT / "datasets/README.md",
    ROOT / "datasets/splits/README.md",
    *sorted(ROOT.glob("docs/*.md")),
]
OTHER_PROGRAMS_FLAGS = {"--disable-usage-stats"}


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def find_in_manual(pattern):
    text = "".join(map(read, MANUAL)).replace("\\\n", " ")
    found = re.findall(pattern, text, flags=re.MULTILINE)
    assert found, pattern
    return found


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", read(page), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", read(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [*MANUAL, ROOT / "CHANGELOG.md"], ids=lambda page: str(page.relative_to(ROOT))
)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", read(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", read("README.md"), flags=re.MULTILINE)
    assert sorted(listed) == sorted(page.name for page in ROOT.glob("docs/*.md"))


def test_every_command_has_an_example_that_parses():
    app, shown = build_app(), set()
    for line in find_in_manual(r"(?:^ordinal-rcnn|-m ordinal_rcnn) (.*)"):
        words = shlex.split(line, comments=True)
        app.parse_args(words, exit_on_error=False)
        shown.add(" ".join(app.parse_commands(words)[0]))
    assert shown == set(COMMANDS)


def test_the_flags_that_the_text_names_exist():
    app, flags = build_app(), {"--help"} | OTHER_PROGRAMS_FLAGS
    for name in COMMANDS:
        _, apps, _ = app.parse_commands(name.split())
        for argument in apps[-1].assemble_argument_collection():
            flags.update(argument.names)
    assert set(find_in_manual(r"`(?:[a-z -]+ )?(--[a-z][\w-]*)")) <= flags


def test_the_config_keys_that_the_manual_names_exist():
    named = find_in_manual(r"\b(?:MODEL|INPUT|SOLVER|DATALOADER|DATASETS|TEST)(?:\.[A-Z_0-9]+)+")
    assert set(named) <= set(flatten(load_config("ordinal_rcnn_instant")))


def test_the_training_page_names_exactly_the_shipped_recipes():
    named = re.findall(r"`(ordinal_rcnn_\w+)`", read("docs/training.md"))
    assert set(named) == {path.stem for path in ROOT.glob("configs/ordinal_rcnn_*.yaml")}


def test_the_documented_spec_is_valid(tmp_path):
    (text,) = code_blocks("docs/datasets.md", "yaml")
    (subject,) = code_blocks("docs/training.md", "yaml")
    spec = parse_spec(yaml.safe_load(text + subject), tmp_path / "fleet.yaml")
    assert list(spec.grades) == ["light", "moderate", "heavy"]


@pytest.fixture
def documented_predictions(tmp_path):
    (text,) = code_blocks("docs/files.md", "json")
    (tmp_path / "predictions.json").write_text(text, encoding="utf-8")
    return Predictions.load(tmp_path)


def test_the_documented_predictions_file_opens(documented_predictions):
    (found,) = documented_predictions.images[0].detections
    assert (found.class_name, found.grade, found.grade_interval) == ("mud", 1, (0, 1))


def test_the_documented_policy_washes_moderate_mud(documented_predictions):
    (text,) = code_blocks("docs/decisions.md", "yaml")
    predictions = documented_predictions.model_copy(update={"classes": ["mud", "droppings"]})
    assert decide(predictions, yaml.safe_load(text)).verdicts == {"van7": "act"}


def test_the_plain_pytorch_example_trains_its_head():
    names = {}
    exec(code_blocks("docs/methods.md", "python")[0], names)
    assert names["probs"].shape == (32, 4)
    assert all(weight.grad is not None for weight in names["head"].parameters())


def test_the_readmes_python_calls_fit_their_functions():
    tree = ast.parse("\n".join(code_blocks("README.md", "python")))
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    ours = [call for call in calls if re.fullmatch(r"orc\.\w+", ast.unparse(call.func))]
    assert ours
    for call in ours:
        signature = inspect.signature(getattr(orc, call.func.attr))
        signature.bind(*call.args, **{each.arg: each.value for each in call.keywords})


def test_the_python_page_leads_from_labels_to_a_verdict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    synthesize = "dataset synthesize --counts train=8 val=8 --size 96 96 --boxed-share 0.5"
    assert main([*synthesize.split(), "--output", "labelled"]) == 0
    Path("photos/van7").mkdir(parents=True)
    shutil.copy(min(Path("labelled/val").rglob("*.jpg")), "photos/van7/front.jpg")

    two_lines, one_photo, *_ = code_blocks("docs/python.md", "python")
    quick = two_lines.replace("orc.train(", "orc.train(config_file='ordinal_rcnn_instant', ")
    names = {}
    exec(quick.replace("orc.decide(", "verdicts = orc.decide(") + one_photo, names)
    assert list(names["verdicts"]) == ["van7"]
    assert names["photo"].overall.grade_interval is not None
