"""Auditing and repairing the embeddings of Hugging Face checkpoints."""

import copy
import json
import os
import subprocess
import sys
from functools import wraps
from unittest.mock import Mock

import pytest
import torch
import transformers
from helpers import shared_case
from huggingface_hub import errors
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from sampling import slow
from tiny_models import ROWS, tiny_config, tiny_model, tiny_tokenizer

import rulebound
from rulebound import RuleboundError, RuleboundWarning, UnsafeRepairError
from rulebound.experiments.studies.collapse import copy_accuracy
from rulebound.pretrained import matrices
from rulebound.pretrained.sources import Source, load_model, load_tokenizer

SPARE = list(range(140, 152))
GPT2 = "openai-community/gpt2"


def healthy(rows=5000, width=64):
    return torch.randn(rows, width, generator=torch.Generator().manual_seed(0)) + 0.5


def stored(folder, matrix):
    save_file({"model.embed_tokens.weight": matrix}, folder / "model.safetensors")
    return folder


def checkpoint(folder, tied=True, dtype=torch.float32, **saving):
    """A model whose spare rows have collapsed."""
    model = tiny_model(tie_word_embeddings=tied, initializer_range=0.02)
    for table in (model.get_input_embeddings(), model.get_output_embeddings()):
        table.weight.data[SPARE] = table.weight.data.mean(0) + 1e-3 * table.weight.data[SPARE]
    model.to(dtype).save_pretrained(folder, **saving)
    tiny_tokenizer().save_pretrained(folder)
    return folder


def test_a_healthy_matrix_has_nothing_flagged(tmp_path):
    result = rulebound.audit(stored(tmp_path, healthy()))
    assert (result["flagged"], len(result["ranked"])) == ([], 1000)


@pytest.mark.parametrize(("rows", "width"), [(300, 8), (5000, 16), (5000, 256)])
def test_no_size_of_healthy_matrix_has_a_loose_cluster(rows, width, tmp_path):
    assert rulebound.audit(stored(tmp_path, healthy(rows, width)))["flagged"] == []


@pytest.mark.parametrize("apart", [True, False])
def test_a_loose_cluster_counts_only_if_it_stands_apart(apart, tmp_path):
    matrix = healthy(width=256)
    matrix[:100] = 0.5 + 0.3 * (matrix[:100] - 0.5)
    if not apart:
        matrix[100:200] = 0.5 + torch.linspace(0.3, 1, 100)[:, None] * (matrix[100:200] - 0.5)
    assert rulebound.audit(stored(tmp_path, matrix))["flagged"] == list(range(100 * apart))


def test_the_unused_rows_of_cased_bert_are_flagged():
    try:
        result = rulebound.audit("google-bert/bert-base-cased")
    except RuleboundError as error:
        pytest.skip(str(error))
    unused = matrices.read_ids(result["matrices"]["tied"]["sets"]["unused"]["ids"], result["rows"])
    assert len(unused) > 98
    assert set(unused) <= set(result["flagged"])
    assert len(result["flagged"]) < len(unused) + 10


@pytest.mark.parametrize("own_name", [False, True])
def test_the_weights_are_those_that_transformers_would_load(own_name, tmp_path):
    source, other = checkpoint(tmp_path / "model" / "inner"), tiny_model(tie_word_embeddings=True)
    other.save_pretrained(tmp_path / "stale", max_shard_size="25kB")
    for path in (tmp_path / "stale").glob("model*"):
        path.rename(source / path.name)
    if own_name:
        (source / "model.safetensors").rename(source / "own.safetensors")
        edit_config(transformers_weights="own.safetensors")(source)
    assert rulebound.audit(source.parent, subfolder="inner")["flagged"] == SPARE
    rulebound.repair(source.parent, ids=SPARE, out=tmp_path / "new", tolerance=0.5, subfolder="inner")
    before, after = (transformers.AutoModelForCausalLM.from_pretrained(one) for one in (source, tmp_path / "new"))
    changed = (before.get_input_embeddings().weight != after.get_input_embeddings().weight).any(1)
    assert changed.nonzero()[:, 0].tolist() == SPARE
    assert not list((tmp_path / "new").glob("*index*"))


