"""Layouts and priors on Hugging Face models, with a test for each known trap."""

import copy
import json
from typing import ClassVar, Literal

import pytest
import torch
import transformers
from helpers import ROOT
from safetensors.torch import load_file
from sampling import cases
from tiny_models import ARCHITECTURES, WITH_POSITION_TABLE, tiny_model, tiny_tokenizer

import rulebound
from rulebound import Collator, Coordinates, Example, KeyIn, Layout, Offset, Other, Prior, RuleboundError, attach
from rulebound.experiments.claim import Options
from rulebound.experiments.studies.recovery import recovery
from rulebound.pretrained.adapters import WEIGHTS
from rulebound.reporting.page import render_report
from rulebound.tasks.arithmetic.addition import Addition

COLLATOR = Collator("addition", tiny_tokenizer())
SUMS = [Example("653+49", "702"), Example("1+2", "3")]
RESET = 7


class Runs(Layout):
    """Counts the tokens since the last RESET, two to an ID."""

    kind: Literal["runs"] = "runs"
    segment_names: ClassVar = ("all",)
    level_names: ClassVar = ("column", "other")

    def locate(self, tokens):
        position = torch.arange(tokens.shape[1])
        column = (position - (position * (tokens == RESET)).cummax(1).values) // 2
        levels = torch.stack([column, column + 1000], -1)
        return Coordinates(tokens, torch.zeros_like(tokens), levels, self.segment_names, self.level_names)


def random_prior(relations=Addition.relations):
    prior = Prior(relations, heads=4, layers=2)
    prior.gates.data = 3 * torch.randn(prior.gates.shape, generator=torch.Generator().manual_seed(1))
    return prior


def attached(kind="llama", **more):
    return attach(tiny_model(kind, **more), COLLATOR.layout, random_prior())


def logits(model, **more):
    return model(**COLLATOR(SUMS), **more).logits


@pytest.mark.parametrize("kind", [*ARCHITECTURES, "gemma2"])
@pytest.mark.parametrize("gradient", [False, True])
def test_a_neutral_prior_gives_the_stock_logits(kind, gradient):
    stock = tiny_model(kind, **({"attn_logit_softcapping": 0.5} if kind == "gemma2" else {}))
    model = attach(copy.deepcopy(stock), COLLATOR.layout, Prior([Other()], 4, 2), coupled=False)
    stock.set_attn_implementation("eager")
    mask = COLLATOR(SUMS)["attention_mask"]
    with torch.set_grad_enabled(gradient):
        expected = logits(stock, position_ids=(mask.cumsum(1) - 1).clamp(min=0))
        torch.testing.assert_close(logits(model)[mask == 1], expected[mask == 1], atol=2e-5, rtol=0)


@pytest.mark.parametrize("kind", ARCHITECTURES)
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_cached_left_padded_generation_agrees_with_the_full_pass(kind, cache):
    model, prompts = attached(kind), COLLATOR.prompts(["653+49", "1+2"])
    options = {"output_logits": True, "return_dict_in_generate": True, "suppress_tokens": [COLLATOR.stop]}
    result = model.generate(**prompts, max_new_tokens=6, cache_implementation=cache, pad_token_id=0, **options)
    for row, mask in enumerate(prompts["attention_mask"]):
        alone = result.sequences[row : row + 1, int((mask == 0).sum()) : -1]
        torch.testing.assert_close(torch.stack(result.logits, 1)[row], model(alone).logits[0, -6:], atol=5e-5, rtol=0)


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_beams_agree_with_and_without_a_cache(kind):
    model, prompts = attached(kind), COLLATOR.prompts(["653+49", "1+2"])
    options = {"max_new_tokens": 5, "num_beams": 3, "num_return_sequences": 3, "pad_token_id": 0}
    assert torch.equal(model.generate(**prompts, **options), model.generate(**prompts, use_cache=False, **options))


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_repeated_ids_are_not_taken_for_packed_sequences(kind):
    model, tokens = attached(kind), COLLATOR(SUMS[:1])["input_ids"]
    masked = model(tokens, attention_mask=torch.ones_like(tokens)).logits
    torch.testing.assert_close(model(tokens, use_cache=False).logits, masked)


@pytest.mark.parametrize("kind", ARCHITECTURES)
@pytest.mark.parametrize("gradient", [False, True])
def test_a_later_token_never_changes_earlier_logits_even_where_no_key_is_open(kind, gradient):
    model = attach(tiny_model(kind), COLLATOR.layout, random_prior([KeyIn("answer")]))
    first, second = (COLLATOR([Example("653+49", answer)])["input_ids"] for answer in ("702", "9702"))
    with torch.set_grad_enabled(gradient):
        one, other = model(first).logits, model(second).logits
    assert torch.equal(one[:, :-2], other[:, :-2])
    assert not torch.allclose(one[:, -2], other[:, -2])


