import gzip
import json
from itertools import product
from random import Random

import numpy as np
import pytest
import torch
from PIL import Image

import rulebound
from rulebound import Attention, MaskPrior, RuleboundError, RuleboundWarning
from rulebound.analysis.persistence import wanted_mass
from rulebound.experiments.claim import Options
from rulebound.experiments.claims.registry import CLAIMS
from rulebound.experiments.studies import carriers
from rulebound.structure import masks
from rulebound.structure.layouts.fixed import FixedLayout
from rulebound.tasks.boolean.polynomials import characters, cube, parse_polynomial, parse_region, values
from rulebound.tasks.boolean.spectrum import degrees, min_degree_interpolator, walsh_hadamard
from rulebound.tasks.images.data_sets import pixels, read_image_set
from rulebound.training.build_model import build_model
from rulebound.training.recipe import bundled_recipe

QUICK = {"training.steps": 3, "evaluation.count": 4}
FIVE = FixedLayout(parts=(("all", 5),)).locate(torch.zeros(3, 5, dtype=torch.long))


def untrained(task, recipe="default", **settings):
    recipe = bundled_recipe(task, recipe).updated(settings).completed()
    task = recipe.make_task()
    return task, build_model(recipe, task, 0)


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr("rulebound.api.report", lambda run: None)


def test_the_masks_gradient_formula():
    torch.manual_seed(0)
    attention, prior = Attention(8, 2, 4).double(), MaskPrior(torch.rand(1, 2, 5, 5) < 0.5, 1.5).double()
    hidden, upstream = torch.randn(2, 3, 5, 8, dtype=torch.float64)
    (attention(hidden, prior(FIVE, causal=False)) * upstream).sum().backward()
    weights = attention.weights(hidden, prior(FIVE, causal=False))
    value, pulled = (
        one.view(3, 5, 2, 4).transpose(1, 2) for one in (attention.value(hidden), upstream @ attention.output.weight)
    )
    differences = value[:, :, None] - (weights @ value)[:, :, :, None]
    expected = (-prior.gates).sigmoid().view(2, 5, 5) * (weights * (pulled[:, :, :, None] * differences).sum(-1)).sum(0)
    torch.testing.assert_close(prior.gates.grad.view(2, 5, 5), expected)


@pytest.mark.parametrize(("causal", "wanted"), list(product([True, False], repeat=2)))
def test_a_constant_mask_equals_no_mask(causal, wanted):
    task, model = untrained("text", "vanilla", **{"model.causal": causal})
    inputs = task.draw_batch(Random(0), 2).coordinates
    plain = model(inputs)
    model.prior = MaskPrior(torch.full((2, 4, 32, 32), wanted), 3.0)
    torch.testing.assert_close(model(inputs), plain, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("name", "registers", "heads"), [("f1", 9, 6), ("f2", 3, 2), ("f3", 15, 3), ("f4", 8, 7)])
def test_the_size_of_the_slot_mask(name, registers, heads):
    task, model = untrained(f"gotu-{name}")
    assert task.mask(model.settings).shape == (1, heads, 15 + registers, 15 + registers)


def test_builders_point_where_they_say():
    assert masks.draw_mask(masks.window_mask(3, [[(1, 1)]])) == "layer 1, head 1\n#..\n#..\n.#."
    assert masks.neighbour_mask(3, 3)[0, :, 4].int().argmax(-1).tolist() == [5, 3, 7, 1]
    assert masks.neighbour_mask(4, 4, radii=[1, 2])[:, 0, 0].sum(-1).tolist() == [4, 9]
    tens_row = masks.column_mask(3, 4)[0, :2, 9]  # $abc+def=g
    assert [["$abc+def=g"[key] for key in row.nonzero()] for row in tens_row] == [["b", "e"], ["c", "f"]]
    assert masks.partner_mask([(0, 1), (0,)], 3)[0, 0].int().argmax(-1).tolist() == [0, 2, 1, 3]
    designed = masks.column_mask(2, 4, "products")
    shuffled = masks.vary_mask(designed, "random", 0)
    assert (shuffled.sum(-1).equal(designed.sum(-1)), shuffled.triu(1).any(), shuffled.equal(designed)) == (1, 0, 0)


