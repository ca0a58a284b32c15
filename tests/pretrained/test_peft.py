"""Adapters, checkpoints and symbols as PEFT and the Trainer combine them: the same result, or a refusal."""

import copy
import json
import warnings
from random import Random

import pytest
import tokenizers
import torch
import transformers
from helpers import ROOT
from sampling import cases
from tiny_models import ARCHITECTURES, ROWS, tiny_model, tiny_tokenizer

import rulebound
from rulebound import Collator, Example, Prior, RuleboundError, RuleboundWarning, attach
from rulebound.pretrained.sources import Source, load_model
from rulebound.tasks.arithmetic.addition import Addition

peft = pytest.importorskip("peft")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

COLLATOR = Collator("addition", tiny_tokenizer())
SUMS = [Example("653+49", "702"), Example("1+2", "3")]
DIGITS = list(COLLATOR.layout.ids[3:7])


def lora(model, name):
    """A PEFT config by a short name, for this model's names of modules."""
    names = {module: path.rpartition(".")[2] for path, module in model.named_modules()}
    first, last = names[model.get_input_embeddings()], names[model.get_output_embeddings()]
    inner = next(name for name in ("q_proj", "query_key_value", "c_attn") if name in names.values())
    if name == "ia3":
        return peft.IA3Config(task_type="CAUSAL_LM", target_modules=[inner], feedforward_modules=[])
    options = {
        "lora": {},
        "dora": {"use_dora": True},
        "pissa": {"init_lora_weights": "pissa"},
        "olora": {"init_lora_weights": "olora"},
        "biases": {"bias": "all"},
        "saved heads": {"modules_to_save": [first, last]},
        "saved input": {"modules_to_save": [first]},
        "tied saved heads": {"modules_to_save": [first], "ensure_weight_tying": True},
        "lora on heads": {"target_modules": [inner, first, last]},
        "tokens": {"trainable_token_indices": [*DIGITS[1:], 9]},
        "dora on heads": {"target_modules": [first], "use_dora": True},
    }[name]
    return peft.LoraConfig(**{"task_type": "CAUSAL_LM", "r": 2, "target_modules": [inner], **options})


ON_EMBEDDINGS = ["saved heads", "saved input", "tied saved heads", "lora on heads", "tokens"]
VARIANTS = ["lora", "dora", "pissa", "olora", "biases", "ia3", *ON_EMBEDDINGS]


def attached(model):
    return attach(model, COLLATOR.layout, Prior(Addition.relations, heads=4, layers=2))


def logits(model):
    with torch.no_grad():
        return model.eval()(**COLLATOR(SUMS)).logits


def snapshot(model):
    tensors = model.state_dict()
    return [type(one) for one in model.modules()], list(tensors), [one.tolist() for one in tensors.values()]


def step(model):
    optimiser = torch.optim.Adam([one for one in model.parameters() if one.requires_grad], 0.02)
    for _ in range(2):
        optimiser.zero_grad()
        model.train()(**COLLATOR(SUMS)).loss.backward()
        optimiser.step()


def trainer(model, folder, steps=4, callbacks=None, **more):
    options = {"max_steps": steps, "learning_rate": 0.02, "weight_decay": 0.1, "use_cpu": True, "disable_tqdm": True}
    options |= {"remove_unused_columns": False, "save_steps": 2, "report_to": [], "label_names": ["labels"], **more}
    arguments = transformers.TrainingArguments(folder, **options)
    rows = SUMS[:1]
    return transformers.Trainer(model, arguments, COLLATOR, train_dataset=rows, eval_dataset=rows, callbacks=callbacks)


