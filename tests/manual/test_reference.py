"""The reference covers all that is public, and its examples print what they show."""

import doctest
import inspect
import re

import docstrings
import pytest
import reference_commands
import reference_keys
import reference_python
from harness import ROOT

import dalsegno as ds
from dalsegno import cli
from dalsegno.recipes.api import registry

PAGES = {path.stem: path.read_text("utf-8") for path in sorted(ROOT.glob("docs/reference/*.md"))}
SURFACE = (ROOT / "tests/surface.txt").read_text("utf-8").splitlines()


def blocks(kind, text):
    return "\n".join(re.findall(rf"(?ms)^```{kind}\n(.*?)^```$", text))


# Each name that has an entry, with the examples of its section.
ENTRIES = {
    name: blocks("pycon", section)
    for text in PAGES.values()
    for section in text.split("\n## ")
    for name in blocks("reference-python", section).split()
}


@pytest.mark.filterwarnings("ignore:The (decoder|wave)")  # Of models that have hardly trained.
@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if blocks("pycon", text)])
def test_the_examples_print_what_they_show(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_registered", {})
    # Without the fences, at which doctest would not end an output, but with every line in its place.
    text = re.sub(r"(?m)^```.*", "", PAGES[page])
    examples = doctest.DocTestParser().get_doctest(text, {"__name__": page}, page, f"docs/reference/{page}.md", 0)
    report = []
    doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE).run(examples, out=report.append)
    assert not report, "".join(report)


def test_every_public_name_has_an_entry_with_a_description():
    described = set()
    for name in ENTRIES:
        value = reference_python.resolve(name)
        members = reference_python.members(value) if inspect.isclass(value) else {}
        described |= {name} if docstrings.parse(value).short_description else set()
        described |= {f"{name}.{key}" for key, each in members.items() if docstrings.parse(each).short_description}
        described |= {f"{name}.{key}" for key, text in docstrings.descriptions(value).items() if text}
    described |= {f"dalsegno.Config.{key}" for key in re.findall(r"`(\w+)`", ds.Config.__doc__)}
    lines = [re.sub(r"^<(\w+) model>", r"\1.model", line) for line in SURFACE if line.startswith(("dalsegno.", "<"))]
    public = {line.partition("(")[0] for line in lines if not line.endswith(".model_config")}  # That is pydantic's.
    assert sorted(public - described) == [], "Give each a docstring, and list it on a page in docs/reference/."
    assert sorted(name for name in ENTRIES.keys() - public if not name.endswith(".model")) == []


def test_every_argument_has_a_description():
    missing = []
    for name in ENTRIES:
        value = reference_python.resolve(name)
        members = reference_python.members(value) if inspect.isclass(value) else {}
        for owner, function in {name: value, **{f"{name}.{key}": each for key, each in members.items()}}.items():
            texts = docstrings.descriptions(function)
            missing += [
                (owner, each.name) for each in reference_python.parameters(function) if not texts.get(each.name)
            ]
    assert missing == [], "Describe each under Args: or Attributes: in the docstring."


def test_every_function_class_and_method_is_in_an_example_of_its_page():
    missing = []
    for text in PAGES.values():
        for name in blocks("reference-python", text).split():
            value = reference_python.resolve(name)
            if name.startswith("dalsegno.") and not re.search(rf"\b{value.__name__}\b", ENTRIES[name]):
                missing.append(name)
            # A class may have many methods, which other sections show. Those of a model must be called on that model.
            examples = blocks("pycon", text) if name.startswith("dalsegno.") else ENTRIES[name]
            members = reference_python.members(value) if inspect.isclass(value) else {}
            called = {"forward", "__call__", *re.findall(r"(?:\.|def )(\w+)", examples)}
            missing += [f"{name}.{key}" for key in members.keys() - called]
    assert missing == []


def test_every_flag_has_a_description_in_whole_sentences():
    app, page = cli._application(), reference_commands.render([])
    for command in sorted({line.split()[1] for line in SURFACE if line.startswith("dalsegno ")}):
        options = reference_commands.options(app, command)
        assert len(options) == sum(line.startswith(f"dalsegno {command} ") for line in SURFACE)
        options += [option for _, rows in reference_commands.recipe_options(command) for option in rows]
        assert [each.usage for each in options if not re.fullmatch(r"[A-Z].*\.", each.text)] == [], command
        assert f"### dalsegno {command}\n" in page


@pytest.mark.parametrize("recipe", sorted({line.split()[1] for line in SURFACE if line.startswith("train ")}))
def test_every_recipe_key_has_a_description(recipe):
    assert recipe in blocks("reference-keys", PAGES["keys"]).split()
    keys = [key for _, section in reference_keys.sections(recipe) for key in section]
    assert [key.name for key in keys if not key.text] == [], "Describe each under Attributes: in its class's docstring."
    page = reference_keys.render([recipe])
    public = [line.split()[2].rstrip("=") for line in SURFACE if line.startswith(f"train {recipe} ")]
    assert [key for key in public if f"`{key}`" not in page] == []


def test_a_key_has_its_type_and_its_value_in_each_preset():
    page = reference_keys.render(["vocoder"]).replace("\N{NO-BREAK SPACE}", " ")
    steps = "tiny: `20`<br>small: `2000`<br>base, vocos: `1000000`<br>hifigan: `2500000`"
    assert f"| `steps` †<br>*integer ≥ 1* | {steps} |" in page
    assert "| `mel.window`<br>*`hann` or `hamming`* | `hann` | The window function. |" in page
    assert "| `generator.upsample_rates`<br>*list (integer ≥ 1)* | `[8, 8, 2, 2]` |" in page
