"""The tables about the per-class decomposition."""

from collections.abc import Mapping

from experiments.tables.cells import TableRows, Tables, cell, result_of

_SELECTIVE = {
    "RetinaMNIST, MLP": "selective_retinamnist",
    "RetinaMNIST, ResNet": "selective_retinamnist_resnet",
    "HateXplain, MLP": "selective_hatexplain",
}
_POSTERIORS = ("low-rank BNN", "full BNN", "MC dropout", "deep ensemble")


def _selective() -> TableRows:
    yield "AUSC", *_POSTERIORS
    for title, name in _SELECTIVE.items():
        found = result_of(name)["posteriors"]
        own, absent = [found[x] for x in _POSTERIORS if x in found], [""] * (4 - len(found))
        yield f"**{title}**: accuracy", *(f"{x['accuracy']:.2f}" for x in own), *absent
        for policy in ("C critical max", "CBEC", "mutual information", "entropy"):
            row = (x["policies"][policy] for x in own)
            cells = (
                f"{x['ausc']['value']:.3f} ({x['critical_deferred_at_half']:.0%})" for x in row
            )
            yield policy, *cells, *absent
        differences = (x["policies"]["C critical max"]["difference"] for x in own)
        yield "*C critical max less MI*", *map(cell, differences), *absent


def _out_of_distribution() -> TableRows:
    found = result_of("out_of_distribution")["posteriors"]
    published = {
        "AUROC sum of C": "0.735",
        "AUROC mutual information": "0.724",
        "AUROC variance": "0.710",
        "AUROC max-probability": "0.665",
        "Spearman": "0.998",
    }
    yield "", *found, "Poster"
    for key, poster in published.items():
        yield key, *(f"{x['figures'][key]['value']:.3f}" for x in found.values()), poster
    yield (
        "*Sum of C less MI*",
        *(cell(x["figures"]["AUROC sum of C less MI"]) for x in found.values()),
        "",
    )


# Each study's result, and the poster's mean absolute R_rel for its three posteriors.
_NOISE = {
    "Fashion-MNIST, MLP": ("label_noise", ("0.011", "0.111", "0.100")),
    "CIFAR-10, MLP": ("label_noise_cifar", ("0.004", "", "")),
    "CIFAR-10, ResNet": ("label_noise_cifar_resnet", ("1.147", "0.124", "0.419")),
}


def _label_noise() -> TableRows:
    yield (
        *("Mean absolute R_rel", "Poster", "Sum of C", "Mutual information"),
        *("Sum of C, frozen features", "Accuracy: clean, noisiest"),
    )
    for title, (result, published) in _NOISE.items():
        settings = result_of(result)["settings"]
        yield f"**{title}**", *[""] * 5
        for name, poster in zip(_POSTERIORS, published, strict=False):
            found, frozen = settings["end to end"][name], settings["frozen features"][name]
            others = (found["mutual information"], frozen["sum of C"])
            clean, *_, noisy = found["means"]["accuracy"]
            yield (
                *(name, poster, cell(found["sum of C"]["mean_absolute"])),
                *(f"{x['mean_absolute']['value']:.3f}" for x in others),
                f"{clean:.2f}, {noisy:.2f}",
            )


def _skewness_flags() -> TableRows:
    def described(flag: Mapping[str, float | None]) -> str:
        if flag["auroc"] is None:
            return f"{flag['flagged']:.0%}"
        return f"{flag['flagged']:.0%}, {flag['recall']:.0%}, {flag['auroc']:.2f}"

    columns = "flagged, recall, AUROC"
    yield "Posterior", "Poor", f"`skewed`: {columns}", f"`weighted_skewed`: {columns}"
    for name, found in result_of("label_noise_cifar_resnet")["settings"]["end to end"].items():
        flags = found["skewness_flags"]
        yield name, f"{flags['poor']:.1%}", *(described(flags[x]) for x in ("paper", "weighted"))


TABLES: Tables = {
    "per_class_selective": _selective,
    "out_of_distribution": _out_of_distribution,
    "label_noise": _label_noise,
    "skewness_flags": _skewness_flags,
}