@pytest.mark.parametrize("seed", range(cases(24, 72)))
def test_any_history_is_saved_and_loaded_with_equal_logits(seed, tmp_path):
    random = Random(seed)
    variant, tied = [None, *VARIANTS][seed % 12], seed // 12 % 2 == 0
    base = tiny_model(random.choice(ARCHITECTURES), tie_word_embeddings=tied, initializer_range=0.05)
    model, symbols = copy.deepcopy(base), random.choice(["none", "before", "after"])
    names = [f"<s{number}>" for number in range(random.choice([5, 70]))]
    if symbols == "before":
        rulebound.add_symbols(model, tiny_tokenizer(), names, text="one\n\ntwo", tolerance=1)
    if variant is not None:
        second = lora(model, {"ia3": "ia3", "biases": "lora"}.get(variant, random.choice(["lora", variant])))
        model = peft.get_peft_model(model, lora(model, variant), random.choice(["default", "sums"]))
        if random.random() < 0.3:
            model.add_adapter("other", second)
            model.set_adapter(random.choice(list(model.peft_config)))
    if symbols == "after":
        rulebound.add_symbols(model, tiny_tokenizer(), names, text="one\n\ntwo", tolerance=1)
    step(attached(model))
    if variant is not None and random.random() < 0.4:
        model = model.merge_and_unload()
    expected, untouched = logits(model), snapshot(base)
    for folder in (tmp_path / "first", tmp_path / "again"):
        rulebound.save_adapter(model.requires_grad_(False) if random.random() < 0.5 else model, folder)
        model = rulebound.load_adapter(folder, copy.deepcopy(base))
        torch.testing.assert_close(logits(model), expected)
    assert snapshot(base) == untouched


@pytest.mark.parametrize("variant", ["lora", "olora", "saved heads"])
@pytest.mark.parametrize("fault", ["another weight", "another setting", "tied", "another architecture"])
def test_a_base_that_would_give_other_logits_is_refused_unchanged(variant, fault, tmp_path):
    model = tiny_model(tie_word_embeddings=fault == "tied")
    step(model := attached(peft.get_peft_model(model, lora(model, variant))))
    rulebound.save_adapter(model, tmp_path)
    other = tiny_model("gpt_neox" if fault == "another architecture" else "llama", tie_word_embeddings=False)
    if fault == "another weight":
        other.model.layers[1].mlp.up_proj.weight.data[3, 4] += 1e-4
    if fault == "another setting":
        other = tiny_model(tie_word_embeddings=False, hidden_act="relu")
    before = snapshot(other), [one.requires_grad for one in other.parameters()], other.config.to_dict()
    with pytest.raises(RuleboundError, match=str(tmp_path)):
        rulebound.load_adapter(tmp_path, other)
    assert (snapshot(other), [one.requires_grad for one in other.parameters()], other.config.to_dict()) == before


def test_several_active_adapters_come_back(tmp_path):
    model = tiny_model()
    configs = [lora(model, "lora") for _ in range(3)]
    model = peft.get_peft_model(model, configs[0], "a")
    model.add_adapter("b", configs[1])
    model.add_adapter("c", configs[2])
    model.base_model.set_adapter(["a", "c"])
    step(attached(model))
    rulebound.save_adapter(model, tmp_path)
    loaded = rulebound.load_adapter(tmp_path, tiny_model())
    assert loaded.active_adapters == ["a", "c"]
    torch.testing.assert_close(logits(loaded), logits(model))


def test_a_base_is_loaded_in_the_type_that_was_saved_and_a_cast_one_is_warned_of(tmp_path):
    tiny_model().save_pretrained(tmp_path / "base")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base", dtype=torch.bfloat16)
    step(model := attached(peft.get_peft_model(model, lora(model, "lora"))))
    rulebound.save_adapter(model, tmp_path / "adapter")
    assert torch.equal(logits(rulebound.load_adapter(tmp_path / "adapter")), logits(model))
    with pytest.warns(RuleboundWarning, match="differ by rounding"):
        assert rulebound.load_adapter(tmp_path / "adapter", tiny_model()).dtype == torch.float32