def test_revisions_are_found_offline_in_the_cache(tmp_path):
    repository = tmp_path / "models--someone--tiny"
    for name, commit in (("main", "a" * 40), ("old", "b" * 40)):
        (repository / "refs").mkdir(parents=True, exist_ok=True)
        (repository / "refs" / name).write_text(commit)
    tiny_model().save_pretrained(repository / "snapshots" / ("a" * 40), max_shard_size="25kB")
    checkpoint(repository / "snapshots" / ("b" * 40))
    code = "from rulebound import audit; "
    code += "print([len(audit('someone/tiny', revision=one)['flagged']) for one in (None, 'old')])"
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment)
    assert result.stdout.strip() == f"[0, {len(SPARE)}]", result.stderr


@pytest.mark.parametrize("where", ["mean", "zero", "an ordinary row"])
@pytest.mark.parametrize(("count", "noise"), [(3, 1e-4), (12, 0.02), (700, 0.1)])
def test_a_planted_cluster_is_found(where, count, noise, tmp_path):
    matrix = healthy()
    ids = torch.randperm(len(matrix), generator=torch.Generator().manual_seed(1))[:count].sort().values
    centre = {"mean": matrix.mean(0), "zero": 0, "an ordinary row": matrix[ids[0]]}[where]
    matrix[ids] = centre + noise * matrix[ids]
    result = rulebound.audit(stored(tmp_path, matrix))
    assert result["flagged"] == sorted(result["ranked"][:count]) == ids.tolist()


def test_two_clusters_are_told_apart_and_the_measures_are_the_plain_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(matrices, "_ENTRIES_PER_CHUNK", 700)
    matrix = healthy(2000)
    matrix[10:40] = matrix[10] + 1e-3 * matrix[10:40]
    matrix[90:100] = 0
    (audited,) = rulebound.audit(stored(tmp_path, matrix), ids="200-230, 5")["matrices"].values()
    assert [one["ids"] for one in audited["sets"].values()] == ["5,200-230", "10-39", "90-99"]
    sets = [matrices.read_ids(one["ids"], 2000) for one in audited["sets"].values()]
    used = matrix[sorted(set(range(2000)).difference(*sets))]
    for ids, measured in zip(sets, audited["sets"].values(), strict=True):
        plain = rulebound.measure_collapse(matrix[ids], used)
        for key in ("cosine", "centred_cosine", "spread_ratio", "norm"):
            assert measured[key] == pytest.approx(plain[key], abs=1e-5)


@given(st.sets(st.integers(0, 40), min_size=1))
def test_ids_survive_being_written(ids):
    assert matrices.read_ids(matrices.write_ids(sorted(ids)), 41) == sorted(ids)