@pytest.mark.parametrize(
    ("name", "change", "error"),
    [
        ("f1", "x2 - 1.25*x0 + 1.5*x1 - x0*x1 + 1.25*x1*x2 - 1.5*x2*x0", 19.25),
        ("f2", "x0 + x1 - 1 - x0*x1", 16),
        ("f3", "x0*x1 + x1*x2 + x2*x0 - x0 - x1 - x2 + 1 - x0*x1*x2", 64),
        ("f4", "0.5*x2 - 0.5*x0*x2 - 0.5*x1*x2 + 0.5*x0*x1*x2", 4),
    ],
)
def test_the_published_interpolators(name, change, error):
    task, points = bundled_recipe(f"gotu-{name}").make_task(), cube(15)
    difference = values(points, min_degree_interpolator(task.target, task.region)) - values(points, task.target)
    torch.testing.assert_close(difference, values(points, parse_polynomial(change)))
    assert difference[task.region.holds(points)].square().mean() == pytest.approx(error)


@pytest.mark.parametrize("seed", range(6))
def test_the_interpolator_is_the_limit_of_ever_steeper_penalties(seed):
    random, points = Random(seed), cube(4)
    monomials = [tuple(index for index in range(4) if mask >> index & 1) for mask in range(16)]
    target = {monomial: random.uniform(-1, 1) for monomial in random.sample(monomials, 5)}
    corners = random.sample(list(product((1, -1), repeat=3)), random.randint(1, 5))
    region = parse_region(" or ".join(f"x0 = {a} and x1 = {b}, x3 = {c}" for a, b, c in corners))
    seen, ease = points[~region.holds(points)], 0.01 ** degrees(4).double()
    expected = ease * (torch.linalg.pinv(characters(seen, monomials) * ease, rtol=1e-14) @ values(seen, target))
    found = walsh_hadamard(values(points, min_degree_interpolator(target, region)))
    torch.testing.assert_close(found, expected, atol=0.01, rtol=0)


def test_a_polynomial_from_a_recipe_file_extrapolates(tmp_path, command):
    data = 'variables = 6\ntarget = "2 - x0*x1 + 0.5*x2"\nunseen = "x0 = x1 = -1"'
    (tmp_path / "mine.toml").write_text(f'task = "gotu"\nbase = "default"\n[data]\n{data}\n[training]\nsteps = 400\n')
    result = json.loads(command("train", tmp_path / "mine.toml", "--out", tmp_path / "run", "--json").out)
    assert result["splits"]["unseen"]["mse"] < 1e-3
    assert result["analysis"]["leak"] == pytest.approx(1, abs=0.01)
    assert float(command("predict", tmp_path / "run", "-1 -1 1 1 1 1").out) == pytest.approx(1.5, abs=0.05)
    assert command("predict", tmp_path / "run", *["-1"] * 6).code == 0
    assert "attention at the start" in (tmp_path / "run" / "report.html").read_text()


def test_dependent_monomials_warn(tmp_path, no_report):
    settings = {**QUICK, "data.variables": 4, "data.interactions": ["x0*x1", "x0", "x1"]}
    with pytest.warns(RuleboundWarning, match="linearly dependent"):
        rulebound.train("gotu", out=tmp_path, settings=settings)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("target=x0**2", "no polynomial"),
        ("target=x20", "at least 21"),
        ("unseen=x0", "no condition"),
        ("unseen=x0=3", "nowhere"),
        ("unseen=x0!=1", "no condition"),
        ("target=x0*x1 2", "no polynomial"),
        ("target=1e999*x0", "too large"),
    ],
)
def test_bad_polynomials(command, setting, message):
    outcome = command("train", "gotu", "--set", f"data.{setting}")
    assert (outcome.code, message in outcome.err) == (2, True)


def test_polynomials_as_programs_print_them():
    assert parse_polynomial("1E-3 x0 x1 + -2 * x2") == {(0, 1): 0.001, (2,): -2}


