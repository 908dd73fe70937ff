"""Turn a model's CatBoost trees into arrays, since that library would double a server's size."""

from dataclasses import replace
from functools import partial
from typing import Any

from personas.ensemble.tuned_boosting import Refitted
from personas.model.predictor import Predictor
from personas.model.selector import Selector
from personas.pool.boosted import CatBoostModel
from personas.pool.fitted import Bag, Classifier, Regressor
from personas.pool.generated.features import OnGeneratedFeatures
from personas.pool.oblivious import ObliviousTrees
from personas.pool.second_settings import Mixture


def without_catboost(predictor: Predictor) -> Predictor:
    """Convert the pool's member `catboost`, and any baseline that is served. The answers stay."""
    codes = max(each.identities for each in predictor.inputs.encoding.features)
    models = dict(predictor.pool.models)
    if "catboost" in models:
        models["catboost"] = _as_arrays(codes, models["catboost"])

    def with_its_baseline(selector: Selector) -> Selector:
        baseline = _as_arrays(codes, selector.decision.baseline)
        return replace(selector, decision=replace(selector.decision, baseline=baseline))

    pool = replace(predictor.pool, models=models)
    return replace(predictor, pool=pool).with_selector(with_its_baseline)


def _as_arrays(codes: int, part: Any) -> Any:
    """Convert the trees in any part. No category has a code as high as `codes`."""
    convert = partial(_as_arrays, codes)
    match part:
        case Bag():
            return Bag(list(map(convert, part.models)))
        case Regressor() | Classifier() if not getattr(part.preparation, "scaling", True):
            return replace(part, estimator=convert(part.estimator))
        case Mixture():
            return replace(part, first=convert(part.first), second=convert(part.second))
        case Refitted() | OnGeneratedFeatures():
            return replace(part, model=convert(part.model))
        case CatBoostModel():
            most = max([codes, *(len(each.keys) + 1 for each in part.levels)])
            return replace(part, model=ObliviousTrees.of(part.model, most) or part.model)
    return ObliviousTrees.of(part) or part