def test_gemma_3_and_its_unused_tokens_are_recognised(tmp_path, command):
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Gemma3Config(text_config=tiny_config("gemma3_text", vocab_size=400), vision_config=vision)
    model = transformers.Gemma3ForConditionalGeneration(config)
    model.get_input_embeddings().weight.data[2:104] *= 0.01
    model.to(torch.bfloat16).save_pretrained(tmp_path, max_shard_size="40kB")
    hostile = "<script>\x1b[31m"
    tiny_tokenizer("<bos>", *(f"<unused{number}>" for number in range(101)), hostile).save_pretrained(tmp_path)
    result = rulebound.audit(tmp_path, out=tmp_path / "audit.html")
    sets = result["matrices"]["tied"]["sets"]
    assert (sets["unused"]["ids"], sets["unused 0-98"]["ids"]) == ("2-102", "2-100")
    assert sets["unused 0-98"]["spread_ratio"] < 0.02
    assert (result["tokens"]["2"]["text"], result["tokens"]["103"]["text"]) == ("<unused0>", hostile)
    page = (tmp_path / "audit.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert "\x1b" not in page + command("audit", tmp_path, "--ids", "103").out


def test_data_counts_flagged_tokens(tmp_path, command):
    model, tokenizer = tiny_model(), tiny_tokenizer()
    ids = tokenizer.encode("xyz")
    model.get_input_embeddings().weight.data[ids] = 0
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    (tmp_path / "text.txt").write_text("a z x\nzz", encoding="utf-16")
    result = json.loads(command("audit", tmp_path, "--data", tmp_path / "text.txt", "--json").out)
    assert list(result["matrices"]) == ["input", "output"]
    assert result["data"] == {"tokens": 8, "flagged_tokens": 4, "counts": {str(ids[2]): 3, str(ids[0]): 1}}
    assert "4 of its 8 tokens" in command("audit", tmp_path, "--data", tmp_path / "text.txt").out


@pytest.mark.parametrize(("tied", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_repair_changes_only_the_named_rows_of_a_copy(tied, dtype, tmp_path, command):
    source, out = checkpoint(tmp_path / "model", tied, dtype, max_shard_size="25kB"), tmp_path / "new"
    files = {path.name: path.read_bytes() for path in source.iterdir()}
    assert rulebound.audit(source)["flagged"] == SPARE
    refused = command("repair", source, "--ids", "140-151", "--out", out, "--tolerance", "1e-9", "--json")
    assert (refused.code, json.loads(refused.out)["safe"], out.exists()) == (1, False, False)
    assert command("repair", source, "--ids", "140-151", "--out", out, "--tolerance", "0.1").code == 0
    assert files == {path.name: path.read_bytes() for path in source.iterdir()}
    assert rulebound.audit(out)["flagged"] == []
    before, after = (transformers.AutoModelForCausalLM.from_pretrained(one).state_dict() for one in (source, out))
    for name, tensor in before.items():
        changed = (tensor != after[name]).view(len(tensor), -1).any(1).nonzero()[:, 0].tolist()
        assert changed == (SPARE if len(tensor) == ROWS else [])
    assert "exists already" in command("repair", source, "--ids", "140", "--out", out).err
    assert "inside the model" in command("repair", source, "--ids", "140", "--out", source / "in").err


def test_repairing_a_token_in_use_is_refused_or_warned_of(tmp_path):
    source, (letter,) = checkpoint(tmp_path / "model"), tiny_tokenizer().encode("e")
    with pytest.raises(UnsafeRepairError, match="Nothing was changed"):
        rulebound.repair(source, ids=[letter], out=tmp_path / "new")
    with pytest.warns(RuleboundWarning, match=f"does not flag {letter}"):
        rulebound.repair(source, ids=[letter], out=tmp_path / "new", tolerance=1)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("count", [12, 70], ids=["spare rows", "growth"])
def test_added_symbols_are_spread_and_a_refusal_changes_nothing(tied, count):
    model, tokenizer = tiny_model(tie_word_embeddings=tied, initializer_range=0.02).train(), tiny_tokenizer()
    size, names = len(tokenizer), [f"<s{number}>" for number in range(count)]
    tables = (model.get_input_embeddings, model.get_output_embeddings)
    for table in tables:
        table().weight.data[size:] = 0
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(UnsafeRepairError):
        rulebound.add_symbols(model, tokenizer, names, tolerance=1e-9)
    assert (len(tokenizer), model.config.vocab_size) == (size, ROWS)
    assert all(torch.equal(tensor, before[name]) for name, tensor in model.state_dict().items())
    ids = rulebound.add_symbols(model, tokenizer, names, tolerance=0.5)
    assert ids == tokenizer.encode("".join(names)) == list(range(size, size + count))
    assert model.training
    assert (tables[0]().weight is tables[1]().weight) == tied
    for table, name in zip(tables, ("model.embed_tokens.weight", "lm_head.weight"), strict=True):
        assert torch.equal(table().weight[:size], before[name][:size])
        assert rulebound.measure_collapse(table().weight[ids], table().weight[:size])["spread_ratio"] > 0.9
    for wrong in (["<s0>"], ["<a>", "<a>"], [], "abc", [" "]):
        with pytest.raises(RuleboundError, match=r"token already|list of names"):
            rulebound.add_symbols(model, tokenizer, wrong)


def edit_config(**changes):
    def edit(folder):
        path = folder / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return edit


def edit_rows(change):
    return lambda folder: stored(folder, change(load_file(folder / "model.safetensors")["model.embed_tokens.weight"]))


@pytest.mark.parametrize(
    ("damage", "ids", "message"),
    [
        (None, "5,160", "160 is out of range"),
        (None, "0-99999999999", "out of range"),
        (None, "9-3", "rising range"),
        (None, "", "neither an id"),
        (edit_config(quantization_config={"bits": 4}), "1", "quantised"),
        (edit_config(transformers_weights="../model.safetensors"), "1", "same folder"),
        (lambda folder: (folder / "adapter_config.json").write_text("{}"), "1", "a PEFT adapter"),
        (edit_rows(lambda rows: rows.to(torch.int8)), "1", "quantised"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "1", "pickled weights"),
        (lambda folder: (folder / "model.safetensors").unlink(), "1", "has no model.safetensors"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"version https"), "1", "damaged or cut short"),
        (lambda folder: save_file({"conv": healthy(2)}, folder / "model.safetensors"), "1", "llama is not supported"),
        (
            lambda folder: (
                (folder / "model.safetensors")
                .rename(folder / "model.safetensors.index.json")
                .write_text('{"weight_map": {"a": "../b.safetensors"}}')
            ),
            "1",
            "same folder",
        ),
    ],
)
def test_bad_checkpoints_and_ids_are_named(damage, ids, message, tmp_path, command):
    source = checkpoint(tmp_path / "model")
    if damage:
        damage(source)
    for arguments in (("audit",), ("repair", "--out", tmp_path / "new")):
        result = command(*arguments, source, "--ids", ids)
        assert (result.code, message in result.err) == (2, True), result.err


def test_a_row_that_is_not_finite_is_named(tmp_path):
    with pytest.raises(RuleboundError, match=r"row 7 of model\.embed_tokens\.weight is not finite"):
        rulebound.audit(stored(tmp_path, healthy().index_fill(0, torch.tensor([7]), torch.nan)))


def test_a_models_own_code_is_never_run(tmp_path):
    source = checkpoint(tmp_path / "model")
    edit_config(model_type="mine", auto_map={"AutoConfig": "mine.Config", "AutoModelForCausalLM": "mine.Model"})(source)
    (source / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert rulebound.audit(source)["flagged"] == SPARE
    with pytest.raises(RuleboundError, match="own code is never run"):
        rulebound.repair(source, ids=SPARE, out=tmp_path / "new")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (errors.GatedRepoError("", response=Mock(headers={})), "is gated"),
        (errors.RepositoryNotFoundError("", response=Mock(headers={})), "no such public model"),
        (errors.RevisionNotFoundError("", response=Mock(headers={})), "no revision 'v2'"),
        (errors.LocalEntryNotFoundError(""), "cannot be reached"),
    ],
)
def test_what_the_hub_refuses_is_named(error, message, monkeypatch, command):
    monkeypatch.setattr(transformers.utils.hub, "hf_hub_download", Mock(side_effect=error))
    result = command("audit", "nobody/nothing", "--revision", "v2")
    assert (result.code, message in result.err) == (2, True)


def test_without_the_extra_the_commands_say_how_to_install_it():
    code = "import sys; sys.modules['transformers'] = None; from rulebound.cli.main import main; main(['audit', 'x'])"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, 'pip install ".[hf]"' in result.stderr) == (2, True)


