"""The tables of `docs/results/operating.md`."""

from experiments.tables.cells import TableRows, Tables, result_of


def _values(part: str) -> dict[str, float]:
    return {name: x["value"] for name, x in result_of(f"operating_{part}")["figures"].items()}


def _monitor() -> TableRows:
    x, domain = _values("monitor"), _values("domain")
    yield "Batches of 600", "Result"
    yield "Alarms on familiar messages", f"{x['false_alarms']:.1%}"
    yield "The same, as copies of 200 messages", f"{x['false_alarms_with_copies']:.1%}"
    yield "Topics in a batch of familiar messages", f"{x['invented_topics']:.2f}"
    yield "Alarms when a tenth are of six new intents", f"{x['alarms']:.0%}"
    yield (
        "Of six new intents with 20 messages each, those that lead a topic",
        f"{x['intents_found']:.1f}",
    )
    yield "Purity of those topics", f"{x['purity']:.2f}"
    for name in ("Wikipedia", "Stack Exchange"):
        yield (
            f"Politeness, fitted on Wikipedia: alarms on {name}",
            f"{domain[f'{name}: alarms']:.0%}",
        )


def _weeks() -> TableRows:
    x = _values("weeks")
    yield (
        "Week",
        "Alarms",
        "Topics",
        "Updated: trusted",
        "Errors",
        "Never updated: trusted",
        "Errors",
    )
    for week in range(1, 5):
        shares = (
            f"{x[f'{week}, {model}: {key}']:.1%}"
            for model in ("updated", "never updated")
            for key in ("trusted", "errors")
        )
        yield str(week), f"{x[f'{week}: alarm']:.0%}", f"{x[f'{week}: topics']:.1f}", *shares


def _explain() -> TableRows:
    x = _values("explain")
    yield (
        "Fall in the label's probability",
        "Without the top three words",
        "Without three at random",
    )
    for task, title in {"banking77": "BANKING77", "cebab": "CEBaB"}.items():
        yield title, f"{x[f'{task}: top']:.3f}", f"{x[f'{task}: random']:.3f}"


TABLES: Tables = {"monitor": _monitor, "weeks": _weeks, "explain": _explain}
