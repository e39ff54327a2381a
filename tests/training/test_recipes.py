import pickle
import re
from pathlib import Path

import pytest
import torch
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.find_objects import recursive_find_trainer_class_by_name as find

from nnunet_ext.errors import UserError
from nnunet_ext.networks.cbam import CBAM
from nnunet_ext.networks.dual_attention import DABlock
from nnunet_ext.networks.multiscale import MultiScaleConv
from nnunet_ext.networks.residual import Residual
from nnunet_ext.training.architecture import fit_architecture, plain_network
from nnunet_ext.training.budget import Budget
from nnunet_ext.training.recipe_files import load_recipe, recipe_files


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NNUNET_EXT_RECIPES", str(tmp_path))
    return tmp_path


def paper_network(name):
    configuration = {"patch_size": [64, 96, 96], "architecture": {"arch_kwargs": {}}}
    with torch.device("meta" if "unetr" not in name else "cpu"):
        return plain_network(fit_architecture(load_recipe(name), configuration), 1, 2, deep_supervision=False)


@pytest.mark.parametrize("name", recipe_files())
def test_every_recipe_builds_and_takes_a_step(lab, name):
    if name.endswith(("vnet", "unetr")):
        lab.edit_configuration(patch_size=[16, 16, 32])
    if name == "DAUNetTrainer_cbam_skip3":
        stages = {"features_per_stage": [8] * 4, "kernel_sizes": [3] * 4, "strides": [1, 2, 2, 1]}
        lab.edit_configuration(architecture=stages)
    trainer = lab.trainer(name)
    trainer.on_train_start()
    trained = [parameter for parameter in trainer.network.parameters() if parameter.requires_grad]
    before = trained[-1].clone()
    assert torch.tensor(trainer.train_step(next(trainer.dataloader_train))["loss"]).isfinite()
    assert not torch.equal(before, trained[-1])


@pytest.mark.parametrize(
    ("row", "cbam_places", "da_blocks", "residual"),
    [
        ("", [0, 1, 2, 3], 2, True),
        ("_resunet", [], 0, True),
        ("_cbam_encoder", [3], 0, True),
        ("_cbam_skip1", [0], 0, True),
        ("_cbam_skip2", [1], 0, True),
        ("_cbam_skip3", [2], 0, True),
        ("_cbam_skips", [0, 1, 2], 0, True),
        ("_cbam", [0, 1, 2, 3], 0, True),
        ("_da", [], 2, True),
        ("_unet", [], 0, False),
    ],
)
def test_ablation_rows_of_the_first_paper(row, cbam_places, da_blocks, residual):
    network = paper_network(f"DAUNetTrainer_paper{row}")
    exits = network.encoder.exits
    assert [i for i, part in enumerate(exits) if any(isinstance(m, CBAM) for m in part.modules())] == cbam_places
    assert sum(isinstance(module, DABlock) for module in network.modules()) == da_blocks
    assert any(isinstance(module, Residual) for module in network.modules()) == residual
    protocols = (load_recipe(f"DAUNetTrainer_paper{suffix}") for suffix in (row, ""))
    assert len({recipe.model_dump_json(exclude={"network", "description"}) for recipe in protocols}) == 1


@pytest.mark.parametrize(("row", "gone"), [("residual", Residual), ("multiscale", MultiScaleConv), ("cbam", CBAM)])
def test_rmcnet_loses_one_part_at_a_time(row, gone):
    present = {type(module) for module in paper_network(f"RMCNetTrainer_paper_no_{row}").modules()}
    assert {Residual, MultiScaleConv, CBAM} - present == {gone}


@pytest.mark.parametrize(("row", "millions"), [("unet", 1.981), ("vnet", 45.598), ("unetr", 92.618)])
@pytest.mark.filterwarnings("ignore:This API is being deprecated")
def test_baselines_have_the_parameters_of_table_1(row, millions):
    import thop

    network = paper_network(f"RMCNetTrainer_paper_{row}")
    patch = torch.zeros(1, 1, 64, 96, 96, device=next(network.parameters()).device)
    assert thop.profile(network, (patch,), verbose=False)[1] / 1e6 == pytest.approx(millions, abs=1e-3)