@pytest.mark.parametrize("listed", ["x0*x1", "x0*x1 - x2*x3"])
def test_interactions_that_cannot_fit_warn(listed):
    task, model = untrained("gotu", **{"data.target": "x0*x1 - x2*x3", "data.interactions": [listed]})
    with pytest.warns(RuleboundWarning, match="cannot express"):
        task.check(model.settings)


@pytest.mark.parametrize(
    ("build", "arguments", "message"),
    [
        (masks.slot_mask, ([(0, 1)], 5), "lists of monomials"),
        (masks.slot_mask, ([[(0, 5)]], 4), "from 0 to 3"),
        (masks.partner_mask, ([(0, 0)], 3), "distinct"),
        (masks.column_mask, (3, 4, "column"), "one of columns"),
        (masks.neighbour_mask, (3, 3, 0), "heads must"),
        (masks.window_mask, (4, [[(3, 1)]]), "near <= far"),
        (masks.draw_mask, (torch.eye(3),), "boolean tensor"),
        (MaskPrior, (masks.neighbour_mask(2, 2), float("inf")), "finite"),
    ],
)
def test_builders_refuse_bad_arguments(build, arguments, message):
    with pytest.raises(RuleboundError, match=message):
        build(*arguments)


@pytest.mark.parametrize(
    ("task", "changes"),
    [
        ("gotu", [{"variables": 4}, {"variables": 6}]),
        ("low-data-addition", [{"max_length": 2}]),
        ("images", [{"size": 14}, {"channels": 3}]),
        ("text", [{"context": 64}]),
    ],
)
def test_an_evaluation_cannot_change_the_shape_of_the_input(task, changes, tmp_path, no_report):
    run = rulebound.train(task, out=tmp_path, settings=QUICK | ({"data.variables": 5} if task == "gotu" else {}))
    for change in changes:
        with pytest.raises(RuleboundError, match=r"cannot change after training|32 tokens at most"):
            run.evaluate(settings={"data": change})


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [("a/0.png", None, "cannot be read"), ("a/0.png", np.uint16, "8 bits"), ("c/0.png", np.uint8, "no training")],
)
def test_bad_images_are_found_before_training(name, kind, message, tmp_path):
    bad = tmp_path / "val" / name
    for path in (bad, *(tmp_path / "train" / "ab"[number % 2] / f"{number}.png" for number in range(10))):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.zeros((4, 4), kind if path == bad and kind else np.uint8)).save(path)
    if kind is None:
        bad.write_bytes(bad.read_bytes()[:-20])
    task, model = untrained("images", **{"data.path": str(tmp_path)})
    with pytest.raises(RuleboundError, match=message):
        task.check(model.settings)


def test_text_in_another_encoding_is_read_as_it_is(tmp_path):
    (tmp_path / "text.txt").write_text("café " * 500, encoding="latin-1")
    task, _ = untrained("text", **{"data.path": str(tmp_path / "text.txt")})
    assert b"caf\xe9" in bytes(task.draw_batch(Random(0), 1).targets[0].tolist())


def test_the_random_polynomials_are_independent_on_the_seen_domain(recwarn):
    for name, arm in CLAIMS["gotu"].arms.items():
        if name.startswith("random"):
            recipe = bundled_recipe("gotu").updated(arm.settings)
            recipe.make_task().check(recipe.model)
    assert not recwarn.list


@pytest.mark.parametrize("name", ["gotu-f1", "low-data-addition"])
def test_gap_matched_weights_start_where_the_mask_does(name):
    masses = []
    for settings in ({"prior.enabled": True}, {"model.start": "gap-matched"}, {}):
        task, model = untrained(name, "vanilla", **settings, **{"prior.strength": 8.0})
        inputs = task.draw_batch(Random(0), 8).coordinates
        masses.append(wanted_mass(model, inputs, task.mask(model.settings), layers=1)["wanted_mass"])
    assert masses[1] == pytest.approx(masses[0], abs=0.02)
    assert masses[2] < 0.5
    with pytest.raises(RuleboundError, match="put only"):
        untrained(name, "vanilla", **{"model.start": "gap-matched", "model.width": 4})


