"""The tables of `docs/results/annotators.md`."""

from experiments.tables.cells import TableRows, Tables, cell, result_of

_CROWDS = {"politeness": "Politeness", "afrisenti": "AfriSenti"}


def _name(method: str) -> str:
    return method.replace("audit", "`audit`")


def _consensus() -> TableRows:
    result = result_of("audit_consensus")
    yield "Consensus", "Agrees with the experts", "Lead of `audit`"
    for method, figure in result["accuracy"].items():
        if "recall" not in method:
            lead = "" if method == "audit" else cell(result["lead"][method])
            yield _name(method), cell(figure), lead


def _subjective() -> TableRows:
    result = result_of("audit_subjective")
    yield (
        "Polite means",
        "Share of yes: clean majority",
        "`audit`",
        "Agreement: majority",
        "`audit`",
    )
    for name in ("from 3", "from 4"):
        yield f"a rating {name}", *(f"{x['value']:.3f}" for x in result[name].values())


def _shares() -> TableRows:
    yield (
        "Class and predictor",
        "Share",
        "Naive count",
        "Labels",
        "Coverage",
        "Width",
        "Without it",
        "A label counts",
    )
    for name, sizes in result_of("machine_shares")["figures"].items():
        for labels, x in sizes.items():
            before, after = (
                [f"{x[key]:.3f}" for key in keys]
                for keys in (("share", "naive"), ("coverage", "width", "width_alone"))
            )
            yield name, *before, labels, *after, f"{x['worth']:.2f}"


def _machine_fit() -> TableRows:
    yield "Trained on the labels of", "Accuracy", "Called polite", "Trusted", "Errors among them"
    for name, figures in result_of("machine_fit")["figures"].items():
        yield name, *(f"{x['value']:.3f}" for x in figures.values())


def _guessers() -> TableRows:
    result = result_of("audit_guessers")
    yield "AUROC for guessers", *_CROWDS.values()
    for method in result["politeness"]:
        yield _name(method), *(cell(result[crowd][method]) for crowd in _CROWDS)


def _flips() -> TableRows:
    yield "Score", "Average precision"
    for method, figure in result_of("audit_flips")["cebab"].items():
        if method != "mean p_wrong":
            yield _name(method), cell(figure)


TABLES: Tables = {
    "audit_consensus": _consensus,
    "audit_subjective": _subjective,
    "machine_shares": _shares,
    "machine_fit": _machine_fit,
    "audit_guessers": _guessers,
    "audit_flips": _flips,
}
