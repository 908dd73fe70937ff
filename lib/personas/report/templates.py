"""Load the pages' templates. They escape every value, so that users' text stays text."""

import jinja2
import numpy as np
import pandas as pd

from personas.segments.cards import number


def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("personas.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": _percent, "number": _number, "count": "{:,.0f}".format}
    environment.tests["known"] = pd.notna
    return environment.get_template(name)


def _percent(share: float | None, digits: int = 1) -> str:
    return "" if pd.isna(share) else f"{round(100 * (share or 0), digits) + 0:.{digits}f}%"


def _number(value: float | None, digits: int = 4) -> str:
    if value is None or np.isnan(value):
        return ""
    return number(value + 0, digits)
