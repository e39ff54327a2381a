"""Where a study's jobs run: on this machine, one for each GPU, or on a Slurm cluster."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nnunet_ext.errors import UserError
from nnunet_ext.files import read_json, write_json
from nnunet_ext.training.stop_signals import StopSignals
from nnunet_ext.workflows.study.jobs import Job

WORKER = "import pickle, sys; from nnunet_ext.workflows.study.jobs import work; work(*pickle.load(sys.stdin.buffer))"
# Slurm's warning goes to every process of a job, and would end this one before it has saved.
SLURM_WORKER = f"import signal; signal.signal(signal.SIGUSR2, signal.SIG_IGN); {WORKER}"
POLL_SECONDS = 0.2
SLURM_POLL_SECONDS = 5
SLURM_DEFAULTS = {"time": 24 * 60, "cpus_per_task": 12, "signal_delay_s": 120}
MOST_REQUEUES = 100


def log_file(job: Job, logs: Path) -> Path:
    """Where all that a job prints goes."""
    return logs / f"{job.name}.log"


def _start(job: Job, device: str, logs: Path, script: str, **variables: str) -> subprocess.Popen:
    with log_file(job, logs).open("ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-uPc", script], stdin=subprocess.PIPE, stdout=log, stderr=log, env=os.environ | variables
        )
    assert process.stdin
    with process.stdin:
        pickle.dump((job, device), process.stdin)
    return process


def run_locally(jobs: Sequence[Job], device: str, gpus: int, logs: Path) -> Iterator[Job]:
    """Yield each job as it ends, well or badly. On Ctrl-C or SIGTERM, running trainings save and stop."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")
    free = [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in visible[:gpus]] if device == "cuda" else [{}]
    waiting = list(jobs)
    running: dict[subprocess.Popen, tuple[Job, dict[str, str]]] = {}
    with StopSignals() as stop:
        while (waiting or running) and not stop.received:
            while waiting and free:
                job, slot = waiting.pop(0), free.pop(0)
                running[_start(job, device, logs, WORKER, **slot)] = job, slot
            time.sleep(POLL_SECONDS)
            for process in [process for process in running if process.poll() is not None and not stop.received]:
                job, slot = running.pop(process)
                free.append(slot)
                yield job
        for process in running:
            process.terminate()
        for process in running:
            process.wait()
    if stop.received:
        raise SystemExit(128 + stop.received)


@dataclass
class SlurmJob:
    """What submitit runs. It calls `checkpoint` shortly before the time limit, and queues the answer again."""

    job: Job
    device: str
    logs: Path
    process: subprocess.Popen | None = field(default=None, repr=False)

    def __call__(self) -> None:
        self.process = _start(self.job, self.device, self.logs, SLURM_WORKER)
        while self.process.poll() is None:
            time.sleep(POLL_SECONDS)

    def checkpoint(self) -> Any:
        from submitit.helpers import DelayedSubmission

        if self.process:
            self.process.send_signal(signal.SIGTERM)
            self.process.wait()
        return DelayedSubmission(SlurmJob(self.job, self.device, self.logs))


def _in_queue() -> set[str]:
    listing = subprocess.run(
        ["squeue", "--me", "--noheader", "--format=%i"], capture_output=True, text=True, check=True
    )
    return set(listing.stdout.split())


def run_on_slurm(jobs: Sequence[Job], device: str, parameters: Mapping[str, Any], logs: Path) -> Iterator[Job]:
    """Yield each job as it leaves the queue. Jobs outlive this process, and are found again instead of sent twice."""
    import submitit

    if not shutil.which("sbatch"):
        raise UserError(
            "The study has a `slurm` section, but this machine has no sbatch. Remove it, or use a login node."
        )
    executor = submitit.SlurmExecutor(logs / "slurm", max_num_timeout=MOST_REQUEUES)
    gpu = {"gres": "gpu:1"} if device == "cuda" and not any("gpus" in key for key in parameters) else {}
    ledger = logs / "slurm.json"
    numbers, queued = read_json(ledger) if ledger.is_file() else {}, _in_queue()
    for job in jobs:
        if numbers.get(job.name) not in queued:
            try:
                executor.update_parameters(**{"job_name": job.name} | SLURM_DEFAULTS | gpu | dict(parameters))
                numbers[job.name] = executor.submit(SlurmJob(job, device, logs)).job_id
            except (ValueError, submitit.core.utils.FailedJobError) as error:
                raise UserError(f"Slurm did not take the job. Check the `slurm` section: {error}") from None
            write_json(ledger, numbers)
    waiting = list(jobs)
    while waiting:
        time.sleep(SLURM_POLL_SECONDS)
        try:
            queued = _in_queue()
        except subprocess.CalledProcessError:  # a busy controller times out now and then
            continue
        yield from (job for job in waiting if numbers[job.name] not in queued)
        waiting = [job for job in waiting if numbers[job.name] in queued]