def test_generation_follows_the_layout_and_a_written_separator_resets_it():
    model, seen = attach(tiny_model(), Runs(), random_prior([Offset(0), Other()])), []
    model.model.rotary_emb.register_forward_pre_hook(
        lambda _, args, kwargs: seen.append(kwargs.get("position_ids", args[-1]).tolist()), with_kwargs=True
    )
    script = [3, RESET, 3, 3, 3]
    model.generate(
        torch.tensor([[1, 2, 3, 4, 5]]),
        max_new_tokens=5,
        prefix_allowed_tokens_fn=lambda _, so_far: [script[len(so_far) - 5]],
    )
    assert seen == [[[0, 0, 1, 1, 2]], [[2]], [[0]], [[0]], [[1]]]


def test_weights_show_the_gates_and_a_frozen_model_trains_them():
    model = tiny_model().requires_grad_(False)
    attach(model, COLLATOR.layout, Prior(Addition.relations, 4, 2, aims=[["next column"]], keep=["opening"]).harden())
    result = model(**COLLATOR(SUMS[:1]), output_attentions=True)
    assert result.attentions[1][0, 0, 8].nonzero()[:, 0].tolist() == [0, 3, 7]
    result.loss.backward()
    assert model.rulebound.prior.gates.grad.abs().sum() > 0


def test_a_copy_is_independent_of_the_original():
    model, prompts = attached(), COLLATOR.prompts(["653+49"])
    twin, expected = copy.deepcopy(model), (logits(model), model.generate(**prompts, max_new_tokens=4))
    model.rulebound.prior.gates.data.neg_()
    model.rulebound.layout = None
    assert torch.equal(logits(twin), expected[0])
    assert torch.equal(twin.generate(**prompts, max_new_tokens=4), expected[1])


def test_what_hides_tokens_from_the_layout_is_refused():
    model, tokens = attached(), COLLATOR.prompts(["653+49"])["input_ids"]
    embedded = model.get_input_embeddings()(tokens)
    for attempt in (lambda: model(inputs_embeds=embedded), lambda: model.generate(inputs_embeds=embedded)):
        with pytest.raises(RuleboundError, match="not inputs_embeds"):
            attempt()
    with pytest.raises(RuleboundError, match="4-D mask"):
        model(tokens, attention_mask=torch.ones(1, 1, 9, 9))
    for mask in ({}, {"attention_mask": torch.ones_like(tokens)}):
        with pytest.raises(RuleboundError, match="prefill_chunk_size"):
            attach(tiny_model(), Runs()).generate(tokens, prefill_chunk_size=4, max_new_tokens=2, **mask)


@pytest.mark.parametrize("kind", [*WITH_POSITION_TABLE, "llama"])
def test_ids_beyond_the_model_are_refused(kind):
    with pytest.raises(RuleboundError, match="to 201, and the model takes 0 to 127"):
        attached(kind)(**COLLATOR.prompts(["1" * 200 + "+1"]))


def test_random_starts_apply_in_training_only():
    model = attach(tiny_model(), COLLATOR.layout, random_start=50)
    plain = logits(attach(tiny_model(), COLLATOR.layout))
    assert torch.equal(logits(model), plain)
    torch.manual_seed(0)
    assert not torch.allclose(logits(model.train()), plain)


def test_merged_and_missing_tokens_are_named():
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(["53"])
    assert Collator("addition", tokenizer).prompts(["653+49"])["input_ids"].shape == (1, 9)
    with pytest.raises(RuleboundError, match=f"Token 3 of row 1 has the id {len(tokenizer) - 1}"):
        attached()(**tokenizer(["$653+049="], return_tensors="pt"))

    class Accents(Addition):
        vocabulary = ("$", "=", "é")

    with pytest.raises(RuleboundError, match="no single token for 'é'"):
        Collator(Accents(), tokenizer)


@pytest.mark.parametrize(
    ("kind", "more", "message"),
    [
        ("bloom", {}, "attention of its own"),
        ("gpt_oss", {"num_local_experts": 2}, "attention sinks"),
        ("opt", {"ffn_dim": 48, "word_embed_proj_dim": 32}, "OPTForCausalLM is unsupported"),
        ("stablelm", {}, "StableLmForCausalLM is unsupported"),
        ("bert", {}, "BertLMHeadModel is unsupported"),
    ],
)
def test_unsupported_architectures_are_refused_by_name_and_left_as_they_were(kind, more, message):
    model = tiny_model(kind, **more).train()
    before = described(model)
    with pytest.raises(RuleboundError, match=message):
        attach(model, COLLATOR.layout)
    assert described(model) == before


