"""Usage: make lm-eval-tasks. Says which of lm-eval's task definitions we accept, and fails below 95%.

It reads each definition, and none of the data. A Python class shows its requests only with its data, so it is not
counted as accepted.
"""

import sys
from collections import defaultdict

from lm_eval.tasks import TaskManager

from samescore._benchmarks.lm_eval.index import refusal_of

manager = TaskManager()
refused = defaultdict(list)
for name in manager.all_subtasks:
    config = manager.task_index[name].cfg
    if reason := refusal_of(config) or (
        "class" in config and "is a Python class, which is checked when it loads."
    ):
        refused[reason].append(name)
total = len(manager.all_subtasks)
accepted = total - sum(map(len, refused.values()))
print(f"{accepted:,} of {total:,} task definitions are accepted ({accepted / total:.1%}).")
for reason, names in refused.items():
    print(f"\n{len(names)}, of which each {reason}\n  {', '.join(names)}")
sys.exit(accepted < 0.95 * total)
