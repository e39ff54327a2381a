import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from downloads import refusal
from tiny_dataset import steps, tool

from nnunet_ext.workflows import plan
from nnunet_ext.workflows.study import run, runners
from nnunet_ext.workflows.study.jobs import work
from nnunet_ext.workflows.study.run import run_study
from nnunet_ext.workflows.study.settings import load_study

SHIPPED = sorted((Path(__file__).parents[2] / "studies").glob("*.yaml"))


def study_file(lab, text):
    path = lab.root / "study.yaml"
    path.write_text(f"dataset: 1\nplans: tinyPlans\noutput: out\n{text}")
    return path


@pytest.fixture
def ran(monkeypatch):
    """Jobs run in this process, and are listed."""
    names = []

    def in_process(jobs, device, _gpus, logs):
        for job in jobs:
            names.append(job.name)
            try:
                work(job, device)
            except SystemExit as error:
                runners.log_file(job, logs).write_text(str(error))
            yield job

    monkeypatch.setattr(run, "run_locally", in_process)
    return names


def external_cases(lab):
    for kind in ("images", "labels"):
        (lab.root / "test" / kind).mkdir(parents=True)
        for path in sorted((lab.raw / f"{kind}Tr").iterdir())[:2]:
            shutil.copy(path, lab.root / "test" / kind / path.name.replace("lits", "new"))
    return {kind: lab.root / "test" / kind for kind in ("images", "labels")}


def test_a_study_with_seeds_a_test_set_and_a_failure(lab, ran):
    external_cases(lab)
    lab.recipe("FastUNetTrainer_broken", "network: {type: class, name: torch.nn.Linear}")
    lab.run("nnUNetTrainer_2steps_seed1", 1)  # a fold that is not the study's
    text = (
        "budget: 2steps\nseeds: [1, 2]\ntest: {images: test/images, labels: test/labels}\n"
        "trainers: [nnUNetTrainer, FastUNetTrainer_broken_seed1, {trainer: LiverTrainer_seed3, name: Ours}]"
    )
    study = load_study(study_file(lab, text))
    outcome = run_study(study)
    (cause,) = outcome.failed.values()
    assert "Cannot build the network" in cause
    external, validation = outcome.reports.values()
    assert list(external.methods) == ["nnUNetTrainer, seed 1", "nnUNetTrainer, seed 2", "Ours"]
    assert list(external.cases) == ["new_000", "new_001"]
    assert list(validation.cases) == ["lits_000", "lits_001", "lits_002"]
    assert "FastUNetTrainer_broken_seed1 failed" in (lab.root / "out/report.html").read_text()

    ran.clear()
    run_study(study)
    assert ran == list(outcome.failed)
    ran.clear()
    shutil.rmtree(lab.model("LiverTrainer_2steps_seed3"))
    assert run_study(study).failed.keys() == outcome.failed.keys()
    assert sum(name.startswith("LiverTrainer") for name in ran) == 2


def test_a_study_that_was_killed_halfway_finishes(lab):
    file = study_file(lab, "trainers: [nnUNetTrainer_2steps, LiverTrainer_300steps]")
    command = [tool("nnunet-ext"), "study", file]
    process = subprocess.Popen(command, start_new_session=True, stdout=subprocess.DEVNULL)
    fold = lab.model("LiverTrainer_300steps_seed1") / "fold_0"
    while not (fold / "checkpoint_latest.pth").exists():
        assert process.poll() is None
        time.sleep(0.02)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    assert not (fold / "checkpoint_final.pth").exists()
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "finished  nnUNetTrainer_2steps_seed1" in result.stdout
    assert "resume    LiverTrainer_300steps_seed1" in result.stdout
    assert [row["step"] for row in steps(fold)] == list(range(1, 301))
    assert len(json.loads((lab.root / "out/summary.json").read_text())["methods"]) == 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("trainer: [LiverTrainer]", "did you mean 'trainers'"),
        ("trainers: [LiverTrainer_papr]", "There is no recipe"),
        ("trainers: [Quite_Unknown]", "There is no trainer"),
        ("trainers: [LiverTrainer, LiverTrainer]", "twice"),
        ("trainers: [{trainer: LiverTrainer, plans: cpuplan}]", "Did you mean cpuPlans"),
        ("trainers: [nnUNetTrainerDA5]\nbudget: 2steps", "takes no budget"),
        ("trainers: [LiverTrainer]\nfolds: 4", "no fold 4"),
        ("trainers: [LiverTrainer]\nfolds: all", "nothing to score"),
        ("trainers: [LiverTrainer]\ntest: {images: x}", "both `images` and `labels`"),
        ("trainers: [LiverTrainer]\nbudget: soon", "is no budget"),
    ],
)
def test_a_mistake_is_refused_before_any_training(lab, ran, text, words):
    assert words in refusal(lambda: run_study(load_study(study_file(lab, text))))
    assert not ran


