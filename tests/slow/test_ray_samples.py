import pytest
from test_docs import run_on_ray, samples


@pytest.mark.parametrize("code", samples("ray"))
def test_a_sample_runs_on_ray(code, tmp_path):
    (tmp_path / "sample.py").write_text(code)
    run_on_ray(tmp_path)