@pytest.mark.parametrize("history", ["mixed precision", "autocast", "cast"])
def test_lower_precision_leaves_an_adapter_that_loads(history, tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "no")  # transformers 4 would leave its choice there for good
    base = tiny_model().bfloat16() if history == "cast" else tiny_model()
    base.save_pretrained(tmp_path / "base")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base", dtype=torch.float32).to(base.dtype)
    with torch.autocast("cpu", enabled=history == "autocast"):
        attached(model)
        if history == "mixed precision":
            trainer(model, tmp_path / "steps", 2, bf16=True).train()
            attached(rulebound.detach(model))
        rulebound.save_adapter(model, tmp_path / "adapter")
    vars(model).pop("forward", None)
    assert torch.equal(logits(rulebound.load_adapter(tmp_path / "adapter")), logits(model))


def test_a_setting_that_shows_only_on_long_inputs_is_compared(tmp_path):
    rulebound.save_adapter(attached(tiny_model("mistral", sliding_window=16)), tmp_path)
    with pytest.raises(RuleboundError, match="sliding_window = 16, and this base has 32"):
        rulebound.load_adapter(tmp_path, tiny_model("mistral", sliding_window=32))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_real_model_is_attached_in_half_precision(dtype):
    try:
        model = load_model(Source("EleutherAI/pythia-14m"), dtype=dtype)
    except RuleboundError as error:
        pytest.skip(str(error))
    assert logits(attach(model, COLLATOR.layout)).isfinite().all()


def test_a_token_beyond_the_model_is_named():
    with pytest.raises(RuleboundError, match="uses the token 81, and the model has 70 rows"):
        COLLATOR.predict(attached(tiny_model(vocab_size=70)), ["1+2"])


def test_states_that_cannot_be_stored_are_refused(tmp_path):
    model = tiny_model()
    model = attached(peft.get_peft_model(model, lora(model, "lora")))
    with pytest.raises(RuleboundError, match="get_peft_model returned"):
        rulebound.save_adapter(model.get_base_model(), tmp_path / "out")
    with model.disable_adapter(), pytest.raises(RuleboundError, match="disabled"):
        rulebound.save_adapter(model, tmp_path / "out")
    model.merge_adapter()
    with pytest.raises(RuleboundError, match="merged but still there"):
        rulebound.save_adapter(model, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    with pytest.raises(RuleboundError, match="prompt learning"):
        attached(
            peft.get_peft_model(tiny_model(), peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))
        )


def test_a_module_that_an_adapter_names_is_never_imported(tmp_path, monkeypatch):
    model = tiny_model()
    rulebound.save_adapter(attached(peft.get_peft_model(model, lora(model, "lora"))), tmp_path / "adapter")
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    path = tmp_path / "adapter" / "adapter_config.json"
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"megatron_config": {"a": 1}, "megatron_core": "planted"})
    )
    with pytest.raises(RuleboundError, match="Megatron"):
        rulebound.load_adapter(tmp_path / "adapter", tiny_model())
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["adapter-1-lora", "adapter-1-named", "adapter-1-untied", "adapter-2"])
def test_stored_adapters_give_their_logits(name):
    folder = ROOT / "tests" / "stored" / name
    base = tiny_model(tie_word_embeddings=True, hidden_size=8)
    for number, (_, parameter) in enumerate(sorted(base.named_parameters())):  # whatever transformers would draw
        parameter.data = ((torch.arange(parameter.numel()) * 37 + 11 * number) % 101 / 101 - 0.5).view_as(parameter)
    expected = torch.tensor(json.loads((folder / "expected.json").read_text()))
    torch.testing.assert_close(logits(rulebound.load_adapter(folder, base))[0, -1, :20], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", [None, "default", "sums"])
def test_resuming_brings_back_gates_and_reset_rows(name, tmp_path):
    def trained(folder, resume=None):
        torch.manual_seed(0)
        model = tiny_model()
        model = attached(model if name is None else peft.get_peft_model(model, lora(model, "lora"), name))
        callback = rulebound.SymbolCallback(model, DIGITS, "temporary", every=1, until=1)
        trainer(model, tmp_path / folder, callbacks=[callback]).train(resume_from_checkpoint=resume)
        return logits(model)

    assert torch.equal(trained("whole"), trained("resumed", str(tmp_path / "whole" / "checkpoint-2")))


@pytest.mark.parametrize("kind", ["gpt_neox", "mixtral"])
def test_resuming_brings_back_tensors_that_transformers_renames(kind, tmp_path):
    def trained(folder, resume=None):
        model = attached(tiny_model(kind, **({"num_local_experts": 2} if kind == "mixtral" else {})))
        trainer(model, tmp_path / folder, 3).train(resume_from_checkpoint=resume)
        return logits(model)

    assert torch.equal(trained("whole"), trained("resumed", str(tmp_path / "whole" / "checkpoint-2")))


@pytest.mark.parametrize("history", ["plain", "copied", "lora", "merged"])
def test_nothing_is_saved_that_would_open_without_its_gates(history, tmp_path):
    model = tiny_model()
    model = attached(peft.get_peft_model(model, lora(model, "lora")) if history in ("lora", "merged") else model)
    model = model.merge_and_unload() if history == "merged" else copy.deepcopy(model) if history == "copied" else model
    with pytest.raises(RuleboundError, match="save_adapter"):
        model.save_pretrained(tmp_path / "plain")
    assert not (tmp_path / "plain").exists()
    trainer(model, tmp_path).save_model(str(tmp_path / "kept"))
    with pytest.raises((ValueError, KeyError), match="save_adapter"):
        if history == "lora":
            peft.PeftModel.from_pretrained(tiny_model(), tmp_path / "kept")
        else:
            transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "kept")
    rulebound.detach(model).save_pretrained(tmp_path / "bare")
    if history != "lora":
        assert torch.equal(logits(transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "bare")), logits(model))


