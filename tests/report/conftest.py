from tests.cli.conftest import samescore

__all__ = ["samescore"]