def test_a_name_gives_a_real_trainer_class_with_its_suffixes():
    found = find("RMCNetTrainer_paper_no_cbam_30min_seed7")
    assert issubclass(found, find("RMCNetTrainer"))
    assert issubclass(found, nnUNetTrainer)
    assert (found.recipe_name, found.budget, found.seed) == ("RMCNetTrainer_paper_no_cbam", Budget(30, "min"), 7)
    assert pickle.loads(pickle.dumps(found)) is found
    assert find("nnUNetTrainer_250epochs").__module__.startswith("nnunetv2")


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("DAUnetTrainer_200steps", "DAUNetTrainer_200steps"),
        ("RMCNetTrainr", "RMCNetTrainer"),
        ("DAUNetTrainer_papr", "DAUNetTrainer_paper"),
        ("DAUNetTrainer__paper", "DAUNetTrainer_paper"),
    ],
)
def test_a_misspelt_name_is_refused_before_any_folder_is_made(lab, name, meant):
    with pytest.raises(SystemExit, match=rf"Did you mean {meant}\?"):
        lab.trainer(name)
    assert not any((lab.root / "results").iterdir())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["yaml", "yml"])
def test_a_users_recipe_extends_another_however_it_was_saved(folder, encoding, ending):
    text = "# größer\r\nextends: RMCNetTrainer_paper\r\noptimizer:\r\n  learning_rate: 3e-4\r\n"
    (folder / f"RMCNetTrainer_mine.{ending}").write_bytes(text.encode(encoding))
    recipe = load_recipe("RMCNetTrainer_mine")
    assert (recipe.optimizer.learning_rate, recipe.optimizer.type, recipe.network.dropout) == (3e-4, "adam", 0.1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("optimiser: {type: adam}", "did you mean 'optimizer'"),
        ("extend: DAUNetTrainer", "did you mean 'extends'"),
        ("network: {da_block: 1}", "did you mean 'da_blocks'"),
        ("optimizer: {learning_rate: -1}", "optimizer.learning_rate: .*greater than 0"),
        ("loss: {type: focal}", "'tversky'"),
        ("budget: 3 days", "is no budget"),
        ("extends: DAUNetTrainer_papr", "Did you mean DAUNetTrainer_paper"),
        ("extends: DAUNetTrainer_bad", "extends itself"),
        ("seed: 1\nseed: 2", "'seed' is given twice"),
        ("loss:\n\ttype: dice", "not valid YAML"),
        ("", "key: value"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
    ],
)
def test_a_bad_recipe_names_its_file_and_fault(folder, text, message):
    (folder / "DAUNetTrainer_bad.yaml").write_text(text)
    with pytest.raises(UserError, match=re.compile(rf"DAUNetTrainer_bad\.yaml.*{message}", re.DOTALL)):
        load_recipe("DAUNetTrainer_bad")


def test_a_users_file_cannot_silently_replace_one_of_ours(folder):
    (folder / "DAUNetTrainer_paper.yaml").write_text("seed: 1")
    with pytest.raises(UserError, match="both define DAUNetTrainer_paper"):
        load_recipe("DAUNetTrainer_paper")


def test_a_file_that_a_suffix_would_hide_is_refused(folder):
    (folder / "DAUNetTrainer_200steps.yaml").write_text("seed: 1")
    with pytest.raises(UserError, match="ends like a budget"):
        load_recipe("DAUNetTrainer")


def test_the_recipes_in_the_docs_are_valid(folder):
    page = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text()
    examples = re.findall(r"```yaml\n# \S*?(\w+)\.yaml\n(.*?)```", page, re.DOTALL)
    assert examples
    for name, text in examples:
        (folder / f"{name}.yaml").write_text(text)
        assert load_recipe(name).network.type != "plans"
