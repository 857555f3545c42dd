"""The manual's fenced snippets, and the examples. test_commands.py has the indented commands."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from manual import PAGES, fenced
from support import BUILD, ROOT, run

PYTHON_PAGES = [page for page in PAGES if fenced(page, "python")]
REFERENCE = [page for page in PAGES if page.parent.name == "reference"]
RUN_ELSEWHERE = {
    "c-api.md": {"c", "cmake", "mlir"},  # By test/tools/test_install.py, and below.
    "walkthrough.md": {"sh", "mlir"},  # By test/compiler/test_walkthrough.py.
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_fence_is_of_a_kind_that_is_tested(page):
    tested = {"text", "cpp", *RUN_ELSEWHERE.get(page.name, ())}
    tested |= {"python", "sh"} if page in PYTHON_PAGES else set()
    tested |= {"mlir", ""} if page in REFERENCE else set()  # The bare ones are each op's grammar.
    assert {language for language, _ in fenced(page)} <= tested


@pytest.mark.parametrize("page", PYTHON_PAGES, ids=lambda page: page.name)
def test_a_pages_snippets_run_in_order(page, tmp_path):
    program = ["import subprocess"]
    for language, code in fenced(page, "python", "sh"):
        program.append(code if language == "python" else f"subprocess.run(['sh', '-ec', {code!r}], check=True)")
    (tmp_path / "page.py").write_text("\n".join([*program, "print('reached the end')"]))
    path = os.pathsep.join([str(Path(sys.executable).parent), str(BUILD / "bin"), os.environ["PATH"]])
    output = run(sys.executable, "page.py", cwd=tmp_path, env=os.environ | {"PATH": path})
    assert output.endswith("reached the end\n")


def test_the_python_pages_are_among_them():
    assert {"python.md", "migrating.md"} <= {page.name for page in PYTHON_PAGES}


def test_the_cpp_snippets_quote_the_source():
    def bare(code):
        return re.sub(r"//.*|\s", "", code)

    source = "".join(bare(path.read_text()) for path in ROOT.glob("lib/**/*.cpp"))
    quoted = [code for page in PAGES for _, code in fenced(page, "cpp")]
    assert quoted and [code for code in quoted if bare(code) not in source] == []


def test_the_c_apis_score_mod_compiles(tmp_path):
    [(_, function)] = fenced(ROOT / "docs/c-api.md", "mlir")
    (tmp_path / "bias.mlir").write_text(function)
    run(BUILD / "bin/mla-compile", "--score-mod", "bias.mlir", "--emit", "mlir", "-o", "decode.mlir", cwd=tmp_path)
    assert "arith.sitofp" in (tmp_path / "decode.mlir").read_text()


def test_the_references_examples_parse():
    """They are fragments, so they may use values and aliases that they do not define, and leave types out as (...)."""
    examples = [code for page in REFERENCE for _, code in fenced(page, "mlir") if "(...)" not in code]
    assert len(examples) > 40

    def as_ops(code):
        if not re.match(r"[#!]|tensor<", code):
            return code
        return "".join(f'"holder.op"() {{a = {each}}} : () -> ()\n' for each in re.split(r"\n(?=\S)", code.strip()))

    command = [BUILD / "bin/mla-opt", "--allow-unregistered-dialect", "--split-input-file"]
    text = "// -----\n".join(map(as_ops, examples))
    result = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    errors = re.findall(r"error: .*\n.*", result.stderr)
    assert result.returncode == 1 and errors
    assert [error for error in errors if not re.search("undeclared SSA value|undefined symbol alias", error)] == []


def test_deepseek_v3_matches_its_own_attention():
    output = run(sys.executable, ROOT / "examples/deepseek_v3.py", "--batch", "1", "--prompt", "40")
    assert float(re.search(r"32 steps of 128 heads: the worst relative L2 error is (\S+)", output)[1]) <= 0.015
