"""Markdown tables from the results of speed.py. What was not measured is left out."""

from contextlib import suppress

from accuracy_tables import show

METHODS = ("informed", "route", "paper")
SHARED_STAGES = ("prepare", "fit", "score", "normalize", "pairs")


def print_tables(results):
    parts = {name: result["parts"] for name, result in results.items()}
    methods = [method for method in (*METHODS, "default") if method in parts]
    for method in parts.keys() & METHODS:  # the later ones skip the stages that the first has done
        parts[method] |= {stage: parts["informed"][stage] for stage in SHARED_STAGES}

    def cell(part):
        return "{seconds:.0f} / {cpu_seconds:.0f} / {gigabytes:.1f}".format(**part) if part else ""

    runs = [name for name in (*methods, "tenth", "script") if name in parts]
    stages = dict.fromkeys(stage for name in runs for stage in parts[name])
    lines = [[stage, *(cell(parts[name].get(stage)) for name in runs)] for stage in stages]
    show("Wall seconds / CPU seconds / peak GB", runs, lines)
    show("Targets", ["Seconds", "Against", "Ratio"], list(_ratios(parts)))

    for name in (name for name in ("default", "cluster") if name in results):
        lines = [
            [stage, *"{driver:.0f} {one:.0f} {four:.0f} {serial:.0%}".format(**path).split()]
            for stage, path in results[name]["paths"].items()
        ]
        show(f"Critical path of {name}", ["Driver", "One executor", "Four", "Serial"], lines)

    def figures(method, selector):
        if (found := results[method]["metrics"].get(selector)) is None:
            return ""
        picks = "" if found["accuracy"] is None else f" / {found['accuracy']:.1%}"
        return f"{found['mae']:.4f} / {found['reduction']:.1%}{picks}"

    selectors = ("single_best", *(f"vote_k{k}" for k in (3, 5, 16, 32, 128)))
    lines = [
        [selector, *(figures(method, selector) for method in methods)]
        for selector in (*selectors, "personas", "blend", "tuned_boosting", "oracle")
    ]
    show("MAE / below the single best / picks the best", methods, lines)


def _ratios(parts):
    def whole(name, without=()):
        return sum(part["seconds"] for stage, part in parts[name].items() if stage not in without)

    def one(name, part):
        return parts[name][part]["seconds"]

    comparisons = {
        "informed without fit, to a copy": lambda: (
            whole("informed", ["fit"]),
            one("copy", "copy"),
        ),
        "default, to a copy": lambda: (whole("default"), one("copy", "copy")),
        "default, to tuned_boosting": lambda: (whole("default"), one("boosting", "boosting")),
        "paper, to one process": lambda: (whole("paper", ["fit"]), whole("script")),
        "score, to bare predict": lambda: (one("informed", "score"), one("predict", "predict")),
        "select, to bare predict": lambda: (whole("nightly"), one("predict", "predict")),
        "select from Delta, to bare predict": lambda: (
            whole("nightly_delta"),
            one("predict", "predict"),
        ),
        "All rows, to a tenth": lambda: (whole("informed"), whole("tenth")),
        "route, to eight regressors": lambda: (
            one("costly", "chosen"),
            one("costly", "bare"),
        ),
    }
    for name, compare in comparisons.items():
        with suppress(KeyError):
            ours, theirs = compare()
            yield [name, f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}"]
