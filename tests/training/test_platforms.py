"""Agreement with what we run on: devices, pipes, SLURM and Pillow."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils._foreach_utils import _get_foreach_kernels_supported_devices

import rulebound
from rulebound import RuleboundError
from rulebound.sweeps import workers
from rulebound.sweeps.workers import Cluster, try_all
from rulebound.tasks.images.data_sets import pixels, read_image_set
from rulebound.training import devices
from rulebound.training.loop import DivergedError, Trainer
from rulebound.training.optimiser import clips_at_once
from rulebound.training.ranks import Ranks
from rulebound.training.recipe import bundled_recipe
from rulebound.training.updates import AdamW


@pytest.mark.parametrize("name", ["mps", "cuda", "xla"])
def test_foreach_clipping_is_asked_only_of_devices_that_have_it(name):
    assert bool(clips_at_once(torch.device(name))) == (name in _get_foreach_kernels_supported_devices())


class OnDevice(torch.Tensor):
    """Stands in for a tensor on mps. Whatever is computed from one is one too, until `cpu` is called."""

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), options=None):
        result = super().__torch_function__(function, types, arguments, options)
        if function is torch.Tensor.cpu:
            return result.as_subclass(torch.Tensor)
        with torch._C.DisableTorchFunctionSubclass():
            assert getattr(result, "dtype", None) != torch.float64, f"{function} makes float64 on the device"
        return result


@pytest.mark.parametrize("task", ["addition", "chains", "gotu-f1", "templatic", "text"])
def test_a_step_needs_no_float64_on_the_device(task):
    recipe = bundled_recipe(task).updated({"training.steps": 1, "training.batch_size": 2}).completed()
    trainer = Trainer(recipe, recipe.make_task(), 0, torch.device("cpu"), None)
    assert trainer.batches.draw(0).targets.dtype != torch.float64
    for parameter in trainer.model.parameters():
        parameter.__class__ = OnDevice
    step = trainer.step

    def only_step(*arguments):
        step(*arguments)
        raise StopIteration

    trainer.step = only_step
    with pytest.raises(StopIteration):
        trainer.train()


@pytest.mark.parametrize(
    ("has_gpu", "name", "chosen"),
    [(True, "default", "cpu"), (True, "coupled-full", "cuda"), (False, "coupled-full", "cpu")],
)
def test_auto_takes_a_gpu_only_for_large_steps_and_says_so(has_gpu, name, chosen, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    monkeypatch.setattr(devices, "find_device", torch.device)
    recipe = bundled_recipe("addition", name)
    with rulebound.show_progress():
        assert devices.choose_device("auto", recipe, recipe.make_task()).type == chosen
    assert f"auto chose {chosen}" in capsys.readouterr().err


def test_a_loss_is_read_at_log_steps_only_and_divergence_still_names_its_step(tmp_path, monkeypatch):
    recipe = bundled_recipe("addition").updated({"training.log_every": 5}).completed()
    trainer = Trainer(recipe, recipe.make_task(), 0, torch.device("cpu"), tmp_path / "checkpoint")
    means, reads = Ranks.means, []
    monkeypatch.setattr(Ranks, "means", lambda ranks, values: reads.append(len(values)) or means(ranks, values))
    for _ in range(7):
        trainer.step(0.1)
    trainer.model.readout.weight.data[0] = torch.nan
    trainer.step(0.1)
    trainer.save()
    trainer.step(0.1)
    with pytest.raises(DivergedError, match="after step 7: the loss is NaN"):
        trainer.step(0.1)
    assert (reads, trainer.checkpoint.exists()) == ([1, 4, 5], False)


def test_adamw_makes_the_updates_of_torchs_class():
    results = []
    for kind in (partial(torch.optim.AdamW, fused=True), AdamW):
        torch.manual_seed(0)
        used, unused = (torch.nn.Parameter(torch.randn(4, 3)) for _ in range(2))
        optimiser = kind([{"params": [used, unused], "lr": 0.1, "weight_decay": 0.3}], betas=(0.8, 0.9))
        for _ in range(3):
            used.grad = torch.randn_like(used)
            optimiser.step()
        results.append([used, unused, optimiser.state[used]])
    torch.testing.assert_close(*results, atol=0, rtol=0)


@pytest.mark.skipif(not hasattr(signal, "SIGPIPE"), reason="needs SIGPIPE")
@pytest.mark.parametrize(
    "arguments", [["--version"], ["psl", "list"], ["psl", "turing", "1RB1LB_1LA1RH", "--to=fixed"]]
)
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_output_that_nobody_reads_ends_the_command_quietly(arguments, unbuffered):
    reading, writing = os.pipe()
    os.close(reading)
    options = {"stdout": writing, "stderr": subprocess.PIPE, "env": os.environ | {"PYTHONUNBUFFERED": unbuffered}}
    ended = subprocess.run([sys.executable, "-m", "rulebound", *arguments], **options)
    os.close(writing)
    assert (ended.returncode, ended.stderr) == (-signal.SIGPIPE, b"")


def test_another_broken_pipe_does_not_end_the_command():
    script = """
import contextlib, os
from rulebound.cli.main import app, main