@pytest.mark.parametrize(
    ("variant", "names"),
    [(None, ""), ("lora", "default"), ("saved heads", "default"), ("lora", "sums"), ("lora", "default sums")],
)
def test_the_best_checkpoint_comes_back_with_its_gates(variant, names, tmp_path):
    model = tiny_model()
    if variant is not None:
        first, *others = names.split()
        model = peft.get_peft_model(model, lora(model, variant), first)
        for name in others:
            model.add_adapter(name, lora(tiny_model(), variant))
            model.set_adapter(name)
    model = attached(model)
    best = {"load_best_model_at_end": True, "metric_for_best_model": "loss", "greater_is_better": True}
    made = trainer(model, tmp_path, 6, eval_strategy="steps", eval_steps=2, **best)
    made.train()
    assert made.state.best_model_checkpoint.endswith("checkpoint-2")
    assert made.evaluate()["eval_loss"] == made.state.best_metric


def test_another_adapter_leaves_the_gates_alone_and_peft_after_attach_is_refused(tmp_path):
    model = tiny_model()
    model = attached(peft.get_peft_model(model, lora(model, "lora")))
    trainer(model, tmp_path).save_model()
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuleboundWarning)
        step(model)
    expected = logits(model)
    model.load_adapter(tmp_path, "other")
    assert torch.equal(logits(model), expected)
    assert "save_pretrained" not in vars(rulebound.detach(model))
    late = attached(tiny_model())
    with pytest.raises(RuleboundError, match="added after attach"):
        step(peft.get_peft_model(late, lora(late, "lora")))


def used_rows(model):
    """What the model's own modules give for every token, on the way in and on the way out."""
    with torch.no_grad():
        first = model.eval().get_input_embeddings()(torch.arange(model.config.vocab_size))
        return torch.stack([first, model.get_output_embeddings()(torch.eye(32)).T])


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("variant", ON_EMBEDDINGS)
@pytest.mark.parametrize("policy", ["frozen", "fresh"])
def test_policies_hold_for_the_rows_that_a_wrapped_model_uses(policy, variant, tied, tmp_path):
    model = tiny_model(tie_word_embeddings=tied)
    model = attached(peft.get_peft_model(model, lora(model, variant)))
    before, callback = used_rows(model), rulebound.SymbolCallback(model, DIGITS, policy, norm=2.0)
    trainer(model, tmp_path, 3, [callback], save_strategy="no").train()
    after = used_rows(model)
    assert not torch.equal(after, before)
    if policy == "frozen":
        assert torch.equal(after[:, DIGITS], before[:, DIGITS])
    else:
        drawn = rulebound.SymbolRows(torch.nn.Embedding(ROWS, 32), DIGITS, norm=2.0, step=3)
        drawn.redraw()
        torch.testing.assert_close(after[:, DIGITS], drawn.matrices[0].detach()[DIGITS].expand(2, -1, -1))


