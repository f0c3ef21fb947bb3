"""What a config may ask for beyond fits. Each is a folder here, and one entry in ANALYSES.

Start with `base.py`, the interface; `withdrawal/` is a short example. A folder's `__init__.py`
plans its work without JAX, and names the function `run` that does it.
"""

from udeuq.analyses.base import Analysis
from udeuq.analyses.calibration import CalibrationAnalysis
from udeuq.analyses.compare import CompareAnalysis
from udeuq.analyses.design import DesignAnalysis
from udeuq.analyses.embed import EmbedAnalysis
from udeuq.analyses.forecast import ForecastAnalysis
from udeuq.analyses.formulas import FormulasAnalysis
from udeuq.analyses.new_states import NewStatesAnalysis
from udeuq.analyses.profile import ProfileAnalysis
from udeuq.analyses.questions import QuestionsAnalysis
from udeuq.analyses.scenarios import ScenariosAnalysis
from udeuq.analyses.withdrawal import WithdrawalAnalysis

# In the order of the report.
ANALYSES: list[Analysis] = [
    QuestionsAnalysis(),
    ForecastAnalysis(),
    ScenariosAnalysis(),
    FormulasAnalysis(),
    DesignAnalysis(),
    WithdrawalAnalysis(),
    EmbedAnalysis(),
    CalibrationAnalysis(),
    ProfileAnalysis(),
    NewStatesAnalysis(),
    CompareAnalysis(),
]