@pytest.mark.parametrize("name", ["gotu-f1", "gotu-f3"])
def test_three_recipes_start_one_model_in_three_ways(name):
    masses, weights = {}, {}
    for recipe in ("mask", "query-key", "random"):
        task, model = untrained(name, recipe)
        inputs = task.draw_batch(Random(0), 8).coordinates
        masses[recipe] = wanted_mass(model, inputs, task.mask(model.settings))["worst_row_mass"]
        weights[recipe] = {key: one.shape for key, one in model.state_dict().items() if not key.startswith("prior.")}
    assert weights["mask"] == weights["query-key"] == weights["random"]
    assert min(masses["mask"], masses["query-key"]) > 0.999 > 0.2 > masses["random"]


def test_untied_scores_are_products_of_the_rows_queries_and_keys():
    scheme = untrained("gotu-f1", "random")[1].positions
    ids = torch.tensor([[4, 0, 9]])
    rows, rank = scheme.table.weight[ids[0]], scheme.settings.rank
    scores = scheme.score_bias(ids[:, :, None], ids[:, None], 0)[0]
    queries, keys = (project(rows).split(rank, 1) for project in (scheme.query, scheme.key))
    for head, (query, key) in enumerate(zip(queries, keys, strict=True)):
        assert torch.allclose(scores[head], query @ key.T / rank**0.5, atol=1e-5)


def test_the_carriers_are_set_side_by_side_as_a_table_and_figures(tmp_path, monkeypatch):
    monkeypatch.setattr(carriers, "_CHANGES", {"as is": {}, "decay 1": {"training.weight_decay": 200.0}})
    errors, attention, table = carriers.carriers(Options(False, [0], tmp_path, {"training.steps": 25}, "cpu", 1))
    assert [len(series.points) for series in errors.series] == [2, 2, 2]
    mask, query_key, _ = (dict(series.points) for series in attention.series)
    assert min(mask[1], mask[2], query_key[1]) > 0.99 > 0.5 > query_key[2]
    assert len(table.rows) == 6


def test_mimetic_weights_look_at_themselves_and_impulse_ones_at_neighbours():
    masses = {}
    for start in ("random", "mimetic", "impulse"):
        task, model = untrained(
            "images", "vanilla", **{"model.start": start, "model.head_width": 16, "positions.scale": 5.0}
        )
        weights = model.attention_weights(task.draw_batch(Random(0), 4).coordinates)[0].mean(0)
        masses[start] = weights[:, 5, 5].mean(), weights[:, 5][task.mask(model.settings)[0, :, 5]].mean()
    assert masses["mimetic"][0] > 3 * masses["random"][0]
    assert masses["impulse"][1] > 3 * masses["random"][1]


def test_low_data_sets_are_fixed_and_disjoint(tmp_path, no_report):
    task = bundled_recipe("low-data-addition").make_task()
    training = set(task.sample(Random(0), 10_000))
    held_out = [example for split in task.splits([])[1:] for example in split.draw(Random(0), 2000)]
    assert (len(training), len(set(held_out) - training)) == (300, 4000)
    run = rulebound.train("low-data-multiplication", out=tmp_path, settings=QUICK)
    assert len(set(run.predict(["3*4", "03*04", "003*4"], guess=True))) == 1
    with pytest.raises(RuleboundError, match="operands of 2 digits"):
        run.predict("123*4")


@pytest.fixture
def pictures():
    return np.random.default_rng(0).integers(0, 256, (20, 32, 32, 3), dtype=np.uint8), np.arange(20, dtype=np.uint8) % 2


