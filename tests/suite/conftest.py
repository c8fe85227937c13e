from tests.cli.conftest import samescore
from tests.suite.project import project

__all__ = ["project", "samescore"]
