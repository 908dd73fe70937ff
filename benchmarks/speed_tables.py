"""Markdown tables from the results of speed.py. What was not measured is left out."""

from contextlib import suppress

from accuracy_tables import show

LIMITS = (120, 300, 1_200)
RUNS = ("default", "route", "paper", "tenth", "ninth", "busy", "script")
SHARED_STAGES = ("prepare", "fit", "score", "normalize", "pairs")


def print_tables(results):
    results = results | {f"limit {at}": run for at, run in results.get("limits", {}).items()}
    parts = {name: result["parts"] for name, result in results.items() if "parts" in result}
    for method in parts.keys() & {"route", "paper"}:  # these skip what `default` has done
        parts[method] |= {stage: parts["default"][stage] for stage in SHARED_STAGES}

    def cell(part):
        return "{seconds:.0f} / {cpu_seconds:.0f} / {gigabytes:.1f}".format(**part) if part else ""

    runs = [name for name in parts if name in RUNS or name.startswith("limit")]
    stages = dict.fromkeys(stage for name in runs for stage in parts[name])
    lines = [[stage, *(cell(parts[name].get(stage)) for name in runs)] for stage in stages]
    show("Wall seconds / CPU seconds / peak GB", runs, lines)
    show("Ratios", ["Measured", "Against", "Ratio"], list(_ratios(parts)))

    def figures(run, selector):
        if (found := results[run]["metrics"].get(selector)) is None:
            return ""
        picks = "" if found["accuracy"] is None else f" / {found['accuracy']:.1%}"
        return f"{found['mae']:.5g} / {found['reduction']:.1%}{picks}"

    runs = [name for name in runs if "metrics" in results[name]]
    lines = [
        [selector, *(figures(run, selector) for run in runs)]
        for selector in ("single_best", "personas", "blend", "estimate", "tuned_boosting", "oracle")
    ]
    show("MAE / below the single best / picks the best", runs, lines)


def _ratios(parts):
    def whole(name, without=()):
        return sum(part["seconds"] for stage, part in parts[name].items() if stage not in without)

    def one(name, part=None):
        return parts[name][part or name]["seconds"]

    def peak(name):
        return 1e3 * max(part["driver_gigabytes"] for part in parts[name].values())

    def most_slowed():
        pairs = [(one("busy", stage), one("default", stage)) for stage in parts["busy"]]
        return max(pairs, key=lambda pair: pair[0] / pair[1])

    comparisons = {
        "default, to a copy": lambda: (whole("default"), one("copy")),
        "default, to the same in memory": lambda: (whole("default"), whole("memory")),
        "paper, to one process": lambda: (whole("paper", ["fit"]), whole("script")),
        "select, to bare predict": lambda: (whole("nightly"), one("predict")),
        "select from Delta, to bare predict": lambda: (whole("nightly_delta"), one("predict")),
        "All rows, to a tenth": lambda: (whole("default"), whole("tenth")),
        "The driver's peak MB, to a tenth": lambda: (peak("default"), peak("tenth")),
        "A ninth regressor, to the first run": lambda: (whole("ninth"), whole("default")),
        "The stage that a busy machine slows most": most_slowed,
        "route, to eight regressors": lambda: (one("costly", "chosen"), one("costly", "bare")),
        **{
            f"A run, to its limit of {at}": lambda at=at: (whole(f"limit {at}"), at)
            for at in LIMITS
        },
    }
    for name, compare in comparisons.items():
        with suppress(KeyError):
            ours, theirs = compare()
            yield [name, f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}"]