def test_cifar_and_idx_files(tmp_path, pictures):
    images, labels = pictures
    for name in ("cifar", "idx"):
        (tmp_path / name).mkdir()
    records = np.concatenate([labels[:, None], images.transpose(0, 3, 1, 2).reshape(20, -1)], 1)
    (tmp_path / "cifar" / "data_batch_1.bin").write_bytes(records.tobytes())
    (tmp_path / "cifar" / "batches.meta.txt").write_text("cat\ndog\n\n")
    picture, label = read_image_set(str(tmp_path / "cifar")).train[3]
    assert (label, pixels(picture, 32, 3).tolist()) == ("dog", images[3].tolist())
    for name, array in (("images-idx3", images[..., 0]), ("labels-idx1", labels)):
        header = bytes([0, 0, 8, array.ndim]) + b"".join(size.to_bytes(4) for size in array.shape)
        (tmp_path / "idx" / f"train-{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))
    picture, label = read_image_set(str(tmp_path / "idx")).train[3]
    assert (label, pixels(picture, 32, 1).tolist()) == ("1", images[3, ..., :1].tolist())
    for path in (tmp_path / "cifar" / "data_batch_1.bin", tmp_path / "idx" / "train-images-idx3-ubyte.gz"):
        path.write_bytes(path.read_bytes()[:-9])
        read_image_set.cache_clear()
        with pytest.raises(RuleboundError, match=f"{path.name}: damaged.*Get it again"):
            read_image_set(str(path.parent))


def test_a_folder_per_class_and_predicting_without_it(tmp_path, pictures, command):
    for number, (image, label) in enumerate(zip(*pictures, strict=True)):
        folder = tmp_path / "data" / ("dark", "light")[label]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[:24] // 4 + 190 * label).save(folder / f"{number}.{('png', 'JPEG')[number % 3 == 0]}")
    run = rulebound.train(
        "images", out=tmp_path / "run", settings={"training.steps": 10, "data.path": str(folder.parent)}
    )
    moved = folder.parent.rename(tmp_path / "moved")
    read_image_set.cache_clear()
    assert command("predict", run.path, moved / "light" / "1.png", moved / "dark" / "2.png").out == "light\ndark\n"
    assert "cannot be read as an image" in command("predict", run.path, run.path / "model.safetensors").err
    assert command("report", run.path).code == 0


@pytest.mark.parametrize(("task", "hint"), [("images", "dataset-fashion-mnist"), ("text", "fortunes")])
def test_missing_data_says_how_to_get_it(task, hint, tmp_path, command):
    outcome = command("train", task, "--set", f"data.path={tmp_path / 'none'}", "--out", tmp_path / "run")
    assert (outcome.code, hint in outcome.err, (tmp_path / "run").exists()) == (2, True, False)


def test_text_is_continued_and_every_byte_of_an_output_is_scored(tmp_path, no_report):
    (tmp_path / "text.txt").write_text("één twee\n" * 500, encoding="utf-16")
    settings = {"training.steps": 40, "evaluation.count": 8, "data.path": str(tmp_path / "text.txt")}
    run = rulebound.train("text", out=tmp_path / "run", settings=settings)
    assert run.predict("één tw").startswith("ee\\néén twee")
    targets = run.task.batch([rulebound.Example("ab", "c" * 70), rulebound.Example("a" * 50, "d")]).targets
    assert bytes(targets[targets >= 0].tolist()) == b"c" * 70 + b"d"


def test_arms_are_tuned_on_validation_data(tmp_path, monkeypatch):
    claim = CLAIMS["low-data"]
    arms = {"add-columns": claim.arms["add-columns"]}
    trials = ({"training.steps": 0}, {"training.steps": 60})
    monkeypatch.setitem(
        CLAIMS, "low-data", type(claim)("", arms=arms, trials=trials, study=CLAIMS["persistence"].study)
    )
    result = rulebound.reproduce("low-data", seeds=[5], out=tmp_path, settings={"evaluation.count": 200})
    tuning, gradients = result["tables"]
    assert ([row[-1] for row in tuning["rows"]], result["arms"]["add-columns"]["runs"][0]["steps"]) == (
        [None, "chosen"],
        60,
    )
    assert gradients["rows"][0][-1] < gradients["rows"][2][-1] / 100


def test_every_arm_of_every_claim_is_a_valid_recipe():
    for claim in CLAIMS.values():
        for name, arm in (*claim.arms.items(), *claim.full_arms.items()):
            recipe = bundled_recipe(arm.task or claim.task, arm.recipe or name).updated(arm.settings)
            assert all(recipe.flattened()[key] == value for key, value in arm.settings.items())
