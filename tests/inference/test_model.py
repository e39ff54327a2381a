import json

import pytest
import torch
from tiny_dataset import checkpoint

from nnunet_ext.errors import UserError
from nnunet_ext.inference.model import load_model
from nnunet_ext.training.cost import measure_cost


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return type(self.path).touch, (self.path,)


@pytest.mark.parametrize("name", ["nnUNetTrainer_1steps", "RMCNetTrainer_1steps"])
def test_a_model_loads_with_its_trained_folds_and_reports_its_cost(lab, name):
    trainer = lab.train(name, 1)
    trainer.set_deep_supervision_enabled(False)
    (network,) = load_model(lab.model(name)).networks
    x = torch.randn(1, 1, 12, 16, 20)
    assert torch.cosine_similarity(network(x).flatten(), trainer.network.eval()(x).flatten(), dim=0) > 0.99
    assert measure_cost(lab.model(name)).parameters == sum(p.numel() for p in trainer.network.parameters())
    with pytest.raises(UserError, match=r"for fold 0\. It has: 1"):
        load_model(lab.model(name), [0])


def test_a_checkpoint_cannot_run_code(lab):
    fold = lab.train("nnUNetTrainer_1steps").output_folder
    torch.save(checkpoint(fold) | {"extra": Touches(lab.root / "ran")}, f"{fold}/checkpoint_final.pth")
    with pytest.raises(UserError, match="could run code"):
        load_model(lab.model("nnUNetTrainer_1steps"))
    assert not (lab.root / "ran").exists()


@pytest.mark.parametrize("name", ["os.getcwd", "torch.nn.functional", "this.Module"])
def test_plans_may_name_only_known_classes(lab, name):
    lab.train("nnUNetTrainer_1steps")
    file = lab.model("nnUNetTrainer_1steps") / "plans.json"
    plans = json.loads(file.read_text())
    plans["configurations"]["3d_fullres"]["architecture"]["arch_kwargs"]["nonlin"] = name
    file.write_text(json.dumps(plans))
    with pytest.raises(UserError, match="no known class"):
        load_model(file.parent)
