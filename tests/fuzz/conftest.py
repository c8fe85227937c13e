from tests.files.conftest import save  # noqa: F401
