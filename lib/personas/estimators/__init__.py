"""Select in memory, in scikit-learn's manner. No class here needs Spark or Java."""

from personas.estimators.informed import PersonaClassifier, PersonaRegressor
from personas.estimators.selector import PersonaSelector

__all__ = ["PersonaClassifier", "PersonaRegressor", "PersonaSelector"]