def test_rows_that_cannot_be_held_are_refused():
    model = tiny_model()
    model = peft.get_peft_model(model, lora(model, "dora on heads"))
    before = snapshot(model)
    with pytest.raises(RuleboundError, match="rows cannot be set"):
        rulebound.SymbolCallback(model, DIGITS)
    with pytest.raises(RuleboundError, match="rows cannot be set"):
        rulebound.add_symbols(model, tiny_tokenizer(), ["<a>"], tolerance=1)
    assert snapshot(model) == before
    model = tiny_model()
    step(model := peft.get_peft_model(model, lora(model, "lora on heads")))
    with pytest.raises(RuleboundError, match="already adds to these rows"):
        rulebound.SymbolCallback(model, DIGITS)
    with pytest.raises(RuleboundError, match="use SymbolCallback"):
        rulebound.SymbolRows(model.get_input_embeddings(), DIGITS)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("variant", ON_EMBEDDINGS)
def test_symbols_are_added_under_wrappers_or_nothing_changes(variant, tied):
    model, tokenizer = tiny_model(tie_word_embeddings=tied, initializer_range=0.02), tiny_tokenizer()
    stock = used_rows(model)[0]
    step(model := peft.get_peft_model(model, lora(model, variant)))
    names, size, text = [f"<s{number}>" for number in range(70)], len(tokenizer), "one two\n\nthree four"
    before, rows = snapshot(model), used_rows(model)
    with pytest.raises(rulebound.UnsafeRepairError):
        rulebound.add_symbols(model, tokenizer, names, text=text, tolerance=1e-9)
    assert (snapshot(model), len(tokenizer), model.config.vocab_size) == (before, size, ROWS)
    ids = rulebound.add_symbols(model, tokenizer, names, text=text, tolerance=1)
    for old, new in zip(rows, used_rows(model), strict=True):
        torch.testing.assert_close(new[:size], old[:size])
        assert rulebound.measure_collapse(new[ids], stock)["spread_ratio"] > 0.9
    model(input_ids=torch.tensor([ids[-3:]]), labels=torch.tensor([ids[-3:]])).loss.backward()


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["<P>", "<p>"], "as the same token"),
        (["LAMP"], "reads it as 'lamp'"),
        (["<\N{LATIN SMALL LIGATURE FI}>", "<fi>"], "as the same token"),
        ([" desk "], "reads it as 'desk'"),
    ],
)
def test_names_are_compared_as_the_tokenizer_reads_them(names, message):
    words = {word: row for row, word in enumerate(["[UNK]", "the", "lamp", "desk"])}
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "[UNK]"))
    inner.normalizer = tokenizers.normalizers.Sequence(
        [tokenizers.normalizers.NFKC(), tokenizers.normalizers.Lowercase()]
    )
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    model, tokenizer = tiny_model(), transformers.PreTrainedTokenizerFast(tokenizer_object=inner)
    with pytest.raises(RuleboundError, match=message):
        rulebound.add_symbols(model, tokenizer, names, tolerance=1)
    assert len(tokenizer) == len(words)
    with pytest.raises(RuleboundError, match="'CHAIR' occurs"):
        rulebound.add_symbols(model, tokenizer, ["<P>", "CHAIR"], text="the chair\n\nthe lamp", tolerance=1)
    ids = rulebound.add_symbols(model, tokenizer, ["<P>", "CHAIR"], text="the desk\n\nthe lamp", tolerance=1)
    assert tokenizer.encode("<p> Chair") == ids
