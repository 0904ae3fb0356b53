"""The table of `docs/results/paper.md`. Each `{run method figure}` becomes its measured value."""

import re

from experiments.tables.cells import TableRows, Tables, result_of

_FIGURES = {
    "both": "rho_epistemic_aleatoric",
    "votes": "rho_aleatoric_entropy",
    "concepts": "concept_rho_aleatoric_entropy",
    "items": "item_rho_aleatoric_entropy",
    "errors": "auroc_epistemic",
    "balance": "quadrant_balance",
    "sd": "epistemic_sd",
}

# The claim, what was published, what we measure, and whether it held.
_CLAIMS = (
    (
        "Accuracy on CEBaB",
        "0.823",
        "{cebab paper accuracy}",
        "Lower here. The four aspects do not determine the stars.",
    ),
    (
        "Separate gradients decorrelate EU and AU",
        "rho 0.09 without the penalty",
        "{ablations unchanged both}; with binary concepts {ablations binary_concepts both}",
        "With `unknown` masked, as in the authors' code, yes. With three classes, no.",
    ),
    (
        "The penalty adds little",
        "0.09 to 0.05",
        "{ablations unchanged both} to {ablations decorrelation_0.1 both} at weight 0.1",
        "With three classes it does most of the work.",
    ),
    (
        "The baselines' two scores are coupled",
        "0.76 to 0.81; credal ones 0.58 to 0.61",
        "Ensemble {cebab ensemble both}, dropout {cebab mc_dropout both}, CreINN {cebab creinn "
        "both}. On HateXplain {hatexplain ensemble both} and {hatexplain mc_dropout both}.",
        "On CEBaB, yes. Less so elsewhere.",
    ),
    (
        "AU tracks the annotators' disagreement",
        "rho 0.74",
        "{cebab paper concepts} per concept, {cebab paper items} per item",
        "Weakly. 0.74 is above the noise ceiling that we estimate for five votes.",
    ),
    (
        "It does so far better than the baselines",
        "0.68 against 0.34 on HateXplain",
        "{hatexplain paper votes} against the ensemble's {hatexplain ensemble votes}",
        "Not here",
    ),
    (
        "That needs supervision on H",
        "0.28 without",
        "{ablations no_aleatoric_supervision concepts} without",
        "Yes, for this head. A soft-label classifier tracks H without it.",
    ),
    (
        "EU finds errors better than the baselines'",
        "AUROC 0.76 against 0.68 on CEBaB; 0.74 against 0.67 on HateXplain",
        "{cebab paper errors} against the ensemble's {cebab ensemble errors}; {hatexplain paper "
        "errors} against {hatexplain ensemble errors}",
        "Not here, and max-probability does better than either.",
    ),
    (
        "It stays useful on ambiguous questions",
        "0.65 against 0.53 at high H, on MAQA\\*",
        "{protoqa paper auroc_high} against the ensemble's {protoqa ensemble auroc_high}, on "
        "ProtoQA",
        "Not on our stand-in. MAQA\\* was not run.",
    ),
    (
        "All four quadrants are filled",
        "Balance 0.93 against 0.27, on MAQA\\*",
        "{cebab paper balance} against the ensemble's {cebab ensemble balance}, on CEBaB",
        "Yes, less evenly",
    ),
    (
        "Shared heads couple the scores",
        "0.42 against 0.09",
        "{ablations shared_heads both} against {ablations unchanged both}",
        "Yes",
    ),
    (
        "So does a trainable encoder",
        "0.68 against 0.09",
        "{encoders trainable_encoder both} against {encoders unchanged both}",
        "In that direction, within noise, in one short run",
    ),
    (
        "The KL alone gives no useful EU",
        "AUROC 0.68 against 0.76",
        "{ablations kl_alone errors} against {ablations unchanged errors}",
        "Not here. The KL ties the widths to the logits, and so to the model's confidence.",
    ),
    (
        "The pure ELBO gives an almost constant ellipsoid",
        "No figure",
        "The sd of EU is {ablations pure_elbo sd}, against {ablations unchanged sd}",
        "Yes, though what varies still ranks errors.",
    ),
    (
        "beta from 0.1 to 0.5 decorrelates best",
        "0.06, against 0.48 below 0.01",
        "{ablations beta_0.1 both} and {ablations beta_0.5 both}, against {ablations unchanged "
        "both}",
        "We see no such effect.",
    ),
    (
        "A full covariance gains little",
        "AUROC 0.79 against 0.78",
        "{ablations full_covariance errors} against {ablations unchanged errors}",
        "Yes",
    ),
    (
        "Larger encoders track disagreement better",
        "0.79 with RoBERTa-large, against 0.74",
        "{encoders unchanged_on_FacebookAI/roberta-large concepts} against {encoders unchanged "
        "concepts}",
        "Hardly, on the small `train_exclusive`",
    ),
)


def _measured(match: re.Match[str]) -> str:
    run, method, name = match[1].split()
    figures = result_of(f"paper_{run}")["methods"][method.replace("_on_", " on ")]["figures"]
    return f"{figures[_FIGURES.get(name, name)]['value']:.2f}"


def _claims() -> TableRows:
    yield "Claim", "Published", "Measured", "Did it hold?"
    for claim, published, measured, verdict in _CLAIMS:
        yield claim, published, re.sub(r"\{(.*?)\}", _measured, measured), verdict


TABLES: Tables = {"claims": _claims}
