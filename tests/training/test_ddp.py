"""nnU-Net's trainer insists on CUDA under DDP, so this puts its network and loss under DDP by hand."""

import pickle
import subprocess
import sys

SCRIPT = """
import pickle, sys, torch, torch.distributed as dist
from pathlib import Path
from nnunet_ext.training.architecture import build_network

folder, rank = Path(sys.argv[1]), int(sys.argv[2])
torch.set_num_threads(1)
dist.init_process_group("gloo", init_method=(folder / "store").as_uri(), rank=rank, world_size=2)
for architecture, supervised, loss, batches in pickle.loads((folder / "jobs.pkl").read_bytes()):
    network = build_network(architecture, 1, 3, deep_supervision=supervised)
    parallel = torch.nn.parallel.DistributedDataParallel(network)
    for batch in batches[rank::2]:
        parallel.zero_grad()
        loss(parallel(batch["data"]), batch["target"]).backward()
    assert not [name for name, p in network.named_parameters() if p.requires_grad and p.grad is None]
    gradient = torch.cat([p.grad.flatten() for p in network.parameters() if p.requires_grad])
    both = [torch.empty_like(gradient) for _ in range(2)]
    dist.all_gather(both, gradient)
    assert gradient.isfinite().all() and gradient.any() and torch.equal(*both)
    print("in step")
dist.destroy_process_group()
"""


def test_two_processes_leave_no_parameter_without_a_gradient(lab, monkeypatch):
    jobs = []
    for name in ("FastUNetTrainer", "DAUNetTrainer", "RMCNetTrainer", "DAUNetTrainer_paper", "RMCNetTrainer_paper"):
        for supervised in (True, False):
            trainer = lab.trainer(name)
            trainer.enable_deep_supervision = supervised
            trainer.on_train_start()
            trainer.is_ddp = True
            architecture = trainer.plans_manager.plans["nnunet_ext"]["architecture"]
            jobs.append(
                (architecture, supervised, trainer._build_loss(), [next(trainer.dataloader_train) for _ in range(4)])
            )
    (lab.root / "jobs.pkl").write_bytes(pickle.dumps(jobs))
    if sys.platform == "linux":
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    processes = [
        subprocess.Popen([sys.executable, "-c", SCRIPT, lab.root, rank], stdout=subprocess.PIPE, text=True)
        for rank in "01"
    ]
    try:
        assert [process.communicate(timeout=240)[0].count("in step") for process in processes] == [len(jobs)] * 2
    finally:
        for process in processes:
            process.kill()
