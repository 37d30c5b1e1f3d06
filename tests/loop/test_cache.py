import subprocess
import sys


def test_editing_a_callee_renews_the_callers_cache(tmp_path):
    header = "from nncontrol.core.jit import kernel\n"
    (tmp_path / "caller.py").write_text(
        f"{header}from callee import inner\n@kernel\ndef outer():\n    return inner()\n"
    )

    def result():
        code = "from caller import outer; print(outer(), len(outer.stats.cache_hits))"
        return subprocess.run(
            [sys.executable, "-B", "-c", code], cwd=tmp_path, capture_output=True, text=True
        ).stdout.split()

    (tmp_path / "callee.py").write_text(f"{header}@kernel\ndef inner():\n    return 1\n")
    assert [result(), result()] == [["1", "0"], ["1", "1"]]
    (tmp_path / "callee.py").write_text(f"{header}@kernel\ndef inner():\n    return 22\n")
    assert result() == ["22", "0"]
