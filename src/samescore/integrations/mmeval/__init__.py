"""MMEval 0.2.1's classes, computed by samescore. Change the import and keep the rest; see docs/mmeval.md.

>>> from samescore.integrations.mmeval import Accuracy
>>> accuracy = Accuracy(topk=(1, 2))
>>> accuracy.add([[0.1, 0.7, 0.2], [0.5, 0.3, 0.2]], [1, 1])
>>> accuracy.compute()
{'top1': 0.5, 'top2': 1.0}
"""

from samescore.integrations.mmeval import core, metrics
from samescore.integrations.mmeval.core import *  # noqa: F403
from samescore.integrations.mmeval.metrics import *  # noqa: F403

__all__ = []
__all__ += core.__all__
__all__ += metrics.__all__

__getattr__ = metrics.__getattr__  # The old names of the classes.