def described(model):
    """Each module's attributes, mode and hooks, and the settings."""
    modules = [(sorted(vars(one)), one.training, len(one._forward_pre_hooks)) for one in model.modules()]
    return modules, model.config.to_dict(), model.config._attn_implementation


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_detach_gives_back_the_stock_model(kind):
    model, prompts = tiny_model(kind), COLLATOR.prompts(["653+49", "1+2"])
    expected, before = (logits(model), model.generate(**prompts, max_new_tokens=3, pad_token_id=0)), described(model)
    twin = copy.deepcopy(attach(model, COLLATOR.layout, random_prior()))
    assert described(rulebound.detach(twin)) == before
    assert not torch.allclose(logits(model), expected[0])
    assert rulebound.detach(model) is model
    assert torch.equal(logits(model), expected[0])
    assert torch.equal(model.generate(**prompts, max_new_tokens=3, pad_token_id=0), expected[1])
    with pytest.raises(RuleboundError, match="no layout"):
        rulebound.detach(model)


@pytest.mark.parametrize("kind", ARCHITECTURES)
@pytest.mark.parametrize("way", ["flat", "with a mask", "filled up", "full mask", "uncoupled"])
def test_a_packed_row_gives_each_problem_its_own_logits(kind, way):
    prior = rulebound.MaskPrior(torch.rand(2, 4, 14, 14) < 0.5) if way == "full mask" else random_prior()
    model = attach(tiny_model(kind), COLLATOR.layout, prior, coupled=way != "uncoupled")
    rows = [COLLATOR([one])["input_ids"] for one in (*SUMS, SUMS[0])]
    expected = torch.cat([model(row).logits for row in rows], 1)
    rows += [torch.zeros(1, 3, dtype=torch.long)] * (way == "filled up")
    packed = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=way == "filled up")(
        [{"input_ids": row[0].tolist()} for row in rows]
    )
    packed |= {"attention_mask": torch.ones_like(packed["input_ids"])} if way == "with a mask" else {}
    torch.testing.assert_close(model(**packed).logits[:, : expected.shape[1]], expected, atol=5e-5, rtol=0)