@app.command()
def probe():
    reading, writing = os.pipe()
    os.close(reading)
    with contextlib.suppress(OSError):
        os.write(writing, b"job")
    print("went on")

main()
"""
    assert subprocess.run([sys.executable, "-c", script, "probe"], capture_output=True).stdout.strip() == b"went on"


def test_a_worker_that_died_between_jobs_costs_no_job(monkeypatch):
    class DiesWhenIdle(ProcessPoolExecutor):
        used = False

        def submit(self, *arguments):
            if self.used:
                self.shutdown()
                raise BrokenProcessPool
            self.used = True
            return super().submit(*arguments)

    monkeypatch.setattr(workers, "ProcessPoolExecutor", DiesWhenIdle)
    assert try_all(abs, [-1, -2, -3], 2) == [1, 2, 3]


@pytest.mark.parametrize(("given", "expected"), [({}, [1000, 1000, 1]), ({"array_size": 1500}, [1500, 501])])
def test_many_jobs_go_in_arrays_that_slurm_takes(tmp_path, monkeypatch, given, expected):
    submitit, sizes = pytest.importorskip("submitit"), []

    def map_array(executor, function, works, jobs):
        sizes.append(len(works))
        ended = {"done": lambda: True, "exception": lambda: None}
        return [SimpleNamespace(job_id=str(job), result=lambda job=job: -job, **ended) for job in jobs]

    monkeypatch.setattr(submitit.AutoExecutor, "map_array", map_array)
    outcomes = try_all(abs, range(2001), 1, Cluster({"cluster": "local", **given}, tmp_path))
    assert (sizes, outcomes) == (expected, [-job for job in range(2001)])


@pytest.mark.parametrize("kind", ["slurm", "local"])
@pytest.mark.parametrize(("given", "expected"), [({}, 100), ({"slurm_max_num_timeout": 7}, 7)])
def test_a_job_may_run_out_of_time_more_often_than_submitit_allows(tmp_path, monkeypatch, kind, given, expected):
    submitit, allowed = pytest.importorskip("submitit"), []

    def map_array(executor, *_):
        allowed.append(executor._executor.max_num_timeout)
        raise RuntimeError("nothing is submitted")

    monkeypatch.setattr(submitit.AutoExecutor, "map_array", map_array)
    monkeypatch.setattr(workers.shutil, "which", lambda name: name)
    with pytest.raises(RuleboundError, match="nothing is submitted"):
        try_all(abs, [1], 1, Cluster({"cluster": kind, **given}, tmp_path))
    assert allowed == [expected]


def test_only_a_job_that_slurm_will_not_run_again_has_ended(tmp_path, monkeypatch):
    submitit = pytest.importorskip("submitit")
    from rulebound.sweeps import slurm_states

    going = ["PENDING", "RUNNING", "SUSPENDED", "REQUEUED", "REQUEUE_HOLD", "RESIZING", "CONFIGURING"]
    stopped, ended = ["NODE_FAIL", "PREEMPTED", "TIMEOUT"], ["CANCELLED by 7", "FAILED", "OUT_OF_MEMORY", "COMPLETED"]
    states = going + stopped + ended
    table = "JobID|State|NodeList\n" + "".join(f"5_{number}|{state}|node\n" for number, state in enumerate(states))
    monkeypatch.setattr(subprocess, "check_output", lambda *_, **__: table)
    jobs = {state: submitit.SlurmJob(tmp_path, f"5_{number}") for number, state in enumerate(states)}
    slurm_states.watch(jobs.values())
    assert [state for state, job in jobs.items() if job.done()] == ended
    monkeypatch.setattr(slurm_states, "_REQUEUE_SECONDS", 0)
    assert [state for state, job in jobs.items() if job.done()] == stopped + ended


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize("ink", [0, 255])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_drawing_on_a_transparent_ground_is_kept(tmp_path, mode, ink, channels):
    drawn = np.eye(8, dtype=np.uint8)
    if mode == "P":
        image = Image.frombytes("P", (8, 8), drawn.tobytes())
        image.putpalette([ink] * 6)
        image.save(tmp_path / "a.png", transparency=0)
    else:
        image = Image.new(mode, (8, 8), (ink,) * len(mode))
        image.putalpha(Image.fromarray(255 * drawn))
        image.save(tmp_path / "a.png")
    assert (pixels(tmp_path / "a.png", 8, channels) == np.where(drawn, ink, 255 - ink)[..., None]).all()


def test_images_in_the_subfolders_of_a_class_count(tmp_path):
    wanted = ["cat/a.png", "cat/old/deep/b.PNG", "dog/2020/c.jpg"]
    for name in (*wanted, "cat/.thumbnails/a.png", ".hidden/d.png", "dog/notes.txt"):
        (path := tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (tmp_path / "set" / "dog" / "up").symlink_to(tmp_path / "set")
    found = read_image_set(str(tmp_path / "set")).train
    assert found == [(tmp_path / "set" / name, name.partition("/")[0]) for name in wanted]
    with pytest.raises(RuleboundError, match="no images were found as CLASS"):
        read_image_set(str(tmp_path))
