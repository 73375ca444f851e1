import copy
import warnings

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

import dalsegno as ds

X = torch.linspace(-1, 1, 24).view(1, 4, 6)


def pair(**children):
    return nn.ModuleDict(children or {"enc": nn.Linear(2, 3), "dec": nn.Linear(3, 2)})


def assert_equal(first, second):
    torch.testing.assert_close(list(first.parameters()), list(second.parameters()), rtol=0, atol=0)


@pytest.mark.parametrize(
    "spelling", ["{}.{}", "module.{}.{}", "_orig_mod.module.{}.{}", "module.{}._orig_mod.{}", "{}.module.{}"]
)
@pytest.mark.parametrize("wrap", [lambda module: module, nn.DataParallel, torch.compile])
def test_wrappers_on_either_side_do_not_matter(spelling, wrap):
    source, target = pair(), pair()
    state = {spelling.format(*name.split(".")): value for name, value in source.state_dict().items()}
    assert len(ds.warm_start(wrap(target), state).loaded) == 4
    assert_equal(source, target)


@pytest.mark.parametrize("prefix", ["", "module."])
@pytest.mark.parametrize("names", [["module"], ["module", "head"]])
def test_a_real_child_named_module_survives(tmp_path, prefix, names):
    source, target = (pair(**{name: nn.Linear(2, 2) for name in names}) for _ in range(2))
    state = {prefix + name: value for name, value in source.state_dict().items()}
    torch.save({"graph": state}, tmp_path / "a.pkg")
    for offered in (state, ds.load(tmp_path / "a.pkg")["graph"]):
        ds.warm_start(fresh := copy.deepcopy(target), offered)
        assert_equal(source, fresh)


def old(norm):
    def apply(module):
        with warnings.catch_warnings(action="ignore"):
            return norm(module)

    return apply


WEIGHT_NORMS = [old(nn.utils.weight_norm), parametrizations.weight_norm, lambda module: module]
SPECTRAL_NORMS = [nn.utils.spectral_norm, parametrizations.spectral_norm]


@pytest.mark.parametrize("cls", [nn.Conv1d, nn.ConvTranspose1d])
@pytest.mark.parametrize(
    ("first", "second"), [(a, b) for group in (WEIGHT_NORMS, SPECTRAL_NORMS) for a in group for b in group]
)
def test_every_spelling_of_a_norm_gives_the_same_function(cls, first, second):
    source, target = (nn.Sequential(norm(cls(4, 5, 3))) for norm in (first, second))
    for weight in source.parameters():
        weight.data.mul_(torch.rand_like(weight) + 0.5)
    ds.warm_start(target, source.state_dict())
    torch.testing.assert_close(target.eval()(X), source.eval()(X))


def test_renaming_is_by_whole_parts():
    source = pair(dec=nn.Linear(2, 3), decay=nn.Linear(3, 2))
    target = pair(decoder=nn.Linear(2, 3), decay=nn.Linear(3, 2))
    report = ds.warm_start(target, nn.DataParallel(source).state_dict(), rename={"dec": "decoder"})
    assert_equal(source, target)
    assert report.renamed["decoder.bias"] == "module.dec.bias"
    with pytest.raises(ds.ConfigError, match="Did you mean 'decay'"):
        ds.warm_start(target, source.state_dict(), rename={"decai": "x"})


def test_rows_are_carried_over_by_name():
    source, target = nn.Embedding(3, 2), nn.Embedding(4, 2)
    fresh = target.weight.detach().clone()
    rows = {"weight": ({"k": 0, "a": 1, "2": 2}, ["_", "a", "k", "，"])}
    report = ds.warm_start(target, source.state_dict(), rows=rows)
    assert torch.equal(target.weight, torch.stack([fresh[0], source.weight[1], source.weight[0], fresh[3]]))
    assert report.resized == {"weight": ["_", "，"]}
    with pytest.raises(ds.ConfigError, match="state's names first"):
        ds.warm_start(target, source.state_dict(), rows={"weight": rows["weight"][::-1]})


def test_a_weight_left_unloaded_is_an_error_unless_allowed():
    source = pair(enc=nn.Linear(2, 3), dec=nn.Linear(3, 9), extra=nn.Linear(1, 1))
    target = pair(enc=nn.Linear(2, 3), dec=nn.Linear(3, 2), new=nn.Linear(1, 1))
    before = copy.deepcopy(target)
    with pytest.raises(
        ds.CheckpointError, match=r"(?s)new.weight.*extra.weight.*\[9, 3\], not \[2, 3\].*skip="
    ) as raised:
        ds.warm_start(target, source.state_dict())
    assert_equal(target, before)
    report = ds.warm_start(target, source.state_dict(), skip=raised.value.prefixes)
    assert (report.loaded, len(report.skipped)) == (["enc.weight", "enc.bias"], 6)
    assert_equal(target.enc, source.enc)
    assert_equal(target.dec, before.dec)
    with pytest.raises(ds.CheckpointError, match="It holds 'model', 'step'"):
        ds.warm_start(target, {"model": source.state_dict(), "step": 3})


def test_an_average_starts_from_the_new_weights_and_a_resume_outranks_both(folder):
    source = pair()
    for until in (1, 2):
        with ds.Run(folder) as run:
            model = pair()
            ema = ds.EMA(model, 0.5)
            ds.warm_start(model, source.state_dict())
            run.track(model=model, ema=ema)
            for _ in run.steps(until=until):
                model.enc.bias.data += 1
                ema.update()
    torch.testing.assert_close(model.enc.bias, source.enc.bias + 2)
    torch.testing.assert_close(ds.load(folder)["ema"]["enc.bias"], source.enc.bias.data + 1.25)


@pytest.mark.parametrize("pattern", ["dec", "module.dec", "decoder", "dec.weight", "decoder.weight"])
def test_skip_takes_the_name_of_either_side(pattern):
    source, target = pair(dec=WEIGHT_NORMS[0](nn.Linear(2, 3))), pair(decoder=WEIGHT_NORMS[1](nn.Linear(2, 3)))
    report = ds.warm_start(target, nn.DataParallel(source).state_dict(), rename={"dec": "decoder"}, skip=[pattern])
    assert report.loaded == ["decoder.bias"] * pattern.endswith("weight")


def test_mistaken_arguments_are_named():
    table = nn.Embedding(3, 2)
    with pytest.warns(UserWarning, match="'wieght', which matches no tensor"):
        ds.warm_start(table, table.state_dict(), skip=["wieght"])
    for rows, message in [
        (["a", "b", "c"], "a pair"),
        (["a", "b"], "a pair"),
        (({"0": "a"}, ["a"]), "not the reverse"),
    ]:
        with pytest.raises(ds.ConfigError, match=message):
            ds.warm_start(table, table.state_dict(), rows={"weight": rows})