def test_position_ids_are_used_or_refused_and_never_lost():
    model, batch = attached(), COLLATOR(SUMS)
    counts = torch.arange(batch["input_ids"].shape[1])[None]
    for ids in (counts, (batch["attention_mask"].cumsum(1) - 1).clamp(min=0)):
        assert torch.equal(logits(model, position_ids=ids), logits(model))
    for ids in (counts + 5, counts // 2 + 1):
        with pytest.raises(RuleboundError, match="position_ids"):
            logits(model, position_ids=ids)
    two = COLLATOR(SUMS[:1])["input_ids"].repeat(1, 2)
    with pytest.raises(RuleboundError, match="Row 1 holds several problems"):
        model(two)
    with pytest.raises(RuleboundError, match="needs position_ids"):
        model(two, seq_idx=torch.zeros_like(two))
    stock, tokens = tiny_model(), COLLATOR(SUMS[:1])["input_ids"]
    uncoupled = attach(copy.deepcopy(stock), COLLATOR.layout, coupled=False)
    torch.testing.assert_close(*(one(tokens, position_ids=counts + 5).logits for one in (uncoupled, stock)))
    assert not torch.equal(uncoupled(tokens, position_ids=counts + 5).logits, uncoupled(tokens).logits)


def test_switching_the_attention_afterwards_is_refused():
    model = attached()
    model.set_attn_implementation("sdpa")
    with pytest.raises(RuleboundError, match="gates would be skipped"):
        logits(model)


@pytest.mark.parametrize(
    "stored",
    [
        {"do_sample": True, "temperature": 5.0, "num_return_sequences": 2},
        {"no_repeat_ngram_size": 1, "repetition_penalty": 9.0, "use_cache": False},
        {"num_beams": 3, "return_dict_in_generate": True, "max_length": 2},
        {"min_new_tokens": 50, "forced_eos_token_id": 5, "suppress_tokens": list(range(1, 8))},
        {"eos_token_id": list(range(1, 12)), "sequence_bias": [[[3], 50.0]], "stop_strings": ["1"]},
    ],
)
def test_answers_are_greedy_whatever_the_model_has_stored(stored):
    model, inputs = attached(), ["653+49", "1+2", "88+1"]
    model.lm_head.weight.data[[row for row in range(160) if row not in COLLATOR.layout.ids[3:]]] = 0
    expected = []
    for text in inputs:
        tokens, own = COLLATOR.prompts([text])["input_ids"], []
        shape = COLLATOR.task.encode(text)[1]
        while len(own) < COLLATOR.task.room(shape):
            tokens = torch.cat([tokens, model(tokens).logits[:, -1:].argmax(-1)], 1)
            own.append(COLLATOR.layout.ids.index(int(tokens[0, -1])))
        expected.append(COLLATOR.task.read(own, shape))
    vars(model.generation_config).update(stored)
    assert COLLATOR.predict(model, inputs) == expected
    assert stored.items() <= vars(model.generation_config).items()


def test_other_misuse_is_refused():
    with pytest.raises(RuleboundError, match=r"\(3, 4\), but the model has \(2, 4\)"):
        attach(tiny_model(), COLLATOR.layout, Prior([Other()], 4, 3))
    with pytest.raises(RuleboundError, match="has a layout already"):
        attach(attached(), COLLATOR.layout)
    with pytest.raises(RuleboundError, match="causal language model"):
        attach(tiny_model().model, COLLATOR.layout)
    with pytest.raises(RuleboundError, match="remove_unused_columns"):
        COLLATOR([{}])


def train(model, folder, steps=3, rows=SUMS, collator=COLLATOR, resume=None, **more):
    settings = {"max_steps": steps, "learning_rate": 0.01, "weight_decay": 0.1, "save_steps": 3, "use_cpu": True}
    arguments = transformers.TrainingArguments(folder, remove_unused_columns=False, disable_tqdm=True, **settings)
    trainer = transformers.Trainer(model, arguments, data_collator=collator, train_dataset=rows, **more)
    trainer.train(resume_from_checkpoint=resume)
    return model.eval()


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("lora", [False, True])
def test_an_adapter_brings_back_what_the_trainer_learned(lora, tied, tmp_path):
    tiny_model(tie_word_embeddings=tied).save_pretrained(tmp_path / "base")
    model, prior = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base"), random_prior()
    if lora:
        peft = pytest.importorskip("peft")
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj", "v_proj"]))
    train(attach(model, COLLATOR.layout, prior), tmp_path / "steps")
    assert not torch.equal(prior.gates, random_prior().gates)
    prior.harden_()
    rulebound.save_adapter(model, tmp_path / "adapter")
    loaded = rulebound.load_adapter(tmp_path / "adapter")
    torch.testing.assert_close(logits(loaded), logits(model))
    assert COLLATOR.predict(loaded, ["653+49", "1+2"]) == COLLATOR.predict(model, ["653+49", "1+2"])
    with pytest.raises(RuleboundError, match="exists already"):
        rulebound.save_adapter(model, tmp_path / "adapter")
    if not lora:
        with pytest.raises(RuleboundError, match=r"does not fit this base model|rows are tied"):
            rulebound.load_adapter(tmp_path / "adapter", tiny_model("gpt_neox"))


def test_a_layout_of_ones_own_is_given_again_and_never_imported(tmp_path):
    model, tokens = attach(tiny_model(), Runs(), random_prior([Offset(0), Other()])), torch.tensor([[1, RESET, 2, 3]])
    rulebound.save_adapter(model, tmp_path)
    with pytest.raises(RuleboundError, match="Pass layout="):
        rulebound.load_adapter(tmp_path, tiny_model())
    assert torch.equal(
        rulebound.load_adapter(tmp_path, tiny_model(), layout=Runs())(tokens).logits, model(tokens).logits
    )


def test_an_adapter_of_format_1_opens():
    folder = ROOT / "tests" / "stored" / "adapter-1"
    prior = rulebound.load_adapter(folder, tiny_model()).rulebound.prior
    assert prior.labels == tuple(relation.label for relation in Addition.relations)
    assert prior.gates.flatten().tolist() == json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize("tied", [False, True])
def test_the_callback_freezes_rows_and_resumes_resets_exactly(tied, tmp_path):
    ids = list(COLLATOR.layout.ids[3:])

    def rows_after(policy, folder, steps=7, resume=None):
        model = tiny_model(tie_word_embeddings=tied)
        callback = rulebound.SymbolCallback(model, ids, policy, every=2)
        train(model, tmp_path / folder, steps, SUMS[:1], resume=resume, callbacks=[callback]) if steps else None
        return torch.stack([model.get_input_embeddings().weight, model.get_output_embeddings().weight])

    start, frozen = rows_after("frozen", "a", 0), rows_after("frozen", "a")
    assert (frozen == start).all(2).all(0).nonzero()[:, 0].tolist() == ids
    reset = rows_after("reset", "b")
    assert torch.cosine_similarity(reset[:, ids], start[:, ids], dim=2).mean() < 0.3
    assert torch.equal(rows_after("reset", "c", resume=str(tmp_path / "b" / "checkpoint-3")), reset)


def test_reproduce_attach_reports_both_arms_at_three_lengths(tmp_path):
    tiny_model().save_pretrained(tmp_path / "base")
    tiny_tokenizer().save_pretrained(tmp_path / "base")
    settings = {"model": str(tmp_path / "base"), "steps": 3, "count": 2}
    (table,) = rulebound.reproduce("attach", out=tmp_path / "out", settings=settings, seeds=[0])["tables"]
    assert table["columns"][3:6] == ("3 digits", "6 digits", "15 digits")
    assert [row[0] for row in table["rows"]] == ["attached", "plain"]
    assert "did not hold (0 of 1 seeds)" in table["note"]


def test_recovery_draws_each_kind_of_name_and_says_that_the_claim_failed(tmp_path):
    tiny_model(vocab_size=200).save_pretrained(tmp_path / "base")
    tiny_tokenizer(*(f" {first}{second}" for first in "abcdefg" for second in "abcdefg")).save_pretrained(
        tmp_path / "base"
    )
    settings = {"model": str(tmp_path / "base"), "steps": 2, "count": 3, "batch_size": 2}
    (table,) = recovery(Options(False, [0], tmp_path, settings, "cpu", 1))
    assert [(name, len(seeds[0])) for name, seeds in table.curves.items()] == [(row[0], 3) for row in table.rows]
    assert table.note.count("did not hold") == 2
    assert "Accuracy against steps" in render_report([], title="Recovery", tables=[table])


@pytest.mark.parametrize("tied", cases([True], [False, True]))
@pytest.mark.parametrize("history", ["frozen after", "merged", "lora and rows", "symbols", "lora and symbols"])
def test_an_adapter_loses_no_change_even_when_saved_again(history, tied, tmp_path):
    peft = pytest.importorskip("peft")
    tiny_model(tie_word_embeddings=tied, initializer_range=0.02).save_pretrained(tmp_path / "base")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    if "symbols" in history:
        rulebound.add_symbols(model, tiny_tokenizer(), [f"<s{number}>" for number in range(70)], tolerance=1)
        model.requires_grad_(False)
    if "lora" in history or history == "merged":
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj", "v_proj"]))
    model.get_input_embeddings().weight.requires_grad_(history == "lora and rows")
    train(attach(model, COLLATOR.layout, random_prior()), tmp_path / "steps", steps=2)
    expected = logits(model := model.merge_and_unload() if history == "merged" else model)
    for folder in ("first", "second"):
        rulebound.save_adapter(model.requires_grad_(False), tmp_path / folder)
        model = rulebound.load_adapter(tmp_path / folder, tmp_path / "base")
        torch.testing.assert_close(logits(model), expected)
    assert ("model.norm.weight" in load_file(tmp_path / "second" / WEIGHTS)) == (history == "frozen after")


def test_a_model_that_shares_an_attached_ones_config_is_unchanged():
    plain, tokens = tiny_model(), torch.tensor([[1, 2, 3]])
    before = plain(tokens).logits
    attach(type(plain)(plain.config), COLLATOR.layout)
    torch.testing.assert_close(plain(tokens).logits, before)


def test_the_callback_follows_embeddings_that_peft_copies(tmp_path):
    peft = pytest.importorskip("peft")
    model, ids = tiny_model(), list(COLLATOR.layout.ids[3:])
    callback, before = rulebound.SymbolCallback(model, ids), model.get_input_embeddings().weight.clone()
    config = peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj"], modules_to_save=["embed_tokens"])
    model = train(peft.get_peft_model(model, config), tmp_path, callbacks=[callback])
    assert (model.get_input_embeddings().weight == before).all(1).nonzero()[:, 0].tolist() == ids


@pytest.mark.parametrize(("task", "inputs"), [("reverse", ["12", "987654321", "34"]), ("addition", ["653+49", "1+2"])])
def test_inputs_of_mixed_lengths_get_the_answers_that_they_have_alone(task, inputs):
    collator = Collator(task, tiny_tokenizer())
    model = attach(tiny_model(), collator.layout)
    assert collator.predict(model, inputs) == [collator.predict(model, [text])[0] for text in inputs]
