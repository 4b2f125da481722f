import re
from pathlib import Path

import matplotlib


def test_the_guide_runs(tmp_path, monkeypatch):
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    page = Path(__file__).parents[2] / "docs" / "guide.md"
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    exec(compile("\n".join(blocks), page, "exec"), {})
    assert {"price.txt", "band.txt", "importance.png"} <= {path.name for path in tmp_path.iterdir()}