def test_a_pretrained_model_is_scored_on_templatic(tmp_path, monkeypatch):
    (tmp_path / "rows.tsv").write_text("Q a + b A b . Q x + y A\ty .\nQ a + b A a . Q x + y A\tx .\n")
    source = checkpoint(tmp_path / "model")
    assert rulebound.evaluate(source, task="templatic", data=tmp_path / "rows.tsv")["data"] == {
        "exact_match": 0,
        "count": 2,
    }
    said, forward, lengths = tiny_tokenizer().encode(" y . Q"), transformers.LlamaForCausalLM.forward, []

    @wraps(forward)
    def scripted(self, input_ids, **arguments):
        result = forward(self, input_ids, **arguments)
        result.logits[:, -1, said[len(lengths)]] = 100
        lengths.append(tuple(input_ids.shape))
        return result

    monkeypatch.setattr(transformers.LlamaForCausalLM, "forward", scripted)
    transformers.GenerationConfig(use_cache=False, suppress_tokens=said).save_pretrained(source)
    assert rulebound.evaluate(source, task="templatic", data=tmp_path / "rows.tsv")["data"]["exact_match"] == 0.5
    assert lengths[1:] == [(2, 1)] * 3


@slow
def test_gpt2_has_the_published_clusters_and_copies_added_symbols():
    source = Source(GPT2)
    try:
        source.folder()
    except RuleboundError as error:
        pytest.skip(str(error))
    result = rulebound.audit(GPT2, ids="124,125,177-187")
    named = result["matrices"]["tied"]["sets"]["named"]
    assert [round(named[key], 3) for key in ("cosine", "centred_cosine", "spread_ratio")] == [0.997, 0.989, 0.045]
    assert len(result["flagged"]) < result["rows"] / 100
    model = load_model(source)
    ids = rulebound.add_symbols(model, load_tokenizer(source), [f"<s{number}>" for number in range(32)])
    assert copy_accuracy(model, ids, 0, count=8) >= 0.9
    published = json.loads(shared_case("gpt2_undertrained_tokens.json").read_text())["verified_ids"]
    assert len(set(published) & set(result["ranked"][:100])) >= 29


