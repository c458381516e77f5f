import pytest


@pytest.fixture(scope="session")
def write(tmp_path_factory):
    """Writes text or bytes exactly as given, and returns the path."""
    folder = tmp_path_factory.mktemp("data")

    def write(content, name="sample"):
        path = folder / name
        if isinstance(content, str):
            content = content.encode()
        path.write_bytes(content)
        return path

    return write
