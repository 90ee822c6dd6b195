import os
from pathlib import Path

import pytest

# No client may report home. These are read on import.
os.environ.update(
    DEEPEVAL_TELEMETRY_OPT_OUT="1",
    DEEPEVAL_DISABLE_DOTENV="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    DO_NOT_TRACK="1",
    OTEL_SDK_DISABLED="true",
)


def pytest_configure(config: pytest.Config) -> None:
    # The tiny models' weights are random, and there is much to warn of.
    config.addinivalue_line("filterwarnings", "ignore::dikast.DikastWarning")


@pytest.fixture(autouse=True)
def own_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DIKAST_CACHE", str(tmp_path / "cache"))