def test_a_test_set_with_training_patients_is_refused_at_once(lab, ran):
    file = lab.raw / "dataset.json"
    dataset = json.loads(file.read_text())
    dataset["nnunet_ext"]["ircadb_patients_in_training"] = [3]
    file.write_text(json.dumps(dataset))
    for kind in ("images", "labels"):
        (lab.root / kind).mkdir()
        shutil.copy(lab.images()[0], lab.root / kind / "ircadb_03.nii.gz")
    study = load_study(study_file(lab, "trainers: [LiverTrainer]\ntest: {images: images, labels: labels}"))
    assert "--hold-out-ircadb" in refusal(run_study, study)


def test_an_edited_recipe_is_not_reported_as_finished(lab, ran):
    lab.recipe("LiverTrainer_mine", "batch_size: 2")
    lab.train("LiverTrainer_mine_1steps_seed1")
    lab.recipe("LiverTrainer_mine", "batch_size: 3")
    study = load_study(study_file(lab, "trainers: [LiverTrainer_mine_1steps]"))
    assert "batch_size: 2 -> 3" in refusal(run_study, study)


def test_interrupted_preprocessing_is_done_again_for_the_same_plans(lab):
    plans = (lab.prepared / "tinyPlans.json").read_text()
    assert plan.is_prepared(1, "tinyPlans", "3d_fullres")
    (lab.prepared / "tinyPlans_3d_fullres/lits_004.pkl").unlink()
    assert not plan.is_prepared(1, "tinyPlans", "3d_fullres")
    plan.prepare(1, "tinyPlans", "3d_fullres")
    assert plan.is_prepared(1, "tinyPlans", "3d_fullres")
    assert (lab.prepared / "tinyPlans.json").read_text() == plans


def test_each_gpu_gets_one_job_at_a_time(tmp_path, monkeypatch):
    class Job:
        def __init__(self, name):
            self.name = name

        def __reduce__(self):
            return str, (self.name,)

    script = "import os, sys, time; sys.stdin.buffer.read(); print(os.environ['CUDA_VISIBLE_DEVICES'], time.time())"
    monkeypatch.setattr(runners, "WORKER", script + "; time.sleep(0.3); print(time.time())")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    assert len(list(runners.run_locally([Job(name) for name in "abcd"], "cuda", 2, tmp_path))) == 4
    first, second, third, fourth = sorted(log.read_text().split() for log in tmp_path.glob("*.log"))
    assert [first[0], second[0], third[0], fourth[0]] == ["3", "3", "5", "5"]
    assert float(first[2]) < float(second[1])
    assert float(third[2]) < float(fourth[1])


@pytest.mark.parametrize("file", SHIPPED, ids=lambda file: file.stem)
def test_each_shipped_study_passes_the_checks(lab, file):
    lines = []
    study = load_study(file, dataset=1, test=[], output=lab.root / "out")
    run_study(study, dry_run=True, announce=lines.append)
    assert lines[0].count("  train  ") == len(study.trainers) * len(study.folds) * len(study.seeds)
    assert not (lab.root / "out").exists()


@pytest.mark.parametrize("file", [path for path in SHIPPED if "small" not in path.name], ids=lambda path: path.stem)
def test_each_full_study_runs_to_its_report_at_one_step(lab, ran, file):
    stages = {
        "n_stages": 4,
        "features_per_stage": [8] * 4,
        "kernel_sizes": [3] * 4,
        "strides": [[1] * 3] + [[2] * 3] * 3,
    }
    lab.edit_configuration(stages | {"n_conv_per_stage": 1, "n_conv_per_stage_decoder": 1}, patch_size=[32, 32, 32])
    shutil.copy(lab.prepared / "tinyPlans.json", lab.prepared / "otherPlans.json")
    lab.edit("otherPlans.json", lambda plans: plans.update(plans_name="otherPlans"))
    shipped = load_study(file)
    trainers = [entry.model_dump() | {"plans": entry.plans and "otherPlans"} for entry in shipped.trainers]
    changes = {"dataset": 1, "plans": "tinyPlans", "budget": "1steps", "folds": shipped.folds[:2], "trainers": trainers}
    tests = [external_cases(lab)] if shipped.test else []
    outcome = run_study(load_study(file, **changes, test=tests, output=lab.root / "out"))
    assert not outcome.failed
    assert len(ran) == len(trainers) * (len(changes["folds"]) + len(tests))
    page = (lab.root / "out/report.html").read_text()
    assert all((entry.name or entry.trainer) in page for entry in shipped.trainers)
    shutil.rmtree(lab.root / "results")  # the baselines' checkpoints take gigabytes


@pytest.mark.skipif(not os.environ.get("NNUNET_EXT_TEST_SLURM"), reason="NNUNET_EXT_TEST_SLURM is not set")
def test_a_job_is_requeued_at_slurms_time_limit(lab):
    text = "trainers: [LiverTrainer_1.5min]\ndevice: cpu\nslurm: {time: 2, cpus_per_task: 1, signal_delay_s: 50}"
    outcome = run_study(load_study(study_file(lab, text)))
    assert not outcome.failed
    (log,) = (lab.root / "out/logs").glob("*.log")
    assert "Stopped at step" in log.read_text()
    rows = steps(lab.model("LiverTrainer_1.5min_seed1") / "fold_0")
    assert [row["step"] for row in rows] == list(range(1, len(rows) + 1))
