"""What `reproduce` can run: for each claim, the published figures and our arms."""

from itertools import product

from rulebound.experiments.claim import FIVE_SEEDS, ONE_SEED, Arm, Claim
from rulebound.experiments.claims.coupling import COUPLING_CLAIMS, FIRST_PAPER
from rulebound.experiments.claims.masks import MASK_CLAIMS

_PRODUCTION_PAPER = "Smolensky et al. 2024, arXiv 2410.17498"
_UNSEEN_PAPER = "Lazić et al. 2026, arXiv 2604.21632"
_UNSEEN_FINDINGS = (
    ("At 60 to 75 million parameters, plain models fail when one symbol or all are unseen.", _UNSEEN_PAPER),
    ("Copy attention rescues one unseen symbol, but not many.", _UNSEEN_PAPER),
    ("Frozen rows generalise even without the copy head. Resets do with 9,600 symbols, not with 150.", _UNSEEN_PAPER),
)
_POLICIES = ("trainable", "frozen", "reset")
_NAMINGS = ("train", "seen", "unseen-query", "all-unseen")

# The recipes were tuned on seeds below 100.
CLAIMS = {
    "addition": Claim(
        description="Addition beyond the training length: gated offsets, coupled positions, and a baseline.",
        task="addition",
        arms={
            "default": Arm(range(100, 110)),
            "coupled-decoys": Arm(range(100, 105)),
            "coupled": Arm(range(100, 105)),
            "vanilla": Arm(range(100, 105)),
        },
        full_arms={"coupled-full": Arm(range(100, 108))},
        splits=("train", "length-10", "length-20", "length-50", "length-100", "length-200"),
        published=(
            ("Coupled positions, trained on up to 10 digits: median above 95% up to 70 digits.", FIRST_PAPER),
            ("Coupled positions, trained on up to 30 digits: median above 95% up to 200 digits.", FIRST_PAPER),
            ("Those runs have width 512, see 50 million examples, and take up to 10 GPU-hours each.", FIRST_PAPER),
        ),
    ),
    "templatic": Claim(
        description="Templatic generation, on reconstructed data: compiled programs beside trained models.",
        task="templatic",
        arms={"default": Arm(range(100, 103)), "vanilla": Arm(range(100, 103))},
        full_arms={},
        splits=("train", "test", "ood_lexical", "ood_cons_len_10", "ood_cons_count_5", "ood_cons_count_10"),
        published=(
            (
                "A symbolic program for templatic generation can be compiled into a transformer that carries it out. "
                "The paper's tables were not available to us, so no figure of theirs is quoted.",
                _PRODUCTION_PAPER,
            ),
        ),
        programs=("templatic", "parse-gen"),
    ),
    "unseen-symbols": Claim(
        description="Chains in unseen names: the copy head, embedding policies and the diversity of symbols.",
        task="chains",
        arms={
            **{
                f"{recipe}-{policy}": Arm(FIVE_SEEDS, recipe, {"symbols.policy": policy})
                for recipe in ("plain", "copy")
                for policy in _POLICIES
            },
            **{
                f"copy-frozen-{count}": Arm(FIVE_SEEDS, "copy", {"symbols.policy": "frozen", "data.symbols": count})
                for count in (16, 64)
            },
            "copy-reset-16": Arm(FIVE_SEEDS, "copy", {"symbols.policy": "reset", "data.symbols": 16}),
        },
        full_arms={
            f"{readout}-{policy}-{count}": Arm(
                ONE_SEED,
                "full",
                {"model.readout": readout, "symbols.policy": policy, "data.symbols": count},
                "simplelogic",
            )
            for readout, policy, count in product(("token", "copy"), _POLICIES, (150, 9600))
        },
        splits=_NAMINGS,
        logged=("input_cosine",),
        published=_UNSEEN_FINDINGS,
    ),
    "horn": Claim(
        description="Two-premise clauses in unseen names, re-encoded after each step and in a single pass.",
        task="horn",
        arms={"trainable": Arm(FIVE_SEEDS), "default": Arm(FIVE_SEEDS), "single-pass": Arm(FIVE_SEEDS)},
        splits=_NAMINGS,
        logged=("input_cosine",),
        published=_UNSEEN_FINDINGS,
    ),
    "simplelogic": Claim(
        description="SimpleLogic with anonymous symbols: trained on 10 predicates, tested on 100.",
        task="simplelogic",
        arms={"default": Arm(FIVE_SEEDS, settings={"evaluation.lengths": [30, 100], "evaluation.count": 112})},
        splits=("train", "all-unseen", "predicates-30", "predicates-100"),
    ),
    "doubts": Claim(
        "A model from a file that leaves out a rare case doubts every answer that it gets wrong.",
        study="doubts:doubts",
    ),
    "discovery": Claim(
        description="Windows and machines found in files of short examples: verdicts, and tests at length 1,000.",
        study="discovery:discovery",
    ),
    "machines": Claim(
        description=(
            "Rules with hidden state, found by evidence-driven state merging (Lang, Pearlmutter and Price 1998) for "
            "the transducers of OSTIA (Oncina, García and Vidal 1993), beside a plain transformer and AALpy "
            "(Muškardin et al. 2022)."
        ),
        study="machines:machines",
    ),
    "chomsky": Claim(
        description="The 15 Chomsky-hierarchy tasks: plain transformers, randomised positions, and ours from a file.",
        study="chomsky:chomsky",
        full_study=True,
        jobs=2,
        published=(
            (
                "Recalled, and not checked against the papers' tables: with a score of 90 as solved, the best seed of "
                "a transformer solves 2 of the 15 tasks, with randomised positions 4, and the Tape-RNN 11.",
                "Delétang et al., arXiv 2207.02098; Ruoss et al., arXiv 2305.16843",
            ),
        ),
    ),
    "pronunciation": Claim(
        description="Words to pronunciations along a learned pointer, beside a shared task's baseline. Needs --data.",
        study="pronunciation:pronunciation",
        reads_data=True,
        published=(
            (
                "The baseline of the shared task, an ensemble of neural transducers, gets 25.1% of the test words "
                "wrong on average in the ten low-resource languages. The tables have each language's figure.",
                "Ashby et al. 2021, task 1 of SIGMORPHON; data from Wiktionary by WikiPron, CC BY-SA 3.0",
            ),
        ),
    ),
    "dependences": Claim(
        "Stress, vowel harmony and reordering in made-up words: what a pointer with a short window learns.",
        study="dependences:dependences",
    ),
    "collapse": Claim(
        description="Collapsed rows in five pretrained models, symbols added to three, and recovery by fine-tuning.",
        study="collapse:collapse",
        published=(
            ("Gemma 3's 99 unused tokens have a mean cosine of 0.78 at 1B, against 0.09 for used ones.", _UNSEEN_PAPER),
            ("Fine-tuning it to 90% takes about 5,000 steps with them, and under 500 with words.", _UNSEEN_PAPER),
        ),
    ),
    "attach": Claim(
        description="Pythia-14m fine-tuned on short sums, with coupled positions and gates and without.",
        study="attach:fine_tuning",
    ),
    **MASK_CLAIMS,
    **COUPLING_CLAIMS,
}