@pytest.mark.parametrize("tied", [False, True])
def test_repairs_in_a_row_never_draw_the_same_rows_and_keep_chat_templates(tied, tmp_path):
    source = checkpoint(tmp_path / "model", tied)
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = {"default": "a", "tool_use": "b"}
    tokenizer.save_pretrained(source)
    for ids in ("140-145", "146-151"):
        source = rulebound.repair(source, ids=ids, out=tmp_path / ids, tolerance=0.5)["out"]
    assert rulebound.audit(source)["flagged"] == []
    assert transformers.AutoTokenizer.from_pretrained(source).chat_template == tokenizer.chat_template


def test_a_pretrained_model_is_scored_on_no_other_task(tmp_path, command):
    for task in ([], ["--task", "addition"]):
        assert "Pass --task templatic" in command("eval", checkpoint(tmp_path), *task).err


def test_new_input_and_output_rows_are_related_as_the_used_ones_are():
    model = tiny_model(tie_word_embeddings=False)
    first, last = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    last.data = first.data.flip(1)
    ids = rulebound.add_symbols(model, tiny_tokenizer(), [f"<s{number}>" for number in range(32)], tolerance=1)
    assert torch.cosine_similarity(first[ids].flip(1), last[ids]).mean() > 0.7


@pytest.mark.parametrize("tied", [False, True])
def test_tokens_beyond_the_matrix_get_rows_like_the_new_ones(tied):
    tokenizer = tiny_tokenizer()
    model = tiny_model(vocab_size=len(tokenizer), tie_word_embeddings=tied)
    tokenizer.add_tokens(["<image>", "<sound>"])
    assert rulebound.add_symbols(model, tokenizer, ["<a>"], text="one\n\ntwo", tolerance=1) == [len(tokenizer) - 1]
    for table in (model.get_input_embeddings(), model.get_output_embeddings()):
        lengths = table.weight.norm(dim=1)
        assert lengths[-3:].min() > lengths[:-3].mean() / 2
