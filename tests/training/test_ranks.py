"""Two ranks over gloo on the loopback interface."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from random import Random

import pytest
import safetensors.torch
import torch
from example_rows import write_rows
from helpers import TINY, as_flags
from processes import COMMAND, Python

import rulebound
from rulebound.experiments.speed.training import make_trainer
from rulebound.experiments.studies.machine_rules import FORMATS
from rulebound.training.hardware import share_of
from rulebound.training.ranks import Ranks

# Adam turns rounding errors in gradients near 0 into whole steps, so the rates are small.
CALM = {**TINY, "training.learning_rate": 1e-3, "training.batch_size": 7, "training.log_every": 1}
ENVIRONMENT = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return str(listener.getsockname()[1])


def torchrun(*arguments):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
    command = [sys.executable, *launcher, "--master-port", free_port(), "-m", "rulebound", "train", *arguments]
    done = subprocess.run(command, env=ENVIRONMENT, timeout=300, **PIPES)
    assert (done.returncode, "find_unused" in done.stderr) == (0, False), done.stderr
    return json.loads(done.stdout)


def start_ranks(*each):
    """As torchrun would, but with the processes in our hands."""
    shared = {**ENVIRONMENT, "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    return [Python(COMMAND, "train", *own, environment={**shared, "RANK": str(rank)}) for rank, own in enumerate(each)]


def two_ranks(*arguments):
    outs, errs = zip(*(rank.succeed() for rank in start_ranks(arguments, arguments)), strict=True)
    assert "find_unused" not in "".join(errs)
    return json.loads("".join(outs))


def assert_alike(first, second):
    weights = [safetensors.torch.load_file(folder / "model.safetensors") for folder in (first, second)]
    torch.testing.assert_close(*weights, atol=2e-4, rtol=0)
    losses = [[entry["loss"] for entry in rulebound.load(folder).metrics] for folder in (first, second)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


@pytest.mark.parametrize(
    ("launch", "task", "more"),
    [
        (torchrun, "addition", {"feedback.rounds": 1, "feedback.steps": 4}),
        (
            two_ranks,
            "chains",
            {"symbols.policy": "reset", "symbols.every": 5, "evaluation.lengths": [], "training.optimiser": "adam"},
        ),
    ],
)
def test_two_ranks_train_what_one_does(launch, task, more, tmp_path):
    results = launch(task, "--out", tmp_path / "two", "--json", *as_flags(CALM | more))
    alone = rulebound.train(task, out=tmp_path / "one", settings=CALM | more)
    assert_alike(tmp_path / "one", tmp_path / "two")
    assert (results["ranks"], results["examples_seen"]) == (2, alone.results["examples_seen"])
    assert results["certificate"]["status"] == alone.results["certificate"]["status"]
    assert results["steps"] == 12 + 4 * (task == "addition")
    assert len(list(tmp_path.glob("two/*"))) == len(list(tmp_path.glob("one/*")))


@pytest.mark.parametrize("flags", [["--approximate", "--set", "training.members=2", "--set", "model.dropout=0"], []])
def test_two_ranks_learn_a_file_as_one_does(flags, command, tmp_path):
    rows = write_rows(tmp_path / "dates.csv", FORMATS["dates"].rows(Random(0), 30))
    calm = {"training.steps": 4, "training.optimiser": "adam", "training.learning_rate": 1e-4, "training.log_every": 1}
    calm |= {"training.embedding_rate": 1e-4, "training.gate_rate": 0} | ({"data.beam": 1} if flags else {})
    arguments = [rows, *flags, *as_flags(calm), "--json", "--out"]
    outputs = [rank.communicate(timeout=120)[0] for rank in start_ranks(*[[*arguments, tmp_path / "two"]] * 2)]
    results, alone = json.loads("".join(outputs)), json.loads(command("train", *arguments, tmp_path / "one").out)
    assert (results["ranks"], results["verdict"]) == (2, alone["verdict"])
    assert_alike(tmp_path / "one", tmp_path / "two")


def test_after_one_rank_is_killed_resuming_finishes_the_run(tmp_path):
    settings = {**CALM, "training.steps": 40, "training.checkpoint_seconds": 0, "prior.harden": False}
    arguments = ["addition", "--out", tmp_path / "two", *as_flags(settings)]
    leader, follower = start_ranks(arguments, arguments)
    while not (tmp_path / "two" / "checkpoint.safetensors").exists():
        assert leader.returncode is None
        time.sleep(0.002)
    follower.send_signal(signal.SIGKILL)
    follower.communicate()
    message = leader.communicate(timeout=120)[1]
    assert (leader.returncode, "--resume" in message, "Traceback" in message) == (2, True, False), message
    two_ranks("addition", "--out", tmp_path / "two", "--resume", "--json")
    assert_alike(tmp_path / "two", rulebound.train("addition", out=tmp_path / "one", settings=settings).path)


@pytest.mark.parametrize(("seed", "expected"), [("0", "not a run"), ("1", "the same settings")])
def test_every_rank_learns_of_a_refusal(seed, expected, tmp_path):
    (tmp_path / "mine.txt").touch()
    arguments = ["addition", "--out", tmp_path, "--seed"]
    for rank in start_ranks([*arguments, "0"], [*arguments, seed]):
        assert expected in rank.communicate(timeout=120)[1]
        assert rank.returncode == 2
    assert list(tmp_path.iterdir()) == [tmp_path / "mine.txt"]


@pytest.mark.parametrize(
    "task", ["addition", "templatic", "chains", "horn", "simplelogic", "gotu-f1", "images", "text"]
)
def test_the_shares_of_a_batch_have_its_loss(task):
    trainer = make_trainer(task, "default", {"training.batch_size": 7})
    batch = trainer.batches.draw(0)
    shares = [share_of(batch, trainer.task, Ranks(rank, 3)) for rank in range(3)]
    total = sum(weight * trainer.task.loss(trainer.model, own) for own, weight in shares)
    torch.testing.assert_close(total / 3, trainer.task.loss(trainer.model, batch))
